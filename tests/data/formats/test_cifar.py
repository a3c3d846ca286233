import os
import pickle

import numpy as np
import pytest

from capsnet import UserError
from tests.support.reading import assert_split_equal, read_path
from tests.support.writers import create_noise, write_bytes
from utils.format_writers import encode_cifar


def test_cifar_10_batches_are_concatenated_and_must_be_complete():
    images = create_noise(6, 32, 32, 3)
    for number in (1, 2, 3):
        part = slice(2 * number - 2, 2 * number)
        write_bytes(f"set/data_batch_{number}.bin", encode_cifar(images[part], np.arange(6)[part]))
    assert_split_equal(read_path("set").splits["train"], images, range(6))
    os.remove("set/data_batch_2.bin")
    with pytest.raises(UserError, match="data_batch_2 is missing"):
        read_path("set")
    write_bytes("set/data_batch_2.bin", bytes(3000))
    with pytest.raises(UserError, match=r"data_batch_2\.bin is truncated"):
        read_path("set")


def test_cifar_100_uses_the_fine_labels_in_both_forms():
    images = create_noise(2, 32, 32, 3)
    write_bytes("bin/train.bin", encode_cifar(images, [0, 0], [2, 1]))
    write_bytes("bin/fine_label_names.txt", b"ant\r\nbee\r\ncow\r\n\r\n")
    rows = images.transpose(0, 3, 1, 2).reshape(2, -1)
    write_bytes(
        "py/train", pickle.dumps({b"data": rows, b"fine_labels": [2, 1], b"coarse_labels": [0, 0]})
    )
    write_bytes("py/meta", pickle.dumps({b"fine_label_names": [b"ant", b"bee", b"cow"]}))
    for dataset in (read_path("bin"), read_path("py")):
        assert_split_equal(dataset.splits["train"], images, [2, 1])
        assert dataset.class_names == ("ant", "bee", "cow")
