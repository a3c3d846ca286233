import dataclasses
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from capsnet import UserError
from capsnet.data.info import DatasetInfo
from capsnet.data.inputs import convert_inputs, read_input_file
from tests.support.reading import (
    read_path,
)
from tests.support.writers import create_noise, write_image

RGB = DatasetInfo((8, 8, 3), ("a", "b"))
SIGNAL = DatasetInfo((1, 20, 3), ("a", "b"), value_range=(-3, 3), is_signal=True, dtype="float32")
IMAGES = create_noise(2, 8, 8, 3)


@pytest.mark.parametrize(
    "inputs",
    [
        IMAGES,
        list(IMAGES),
        IMAGES / 255,
        IMAGES.astype(float),
        IMAGES.transpose(0, 3, 1, 2),
        IMAGES.reshape(2, -1),
        list(map(Image.fromarray, IMAGES)),
    ],
)
def test_any_form_of_8_bit_images_gives_the_same_batch(inputs):
    batch = convert_inputs(inputs, RGB)
    assert batch.dtype == np.uint8
    assert_array_equal(batch, IMAGES)


def test_a_single_image_an_empty_list_and_mixed_sizes_are_batches():
    inputs = [IMAGES[0], IMAGES[0, ..., 0], [], [IMAGES[0], create_noise(20, 30)]]
    assert [convert_inputs(x, RGB).shape for x in inputs] == [(n, 8, 8, 3) for n in (1, 1, 0, 2)]


@pytest.mark.parametrize(("mode", "name"), [("P", "a.png"), ("CMYK", "a.jpg"), ("RGBA", "a.png")])
@pytest.mark.parametrize("side", [8, 90])
def test_a_pillow_image_equals_its_file_and_the_training_data(mode, name, side):
    write_image(name, Image.fromarray(create_noise(side, side, 3)).convert(mode))
    expected, _ = read_path(name, image_size=8).splits["train"].arrays()
    with Image.open(name) as image:
        assert_array_equal(convert_inputs([image], RGB), expected)
        assert_array_equal(convert_inputs(Path(name), RGB), expected)
        if side == 8:  # a loaded JPEG cannot be decoded at a lower scale
            assert_array_equal(convert_inputs(image.copy(), RGB), expected)


@pytest.mark.parametrize("x", [IMAGES / 255 - 0.2, IMAGES / 64 - 2, IMAGES.astype("uint16") * 16])
def test_a_run_on_deeper_data_takes_its_own_arrays_unchanged(x):
    np.savez("set.npz", x=x)
    assert_allclose(convert_inputs(x, read_path("set.npz").info), x, rtol=1e-6)


def test_8_bit_images_are_scaled_for_a_run_on_fractions():
    info = dataclasses.replace(RGB, value_range=(0, 1), dtype="float32")
    for inputs in (IMAGES[0], write_image("a.png", IMAGES[0])):
        assert_allclose(convert_inputs(inputs, info), IMAGES[:1] / 255, atol=1e-6)


def test_an_8_bit_run_scales_16_bit_files_and_refuses_other_scales():
    path = write_image("a.png", np.full((8, 8), 100 * 257, np.uint16))
    assert (convert_inputs(path, RGB) == 100).all()
    for inputs in (write_image("b.png", np.full((8, 8), 4000, np.uint16)), IMAGES / 64 - 2):
        with pytest.raises(UserError, match="run from"):
            convert_inputs(inputs, RGB)


def test_values_in_other_units_give_a_warning(caplog):
    convert_inputs(IMAGES / 255, dataclasses.replace(RGB, value_range=(0, 4095), dtype="uint16"))
    assert "units of its training data" in caplog.text


def test_signals_may_have_their_channels_first_or_last():
    signals = np.random.default_rng(0).normal(size=(2, 20, 3)).astype("float32")
    for inputs in (signals, signals.swapaxes(1, 2), signals[:, None], list(signals)):
        assert_array_equal(convert_inputs(inputs, SIGNAL), signals[:, None])
    assert_array_equal(convert_inputs(signals[0], SIGNAL), signals[:1, None])
    with pytest.raises(UserError, match="takes 1x20x3"):
        convert_inputs(signals[..., :2], SIGNAL)


def test_the_examples_in_an_array_file_have_indexed_ids():
    np.save("a.npy", IMAGES)
    np.savez("b.npz", x_train=IMAGES[:1], y_train=np.eye(2)[:1], x_test=IMAGES[1:])
    assert read_input_file("a.npy", RGB).ids == ["a.npy[0]", "a.npy[1]"]
    ids, batch = read_input_file("b.npz", RGB)
    assert ids == ["b.npz[x_train][0]", "b.npz[x_test][0]"]
    assert_array_equal(batch, IMAGES)
