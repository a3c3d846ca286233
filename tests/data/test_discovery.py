from pathlib import Path

import numpy as np
import pytest

from capsnet import UserError
from tests.support import writers
from tests.support.reading import get_sizes, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories


@pytest.mark.parametrize(
    "name",
    [
        "a.npz",
        "a.pkl",
        "a.mat",
        "a.tfrecords",
        "a.zip",
        "a.tar.gz",
        "a.png",
        "a.csv",
        "a.doc",
        "a.npy",
        "a.h5",
        "a.parquet",
        "a.ts",
        "a.dcm",
        "a.tif",
        "a.xlsx",
        "a.jsonl",
    ],
)
@pytest.mark.parametrize(
    "contents", [b"", b"<html>Not found</html>", create_noise(999).tobytes()], ids=len
)
def test_a_foreign_file_is_named(cli, name, contents):
    cli("data", "--dataset", write_bytes(name, contents)).assert_refused(name)


def test_previews_do_not_hide_a_file_of_arrays():
    write_class_directories("set", ["samples"], each=25)
    np.savez("set/train.npz", x=create_noise(2, 5, 5), y=[0, 1])
    assert len(read_path("set").splits["train"]) == 2


def test_a_copy_in_keras_cache_is_used(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    Path("datasets").mkdir()
    writers.write_easy_npz("datasets/mnist.npz")
    assert get_sizes(read_path("mnist")) == {"train": 200, "test": 37}
    assert not Path("data").exists()


def test_a_named_set_without_its_test_files_is_refused():
    writers.write_idx_pair("data/mnist", "train", create_noise(30, 28, 28), np.arange(30) % 10)
    with pytest.raises(UserError, match="test files of mnist are missing"):
        read_path("mnist")
