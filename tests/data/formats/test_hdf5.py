import h5py
import numpy as np
import pytest

from capsnet import UserError
from tests.support.reading import assert_split_equal, read_path
from tests.support.writers import create_noise, write_bytes


@pytest.mark.parametrize(
    "keys", [("x_{}", "y_{}"), ("{}/images", "{}/labels"), ("{}_set_x", "{}_set_y")]
)
def test_keys_and_groups_give_the_splits(keys):
    images = create_noise(4, 6, 6, 3)
    with h5py.File("set.h5", "w") as file:
        for split, part in (("train", slice(0, 3)), ("test", slice(3, 4))):
            file[keys[0].format(split)] = images[part]
            file[keys[1].format(split)] = [b"a", b"b", b"a", b"b"][part]
    dataset = read_path("set.h5")
    assert_split_equal(dataset.splits["train"], images[:3], [0, 1, 0])
    assert_split_equal(dataset.splits["test"], images[3:], [1])


def test_images_and_labels_may_be_in_separate_files():
    images = create_noise(2, 6, 6, 3)
    for key, values in (("x", images), ("y", np.reshape([1, 0], (2, 1, 1, 1)))):
        with h5py.File(f"pcam_split_train_{key}.h5", "w") as file:
            file[key] = values
    for path in (".", "pcam_split_train_x.h5"):
        assert_split_equal(read_path(path).splits["train"], images, [1, 0])


def test_a_dataset_stored_in_another_file_is_refused():
    write_bytes("private.bin", bytes(72))
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("x", (2, 6, 6), "u1", external=[("private.bin", 0, 72)])
    with pytest.raises(UserError, match="in other files"):
        read_path("set.h5")


def test_a_declared_size_beyond_memory_is_refused():
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("x", (10**9, 100, 100), "u1", chunks=(1, 100, 100))
    with pytest.raises(UserError, match=r"needs 10,000\.0 GB"):
        read_path("set.h5")
