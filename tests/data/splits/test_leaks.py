import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import UserError, data
from tests.support.reading import get_sizes
from tests.support.writers import create_noise

IMAGES, LABELS = create_noise(75, 5, 5), np.arange(75) % 3


def write_splits(**indices):
    arrays = {}
    for split, members in indices.items():
        arrays |= {f"x_{split}": IMAGES[members], f"y_{split}": LABELS[members]}
    np.savez("set.npz", **arrays)
    return "set.npz"


def test_copies_of_test_images_leave_training_and_are_counted(caplog):
    dataset = data.load(write_splits(train=range(60), test=range(54, 75)))
    assert_array_equal(dataset.splits["test"].arrays()[0][..., 0], IMAGES[54:])
    assert list(dataset.excluded_ids) == list(map(str, range(54, 60)))
    assert get_sizes(dataset) == {"train": 48, "valid": 6, "test": 21}
    assert "6 of the test or validation images also occur in the training split" in caplog.text


def test_a_validation_split_that_copies_the_test_split_is_drawn_again():
    dataset = data.load(write_splits(train=range(60), val=range(60, 75), test=range(60, 75)))
    assert get_sizes(dataset) == {"train": 54, "valid": 6, "test": 15}


def test_a_patient_in_a_given_test_split_leaves_training():
    np.savez(
        "set.npz",
        x_train=IMAGES[:60],
        y_train=LABELS[:60],
        groups_train=np.arange(60) // 6,
        x_test=IMAGES[60:63],
        y_test=LABELS[60:63],
        groups_test=[9, 9, 10],
    )
    assert list(data.load("set.npz").excluded_ids) == list(map(str, range(54, 60)))


def test_a_test_split_that_copies_all_training_images_is_refused():
    with pytest.raises(UserError, match="No training image is left"):
        data.load(write_splits(train=range(30), test=range(30)))
