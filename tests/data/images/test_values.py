import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import Config, UserError
from tests.support.reading import get_model_input, read_path
from tests.support.writers import create_noise

LEVELS = np.arange(90 * 256).reshape(90, 16, 16) * 7 % 240
UNIT = LEVELS / 255
OUTLIER = np.where(np.arange(LEVELS.size).reshape(LEVELS.shape) == 0, 1.6, UNIT)
FORMS = {
    "outlier": OUTLIER.astype("float32"),
    "reflectance": 0.02 * UNIT,
    "centered": UNIT - 0.2,
    "standardized": (UNIT - UNIT.mean()) / UNIT.std(),
    "12-bit": (4095 * UNIT).astype("uint16"),
    "hounsfield": (4 * LEVELS - 1000).astype("int16"),
    "no-data value": np.where(np.arange(16) == 0, -9999, UNIT),
}


@pytest.mark.parametrize("form", FORMS)
def test_all_levels_survive_and_fill_one_range_for_all_splits(form):
    x, y = FORMS[form], np.arange(90) % 3
    np.savez("set.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    dataset = read_path("set.npz")
    train, test = (get_model_input(dataset, name)[:, :, 1:] for name in ("train", "test"))
    assert len(np.unique(train)) == len(np.unique(LEVELS[:, :, 1:]))
    assert train.min() < 0.01 and train.max() > 0.9
    assert_array_equal(np.unique(train), np.unique(test))


@pytest.mark.parametrize(
    ("stored", "kept"), [("uint8", "uint8"), ("int64", "uint8"), ("float64", "uint8")]
)
def test_8_bit_values_are_uint8_in_any_container(stored, kept):
    np.savez("set.npz", x=LEVELS.astype(stored))
    info = read_path("set.npz").info
    assert (info.dtype, info.value_range) == (kept, (0, 255))


def test_binary_images_run_from_0_to_1():
    np.savez("set.npz", x=(LEVELS > 99).astype("uint8"))
    assert set(np.unique(get_model_input(read_path("set.npz")))) == {0, 1}


def test_the_range_is_fitted_on_the_training_split_alone():
    x = create_noise(20, 8, 8).astype("uint16") * 4
    np.savez("set.npz", x_train=x, x_test=2 * x[::-1] + 1)
    assert read_path("set.npz").info.value_range == (x.min(), x.max())


def test_value_range_is_used_as_given_unless_it_blanks_every_image():
    np.savez("set.npz", x=FORMS["hounsfield"])
    assert read_path("set.npz", value_range="-160,240").info.value_range == (-160, 240)
    with pytest.raises(UserError, match=r"blank.*-1000 to -44"):
        read_path("set.npz", value_range=(0, 1))


@pytest.mark.parametrize("text", ["5", "2,1", "a,b", "0,inf", "1,2,3"])
def test_an_invalid_value_range_is_refused(text):
    with pytest.raises(UserError, match="--value_range must be LOW,HIGH"):
        Config(value_range=text)


def test_splits_on_different_scales_are_refused():
    np.savez("set.npz", x_train=FORMS["12-bit"], x_test=UNIT)
    with pytest.raises(UserError, match="different scales"):
        read_path("set.npz")
