from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from capsnet import data
from tests.support.reading import assert_split_equal, get_ids, read_path
from tests.support.writers import create_noise, write_bytes


@pytest.mark.parametrize("labels", [[10, 1, 9], [10]])
def test_svhn_ten_means_zero(labels):
    images = create_noise(len(labels), 32, 32, 3)
    stored = np.moveaxis(images, 0, -1).squeeze()
    scipy.io.savemat("train_32x32.mat", {"X": stored, "y": np.c_[labels]})
    dataset = read_path("train_32x32.mat")
    assert_split_equal(dataset.splits["train"], images, np.array(labels) % 10)
    assert len(dataset.class_names) == 10


def test_affnist_batches_are_concatenated():
    images = create_noise(4, 40, 40)
    Path("set/training_batches").mkdir(parents=True)
    for name, part in (("training_batches/1", [0, 1]), ("training_batches/2", [2]), ("test", [3])):
        fields = {"image": images[part].reshape(-1, 1600).T, "label_int": [part]}
        scipy.io.savemat(f"set/{name}.mat", {"affNISTdata": fields})
    dataset = read_path("set")
    assert_split_equal(dataset.splits["train"], images[:3], [0, 1, 2])
    assert_split_equal(dataset.splits["test"], images[3:], [3])


def test_affnist_validates_on_other_digits_than_it_trains_on():
    for batch in range(4):
        images = create_noise(30, 1600, seed=batch).T
        fields = {"image": images, "label_int": [np.arange(30) % 3]}
        scipy.io.savemat(write_bytes(f"set/training/{batch}.mat", b""), {"affNISTdata": fields})
    digits = {name: {int(i) % 30 for i in ids} for name, ids in get_ids(data.load("set")).items()}
    assert sorted(map(len, digits.values())) == [3, 3, 24]


@pytest.mark.parametrize("name", ["set.mat", "train_32x32.mat"])
def test_labels_0_to_10_are_eleven_classes(name):
    images = create_noise(22, 32, 32, 3)
    scipy.io.savemat(name, {"X": np.moveaxis(images, 0, -1), "y": np.arange(22) % 11})
    dataset = read_path(name)
    assert len(dataset.class_names) == 11
    assert_split_equal(dataset.splits["train"], images, np.arange(22) % 11)


def test_examples_may_be_on_the_first_axis_and_labels_may_be_a_cell_array():
    images, names = create_noise(3, 6, 7), np.array(["dog", "cat", "dog"], object)
    scipy.io.savemat("set.mat", {"images": images, "labels": names})
    assert_split_equal(read_path("set.mat").splits["train"], images, [1, 0, 1])


def test_version_7_3_has_its_axes_reversed():
    images = create_noise(4, 6, 7, 3)
    with h5py.File("set.mat", "w", userblock_size=512) as file:
        file["X"] = np.moveaxis(images, 0, -1).T
        references = []
        for index, name in enumerate(["dog", "cat", "cat", "dog"]):
            text = file.create_dataset(
                f"#refs#/{index}", data=np.c_[list(name.encode())].astype("u2")
            )
            text.attrs["MATLAB_class"] = np.bytes_("char")
            references.append(text.ref)
        file.create_dataset("y", data=[references], dtype=h5py.ref_dtype)
    with open("set.mat", "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    dataset = read_path("set.mat")
    assert dataset.class_names == ("cat", "dog")
    assert_split_equal(dataset.splits["train"], images, [1, 0, 0, 1])
