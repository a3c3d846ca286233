import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet.data.images.resizing import resize_image
from tests.support.reading import read_path
from tests.support.writers import create_noise, write_image


def test_mixed_sizes_go_to_the_typical_one_and_photos_to_about_224():
    for number, side in enumerate([10, 20, 20, 20, 90]):
        write_image(f"set/{number}.png", create_noise(side, side))
    assert read_path("set").info.image_shape == (20, 20, 1)
    dataset = read_path(write_image("photo.jpg", create_noise(600, 900, 3)))
    assert (dataset.stored_shape, dataset.info.image_shape) == ((600, 900, 3), (183, 274, 3))


def test_gray_conversion_cropping_and_antialiasing_combine():
    stripes = np.zeros((40, 80, 3), np.uint8)
    stripes[::2, 20:60] = [200, 100, 50]
    path = write_image("a.png", stripes)
    image = read_path(path, image_size=10, resize="crop", grey=True).splits["train"].arrays()[0]
    assert_allclose(image[:, 2:-2], (0.299 * 200 + 0.587 * 100 + 0.114 * 50) / 2, atol=1)
    assert read_path(path, image_size=10).splits["train"].arrays()[0][0, 5, 0, 0] == 0


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_resizing_keeps_the_dtype_and_its_precision(dtype):
    resized = resize_image(np.full((9, 9, 5), 1001, dtype), (4, 6, 5), "stretch")
    assert resized.dtype == dtype
    assert_allclose(resized, np.full((4, 6, 5), 1001), atol=1e-3)
