import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsnet import UserError
from tests.support import writers
from tests.support.reading import assert_split_equal, read_path
from tests.support.writers import create_noise, write_bytes
from utils.format_writers import encode_idx


@given(
    shape=st.tuples(st.integers(1, 9), st.integers(5, 9), st.integers(5, 9)),
    separator=st.sampled_from("-."),
    compressed=st.booleans(),
    suffix=st.sampled_from(["", ".gz"]),
)
def test_idx_is_read_under_any_of_its_names(tmp_path_factory, shape, separator, compressed, suffix):
    directory, images, labels = (
        tmp_path_factory.mktemp("idx"),
        create_noise(*shape),
        np.arange(shape[0]),
    )
    writers.write_idx_pair(directory, "t10k", images, labels, separator, compressed, suffix)
    dataset = read_path(directory)
    assert dataset.info.image_shape == (*shape[1:], 1)
    assert_split_equal(dataset.splits["test"], images, labels)


def test_emnist_is_transposed_and_its_letters_start_at_one():
    images = create_noise(3, 28, 28)
    writers.write_idx_pair("set", "emnist-letters-train", images.swapaxes(1, 2), [1, 26, 2])
    dataset = read_path("set")
    assert_split_equal(dataset.splits["train"], images, [0, 25, 1])
    assert dataset.class_names[25] == "z"

    writers.write_idx_pair("set", "emnist-balanced-train", images, [0, 1, 1])
    write_bytes("set/emnist-balanced-mapping.txt", b"0 48\n1 65\n")
    with pytest.raises(UserError, match="several datasets"):
        read_path("set")
    assert read_path("set/emnist-balanced-*").class_names == ("0", "A")


def test_qmnists_class_is_its_first_column():
    images, metadata = (
        create_noise(2, 28, 28),
        np.array([[7, *range(300, 307)], [2, *range(7)]], np.int32),
    )
    write_bytes("set/qmnist-test-images-idx3-ubyte", encode_idx(images))
    write_bytes("set/qmnist-test-labels-idx2-int.gz", gzip.compress(encode_idx(metadata)))
    dataset = read_path("set")
    assert dataset.class_names == ("2", "7")
    assert_split_equal(dataset.splits["test"], images, [1, 0])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data[:-1],
        lambda data: data[:6],
        lambda data: data + b"more",
        lambda data: b"",
        lambda data: b"<html>Not found</html>",
        lambda data: gzip.compress(data)[:2000],
        lambda data: data[:4] + b"\x7f\xff\xff\xff" + data[8:],
        lambda data: encode_idx(create_noise(7, 28, 28)),
        lambda data: encode_idx(create_noise(30)),
    ],
)
def test_a_corrupt_idx_file_is_named_and_leaves_no_run(cli, corrupt):
    writers.write_idx_dataset("set")
    path = Path("set/train-images-idx3-ubyte")
    path.write_bytes(corrupt(path.read_bytes()))
    cli("--dataset", "set").assert_refused(path)
    assert not Path("logdir").exists()


@pytest.mark.parametrize("missing", ["train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"])
def test_half_of_an_idx_pair_is_refused(missing):
    writers.write_idx_dataset("set")
    os.remove(f"set/{missing}")
    with pytest.raises(UserError, match="missing"):
        read_path("set")
