import json
import shutil

import pytest

from capsnet import UserError
from tests.support.reading import list_examples, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories, write_image


def test_a_manifest_outranks_directories_that_are_not_classes():
    write_class_directories("set", ["part1", "part2"], each=2)
    write_bytes(
        "set/l.csv",
        b"f,label\npart1/0.png,cat\npart1/1.png,dog\npart2/0.png,dog\npart2/1.png,dog\n",
    )
    assert [name for name, _ in list_examples(read_path("set"))] == ["cat", "dog", "dog", "dog"]


@pytest.mark.parametrize("labels", [("cat", "dog"), ("0", "1")])
def test_a_table_that_contradicts_the_class_directories_is_named(labels):
    write_class_directories("set", ["cat", "dog"])
    rows = [
        f"{name}/{n}.png,{labels[i or n == 2]}"
        for i, name in enumerate(("cat", "dog"))
        for n in range(3)
    ]
    write_bytes("set/old.csv", "\n".join(["file,label", *rows]).encode())
    with pytest.raises(UserError, match=r"old\.csv contradicts .* 1 images: line 4"):
        read_path("set")
    assert read_path("set/old.csv").splits["train"].count_classes().tolist() == [2, 4]


def write_splits_by_json():
    write_class_directories("set", ["cat", "dog"], each=2)
    lists = {split: [f"cat/{n}.png", f"dog/{n}.png"] for n, split in enumerate(("train", "test"))}
    write_bytes("set/split.json", json.dumps(lists).encode())


def write_splits_by_column():
    write_class_directories("set", ["cat", "dog"], each=2)
    rows = [f"{c}/{n}.png,{s}" for c in ("cat", "dog") for n, s in enumerate(("train", "test"))]
    write_bytes("set/splits.csv", "\n".join(["file,split", *rows]).encode())


def write_splits_by_name_lists():
    write_class_directories("set", ["cat", "dog"], each=2)
    for number, split in enumerate(("train", "test")):
        write_bytes(f"set/{split}.txt", f"cat/{number}.png\ndog/{number}.png\n".encode())


def write_splits_below_classes():
    for name in ("cat", "dog"):
        write_class_directories(f"set/{name}", ["train", "test"], each=1)


def write_splits_beside_one_table():
    for split in ("train", "holdout"):
        write_class_directories("set", [split], each=2)
    rows = [f"{s}/{n}.png,{c}" for s in ("train", "holdout") for n, c in enumerate(("cat", "dog"))]
    write_bytes("set/train_test_labels.csv", "\n".join(rows).encode())


def write_splits_half_packed():
    write_class_directories("set/train", ["cat", "dog"], each=1)
    shutil.make_archive("set/test", "zip", "set/train")


def write_splits_packed_twice():
    write_class_directories("images", ["cat", "dog"], each=1)
    for split in ("train", "test"):
        shutil.make_archive(f"inner/{split}", "zip", "images")
    shutil.make_archive("set/all", "zip", "inner")
    write_image("set/preview.png", create_noise(8, 8, 3))


def write_splits_like_tiny_imagenet():
    for name in ("cat", "dog"):
        write_class_directories(f"set/train/{name}", ["images"], each=1)
    write_class_directories("set/test", ["images"], each=2)
    write_bytes("set/test/test_annotations.txt", b"0.png\tcat\t0\t63\n1.png\tdog\t4\t50\n")


@pytest.mark.parametrize(
    "write_layout",
    [
        write_splits_by_column,
        write_splits_by_json,
        write_splits_by_name_lists,
        write_splits_below_classes,
        write_splits_beside_one_table,
        write_splits_half_packed,
        write_splits_packed_twice,
        write_splits_like_tiny_imagenet,
    ],
)
def test_the_users_test_split_never_joins_the_training_data(write_layout):
    write_layout()
    dataset = read_path("set")
    assert dataset.class_names == ("cat", "dog")
    labels = {name: split.arrays()[1].tolist() for name, split in dataset.splits.items()}
    assert labels == {"train": [0, 1], "test": [0, 1]}
