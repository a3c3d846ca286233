import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from capsnet import UserError
from tests.support.reading import read_path
from tests.support.writers import create_noise


def read_array(x, **settings):
    np.savez("set.npz", x=x, y=np.arange(len(x)) % 2)
    return read_path("set.npz", **settings)


def create_signals(length, count=40):
    phases = np.random.default_rng(0).uniform(0, 6, (count, 1))
    return np.sin(phases + np.linspace(0, 20, length))


def create_flat_blobs(side=16, count=40):
    centers = np.random.default_rng(0).uniform(5, side - 5, (2, count, 1, 1))
    rows, columns = np.ogrid[:side, :side]
    squared_distances = (rows - centers[0]) ** 2 + (columns - centers[1]) ** 2
    return np.exp(-squared_distances / 8).reshape(count, -1)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((3, 3, 103), (3, 3, 103)),
        ((103, 3, 3), (3, 3, 103)),
        ((13, 16, 16), (16, 16, 13)),
        ((3, 20, 30), (20, 30, 3)),
        ((20, 30), (20, 30, 1)),
        ((6, 100), (1, 100, 6)),
        ((100, 6), (1, 100, 6)),
        ((1, 100, 6), (1, 100, 6)),
        ((150,), (1, 150, 1)),
    ],
)
def test_the_axes_are_inferred_from_the_shape(shape, expected):
    x = np.random.default_rng(0).normal(size=(4, *shape))
    info = read_array(x).info
    assert (info.image_shape, info.is_signal) == (expected, expected[0] == 1)


@pytest.mark.parametrize("shape", [(8, 8, 8), (7, 9, 20), (3, 5, 103)])
def test_an_ambiguous_channel_axis_is_an_error_that_names_the_flag(shape):
    with pytest.raises(UserError, match=r"--layout nhwc.*--layout nchw"):
        read_array(create_noise(4, *shape))


@given(layout=st.sampled_from(["nhwc", "nchw", "nhw", "nl", "nlc", "ncl"]))
def test_layout_gives_the_axis_order(layout):
    sizes = {"n": 2, "h": 5, "w": 6, "l": 6, "c": 7}
    x = np.random.default_rng(0).normal(size=[sizes[axis] for axis in layout]).astype("float32")
    images, _ = read_array(x, layout=layout).splits["train"].arrays()
    axes = layout.replace("l", "w")
    expected = np.einsum(f"{axes}->{''.join(a for a in 'nhwc' if a in axes)}", x)
    assert images.shape[1:] == (5 if "h" in axes else 1, 6, 7 if "c" in axes else 1)
    assert_array_equal(images.squeeze(), expected)


@pytest.mark.parametrize("scale", [1, 50])
@pytest.mark.parametrize("length", [100, 256, 784])
def test_a_signal_of_square_length_is_not_folded(length, scale):
    assert read_array(scale * create_signals(length)).info.image_shape == (1, length, 1)


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: 2 * x - 1, lambda x: np.rint(255 * x)])
def test_flattened_images_are_folded(convert):
    assert read_array(convert(create_flat_blobs())).info.image_shape == (16, 16, 1)


@pytest.mark.parametrize(
    "x",
    [
        np.rint(127 + 100 * create_signals(256)),
        9 * create_flat_blobs() - 2,
        create_noise(9, 3072) / 255,
    ],
)
def test_rows_that_could_be_either_are_an_error_that_names_the_flags(x):
    with pytest.raises(UserError, match=r"--record_shape HxWxC .* --layout nl"):
        read_array(x)


def test_image_size_is_a_signals_length():
    assert read_array(create_signals(150), image_size=50).info.image_shape == (1, 50, 1)
