import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from capsnet import layers
from tests.support.gradients import create_normal


@pytest.mark.parametrize("size", [(20, 31), (3, 4), (7, 9)])
def test_resizing_matches_pillow_and_gray_is_repeated_per_channel(size):
    x = create_normal(1, 7, 9, 1)
    resized = Image.fromarray(x[0, ..., 0]).resize(size[::-1], Image.Resampling.BILINEAR)
    expected = (np.asarray(resized)[..., None] - [0, 1, 2]) / [1, 2, 4]
    assert_allclose(
        layers.ResizeAndNormalize(size, [0, 1, 2], [1, 2, 4])(x)[0], expected, atol=1e-5
    )
