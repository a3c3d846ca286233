import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import UserError
from tests.support.reading import read_path
from tests.support.writers import write_bytes

HEADER = "#A comment\n@problemName Toy\n@classLabel true up down\n@data\n"


def read_ts(rows, header=HEADER):
    return read_path(write_bytes("Toy_TRAIN.ts", (header + rows).encode()))


def test_ts_dimensions_are_channels():
    dataset = read_ts("1,2,3:4,5,6:up\n3,2,1:6,5,4.5:down\n")
    signals, labels = dataset.splits["train"].arrays()
    assert dataset.class_names == ("down", "up") and labels.tolist() == [1, 0]
    assert signals[1].tolist() == [[[3, 6], [2, 5], [1, 4.5]]]


def test_gaps_are_interpolated_and_short_series_are_padded():
    signals, _ = read_ts("1,?,3,4:up\n7,8:down\n").splits["train"].arrays()
    assert signals.reshape(2, 4).tolist() == [[1, 2, 3, 4], [7, 8, 8, 8]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2:up\n1,x:down\n", "Line 6"),
        ("1,2:up\n1,2:3,4:down\n", "2 channels, not 1"),
        ("1,2:up\n1,2\n", "no class label"),
        ("@targetLabel true\n1,2:0.5\n", "targetlabel"),
    ],
)
def test_an_invalid_ts_file_is_refused(rows, message):
    with pytest.raises(UserError, match=message):
        read_ts(rows)


@pytest.mark.parametrize("length", [9, 144, 143])
def test_tsv_rows_are_a_label_and_a_signal(length):
    signals = np.random.default_rng(0).uniform(size=(6, length)).astype("float32")
    for split in ("TRAIN", "TEST"):
        np.savetxt(f"Toy_{split}.tsv", np.column_stack([[1, 2] * 3, signals]), delimiter="\t")
    dataset = read_path(".")
    assert dataset.class_names == ("1", "2") and dataset.info.image_shape == (1, length, 1)
    assert_array_equal(dataset.splits["test"].arrays()[0][:, 0, :, 0], signals)
