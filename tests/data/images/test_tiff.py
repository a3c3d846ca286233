import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from capsnet import UserError
from tests.support.reading import read_path
from tests.support.writers import create_noise


def read_tiff(array, **options):
    tifffile.imwrite("a.tif", array, **options)
    return read_path("a.tif").splits["train"].arrays()[0][0]


def create_bands(count, dtype="uint16"):
    return (
        np.random.default_rng(0)
        .integers(1, 250 if dtype == "uint8" else 4096, (16, 16, count))
        .astype(dtype)
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("count", [1, 3, 4, 13])
def test_every_band_keeps_its_values_however_it_is_stored(count, dtype):
    bands = create_bands(count, dtype)
    planes = bands.transpose(2, 0, 1)
    assert_array_equal(read_tiff(bands.squeeze()), bands)
    assert_array_equal(read_tiff(planes, photometric="minisblack", metadata=None), bands)
    if count > 1:
        assert_array_equal(read_tiff(bands, photometric="minisblack", planarconfig="contig"), bands)
        assert_array_equal(
            read_tiff(planes, photometric="minisblack", planarconfig="separate"), bands
        )


def test_a_fourth_band_that_is_a_mask_is_alpha():
    image = np.dstack([create_bands(3, "uint8"), 255 * np.eye(16, dtype=np.uint8)])
    assert_array_equal(
        read_tiff(image, photometric="rgb"), np.where(image[..., 3:], image[..., :3], 255)
    )


def test_16_bit_min_is_white_is_inverted():
    image = create_bands(1)
    assert_array_equal(read_tiff(image[..., 0], photometric="miniswhite"), 65535 - image)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_bands_are_oriented_as_pillow_orients_rgb(orientation):
    image, options = create_bands(3, "uint8")[:9], {"photometric": "rgb"}
    options["extratags"] = [(274, "H", 1, orientation)]
    assert_array_equal(read_tiff(image.astype("uint16"), **options), read_tiff(image, **options))


def test_several_color_pages_are_refused():
    with pytest.raises(UserError, match="several pages of several bands"):
        read_tiff(create_noise(8, 16, 16, 3), photometric="rgb")
