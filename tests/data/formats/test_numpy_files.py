import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import UserError
from tests.support.reading import assert_split_equal, read_path
from tests.support.writers import create_noise, write_bytes


@pytest.mark.parametrize(
    "names", [("X_train", "y_train"), ("images", "labels"), ("k49-train-imgs", "k49-train-labels")]
)
def test_a_pair_of_npy_files_is_read_from_its_directory_or_its_image_file(names):
    images = create_noise(3, 6, 6)
    np.save(names[0], images)
    np.save(names[1], [0, 1, 1])
    for path in (".", f"{names[0]}.npy"):
        assert_split_equal(read_path(path).splits["train"], images, [0, 1, 1])


def test_a_label_file_of_an_unknown_name_is_not_ignored():
    np.save("images.npy", create_noise(3, 6, 6))
    np.save("diagnoses.npy", [0, 1, 1])
    with pytest.raises(UserError, match="--label_column diagnoses"):
        read_path(".")
    assert read_path(".", label_column="diagnoses").class_names == ("0", "1")


def test_npy_files_in_class_directories_are_examples():
    signals = np.random.default_rng(0).normal(size=(6, 2, 40)).astype("float32")
    for index, signal in enumerate(signals):
        np.save(write_bytes(f"set/{'ab'[index // 3]}/{index}.npy", b""), signal)
    dataset = read_path("set")
    assert dataset.info.is_signal and dataset.class_names == ("a", "b")
    assert_array_equal(dataset.splits["train"].arrays()[0][:, 0], signals.swapaxes(1, 2))


@pytest.mark.parametrize("name", ["set.npz", "x.npy"])
def test_a_header_that_declares_40_gb_is_refused(name):
    header = {"descr": "|u1", "fortran_order": False, "shape": (40_000, 1000, 1000)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    write_bytes("x.npy", stream.getvalue())
    with zipfile.ZipFile("set.npz", "w") as archive:
        archive.write("x.npy")
    with pytest.raises(UserError, match="declares 40,000,000,000 bytes"):
        read_path(name)
