import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import data
from capsnet.data import image_cache
from tests.support.reading import list_examples, read_path
from tests.support.writers import create_noise, write_class_directories, write_image


def test_files_are_decoded_once_and_a_changed_directory_is_noticed(monkeypatch):
    write_class_directories("set", ["cat", "dog"], each=1)
    read_path("set")
    with monkeypatch.context() as patch:
        patch.setattr(image_cache, "decode_image", None)
        assert list_examples(read_path("set")) == [("cat", 0), ("dog", 10)]
    write_image("set/dog/0.png", np.full((8, 8, 3), 77, np.uint8))
    assert list_examples(read_path("set")) == [("cat", 0), ("dog", 77)]
    os.rename("set/cat", "set/emu")
    assert list_examples(read_path("set")) == [("dog", 77), ("emu", 0)]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_split_too_large_for_memory_is_read_from_disk(monkeypatch, dtype):
    for index, image in enumerate(create_noise(20, 8, 8).astype(dtype)):
        write_image(f"set/{index % 2}/{index}.png", image)
    in_memory = data.load("set").splits["train"]
    monkeypatch.setattr(image_cache, "IN_MEMORY_BYTES", 100)
    streamed = data.load("set").splits["train"]
    assert streamed.streamed and not in_memory.streamed
    assert_array_equal(streamed.arrays()[0], in_memory.arrays()[0])


def test_arrays_too_large_after_resizing_are_read_from_disk(monkeypatch):
    np.savez("set.npz", x=create_noise(5, 6, 6) / 99)
    expected, _ = read_path("set.npz", image_size=9).splits["train"].arrays()
    monkeypatch.setattr(image_cache, "IN_MEMORY_BYTES", 100)
    split = read_path("set.npz", image_size=9).splits["train"]
    assert split.streamed
    assert_array_equal(split.arrays()[0], expected)
