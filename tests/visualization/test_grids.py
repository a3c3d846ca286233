import numpy as np
import pytest
from numpy.testing import assert_array_equal

import capsnet
from tests.support.writers import create_noise


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(2, 3), 2, None])
@pytest.mark.parametrize("form", ["pixels", "fractions", "flat"])
def test_images_go_row_by_row_and_unused_cells_are_black(channels, size, form):
    images = create_noise(5, 4, 4, channels)
    given = {"pixels": images, "fractions": images / 255, "flat": images.reshape(5, -1)}[form]
    top, bottom = np.hstack(images[:3]), np.hstack([*images[3:], 0 * images[0]])
    assert_array_equal(capsnet.image_grid(given, size), np.vstack([top, bottom]))


def test_dim_images_are_not_brightened():
    assert capsnet.image_grid(np.full((2, 3, 5), 0.2)).max() == 51
    assert capsnet.image_grid(np.ones((2, 3, 5), np.uint8)).max() == 1


def test_a_grid_that_is_too_small_is_refused():
    with pytest.raises(ValueError, match="5 images do not fit in 2 rows and 2 columns"):
        capsnet.image_grid(create_noise(5, 4, 4), (2, 2))
