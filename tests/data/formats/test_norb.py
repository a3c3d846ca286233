import gzip
import os

import numpy as np

from capsnet import data
from tests.support.reading import assert_split_equal, get_ids, get_sizes, read_path
from tests.support.writers import create_noise, write_bytes
from utils.format_writers import encode_norb


def write_norb_split(prefix, instances, seed=0):
    """Write five classes of `instances`, with four views of each toy."""
    toys = np.repeat([(label, instance) for label in range(5) for instance in instances], 4, axis=0)
    pairs = create_noise(len(toys), 2, 8, 8, seed=seed)
    info = np.pad(toys[:, 1:], ((0, 0), (0, 3))).astype(np.int32)
    write_bytes(f"set/{prefix}-dat.mat.gz", gzip.compress(encode_norb(pairs)))
    write_bytes(f"set/{prefix}-cat.mat", encode_norb(toys[:, 0].astype(np.int32)))
    write_bytes(f"set/{prefix}-info.mat", encode_norb(info))
    return pairs, toys


def test_each_camera_is_a_channel():
    pairs, toys = write_norb_split("norb-training", [4])
    os.remove("set/norb-training-info.mat")
    assert_split_equal(read_path("set").splits["train"], pairs.transpose(0, 2, 3, 1), toys[:, 0])


def test_validation_holds_out_whole_toys():
    _, toys = write_norb_split("norb-training", [4, 6, 7, 8, 9])
    write_norb_split("norb-testing", [0, 4], seed=1)
    dataset = data.load("set")
    train, valid = ({tuple(toys[int(i)]) for i in get_ids(dataset)[n]} for n in ("train", "valid"))
    assert len(valid) == 5 and not train & valid
    assert get_sizes(dataset) == {"train": 80, "valid": 20, "test": 40}
