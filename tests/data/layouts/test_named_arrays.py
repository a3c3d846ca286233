import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from capsnet import UserError, data
from tests.support.reading import get_ids, get_model_input, read_path
from tests.support.writers import create_noise, write_bytes

PIXEL_FORMS = {
    "uint8": lambda x: x,
    "int64": lambda x: x.astype(int),
    "uint16": lambda x: x.astype(np.uint16) * 257,
    "0..255": lambda x: x.astype(">f4"),
    "0..1": lambda x: x / 255,
    "-1..1": lambda x: np.asfortranarray(x / 127.5 - 1),
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "list": list,
}


LABEL_FORMS = {
    "integers": lambda y: y,
    "floats": lambda y: y.astype("float32"),
    "column": lambda y: y[:, None],
    "one-hot": lambda y: np.eye(3)[y],
    "names": lambda y: np.array(["ant", "bee", "cow"])[y],
    "scalars": list,
}


@pytest.mark.parametrize("pixels", PIXEL_FORMS)
@given(labels=st.sampled_from(list(LABEL_FORMS)), protocol=st.integers(0, 5))
def test_pickles_and_npz_are_read_in_any_usual_form(pixels, labels, protocol):
    images, classes = create_noise(6, 7, 8, 3), np.array([2, 0, 1, 1, 0, 2])
    x, y = PIXEL_FORMS[pixels](images), LABEL_FORMS[labels](classes)
    write_bytes("set.pkl", pickle.dumps({"X": x, "y": y}, protocol))
    np.savez("set.npz", x_train=x, y_train=y)
    for dataset in map(read_path, ("set.pkl", "set.npz")):
        assert_allclose(get_model_input(dataset), images / 255, atol=1e-6)
        assert_array_equal(dataset.splits["train"].arrays()[1], classes)


def test_splits_may_have_other_keys_and_be_divided_by_255_or_not():
    images = create_noise(2, 5, 5, 1)
    keys = {"images": images / 255, "features": create_noise(2, 64), "labels": [0, 1]}
    np.savez("set.npz", **keys, xtest=images, ytest=[0, 1], x_dev=images, y_dev=[0, 1])
    dataset = read_path("set.npz")
    assert list(dataset.splits) == ["train", "valid", "test"]
    for name in dataset.splits:
        assert_allclose(get_model_input(dataset, name), images / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("key", "settings"), [("patient_ids", {}), ("site", {"group_column": "site"})]
)
def test_a_key_may_give_the_groups(key, settings):
    np.savez("set.npz", x=create_noise(60, 5, 5), y=np.arange(60) % 2, **{key: np.arange(60) // 6})
    groups = [
        {int(i) // 6 for i in ids} for ids in get_ids(data.load("set.npz", **settings)).values()
    ]
    assert list(map(len, groups)) == [8, 1, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": create_noise(2, 5, 5)}, "no images.*pictures"),
        ({"x": create_noise(2, 5, 5), "y": [0, 1, 1]}, "2 images but 3 labels"),
        ({"x": create_noise(2, 5, 5), "kinds": [0, 1]}, "If 'kinds' holds the labels"),
        ({"x": create_noise(2, 5, 5), "y": [0.5, 1]}, "not integers"),
        ({"x": create_noise(3, 5, 5), "y": [-1, 0, 1]}, "label -1"),
        ({"x": create_noise(2, 5, 5), "y": [[0, 2], [3, 1]]}, "not one-hot"),
        (
            {"x": create_noise(2, 5, 5), "fine_labels": [0, 1], "coarse_labels": [0, 0]},
            "Several keys",
        ),
        ({"x": create_noise(2, 5, 5) * np.nan, "y": [0, 1]}, "nan"),
        ({"x": create_noise(2, 30), "y": [0, 1]}, "--record_shape"),
        ({"x": create_noise(0, 5, 5), "y": []}, "no images"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "plain arrays"),
        (
            {"x_train": create_noise(2, 5, 5), "x_test": create_noise(2, 6, 6)},
            "5x5x1, but .* 6x6x1",
        ),
        ({"x_train": create_noise(2, 5, 5), "y_test": [0, 1]}, "no images for the test"),
    ],
)
def test_invalid_arrays_are_refused(arrays, message):
    np.savez("set.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read_path("set.npz")
