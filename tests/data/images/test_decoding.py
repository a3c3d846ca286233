import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from capsnet import UserError
from tests.support.reading import get_model_input, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories, write_image


def read_single_image(image, name="a.png", **options):
    return read_path(write_image(name, image, **options)).splits["train"].arrays()[0][0]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_exif_rotation_is_applied(name):
    upright = np.zeros((16, 32), np.uint8)
    upright[:8, :8] = 255
    exif = Image.Exif()
    exif[274] = 6
    assert_allclose(
        read_single_image(np.rot90(upright).copy(), name, exif=exif)[..., 0], upright, atol=3
    )


def test_pixel_formats_come_out_as_a_viewer_shows_them():
    def read_color(image, name="a.png", **options):
        return read_single_image(image, name, **options)[0, 0].tolist()

    red = Image.new("RGB", (8, 8), (204, 0, 0))
    assert read_color(red.convert("P")) == [204, 0, 0]
    assert read_color(red.convert("CMYK"), "a.tif") == [204, 0, 0]
    assert read_color(red.convert("CMYK"), "a.jpg") == pytest.approx([204, 0, 0], abs=2)
    assert read_color(Image.new("RGBA", (8, 8), (0, 0, 0, 0))) == [255, 255, 255]
    assert read_color(Image.new("LA", (8, 8), (0, 128))) == [127]
    assert read_color(Image.new("P", (8, 8), 0), transparency=0) == [255, 255, 255]
    assert read_color(Image.new("1", (8, 8), 1)) == [255]
    for name in ("a.png", "a.tif", "a.pgm"):
        assert read_color(np.full((8, 8), 100 * 257, np.uint16), name) == [100 * 257]


@pytest.mark.parametrize("keep", [0, 20, 150])
def test_a_corrupt_image_is_named(keep):
    write_class_directories("set", ["cat", "dog"])
    path = write_image("set/dog/1.png", create_noise(8, 8, 3))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UserError, match=r"set/dog/1\.png"):
        read_path("set")


def test_too_many_pixels_are_refused_from_the_header():
    write_bytes("huge.pgm", b"P5 20000 13000 255\n")
    with pytest.raises(UserError, match=r"huge\.pgm is over the limit of 250,000,000 pixels"):
        read_path("huge.pgm")


@pytest.mark.parametrize("level", [0, 255])
def test_a_black_or_white_glyph_on_transparency_survives(level):
    glyph = np.full((8, 8, 4), level, np.uint8)
    glyph[..., 3] = 255 * np.eye(8)
    assert_array_equal(read_single_image(glyph)[..., 0], np.where(np.eye(8), level, 255 - level))


def test_a_12_bit_rgb_png_keeps_its_levels():
    imagecodecs = pytest.importorskip("imagecodecs")
    image = np.random.default_rng(0).integers(0, 4096, (8, 8, 3), np.uint16)
    dataset = read_path(write_bytes("a.png", imagecodecs.png_encode(image)))
    assert_array_equal(dataset.splits["train"].arrays()[0][0], image)
    assert get_model_input(dataset).max() == 1
