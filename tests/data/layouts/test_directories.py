import pytest

from capsnet import UserError, data
from tests.support.reading import list_examples, read_path
from tests.support.writers import create_noise, write_bytes, write_class_directories, write_image


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".ppm", ".bmp", ".tiff"])
def test_class_directories_ignore_unrelated_files(suffix):
    write_class_directories("set", ["cat", "dog"], each=2, suffix=suffix)
    for unrelated in (
        "cat/Thumbs.db",
        "cat/._0.png",
        "README.md",
        "__MACOSX/cat/0.png",
        ".git/a.png",
    ):
        write_bytes(f"set/{unrelated}", b"not an image")
    write_image("set/preview.png", create_noise(8, 8, 3))
    assert list_examples(read_path("set")) == [("cat", 0), ("cat", 1), ("dog", 10), ("dog", 11)]


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Training", "Validation", "seg_test")]
)
def test_classes_are_fixed_once_for_all_splits(names):
    for directory, classes in zip(
        names, (["ant", "bee", "cow"], ["Bee", "cow"], ["cow"]), strict=True
    ):
        write_class_directories(f"set/wrapper/{directory}", classes, each=1)
    dataset = read_path("set")
    assert dataset.class_names == ("ant", "bee", "cow")
    labels = {name: split.arrays()[1].tolist() for name, split in dataset.splits.items()}
    assert labels == {"train": [0, 1, 2], "valid": [1, 2], "test": [2]}


@pytest.mark.parametrize(
    "names",
    [
        ("bus", "car", "train"),
        ("test_a", "test_b", "test_c"),
        ("2", "9", "10"),
        ("A", "B", "a"),
        ("<b>", "=1+1", "ñu 猫"),
    ],
)
def test_directory_names_are_just_class_names(names):
    write_class_directories("set", names, each=1)
    assert read_path("set").class_names == names
    assert dict(list_examples(read_path("set"))) == dict(zip(names, (0, 10, 20), strict=True))


def test_a_flat_directory_has_no_labels():
    write_class_directories("set", ["photos"])
    dataset = read_path("set")
    assert dataset.class_names == () and dataset.splits["train"].arrays()[1] is None


@pytest.mark.parametrize(
    ("name", "unrelated"),
    [
        ("sizes.csv", b"file,bytes\ncat/0.png,1000\ncat/1.png,1007\ndog/0.png,1014\n"),
        ("removed.csv", b"file\nold.png\n"),
        ("notes.csv", b"\n"),
        ("test", b"#!/bin/sh\n"),
        ("class_map.pkl", b"\x80\x04}."),
        ("backup.zip", b"PK"),
    ],
)
def test_unrelated_files_do_not_disturb_class_directories(name, unrelated):
    write_class_directories("set", ["cat", "dog"], each=2)
    write_bytes(f"set/{name}", unrelated)
    assert list_examples(read_path("set")) == [("cat", 0), ("cat", 1), ("dog", 10), ("dog", 11)]


def test_a_nested_copy_and_an_unknown_split_are_not_classes(caplog):
    for directory in ("one", "one/again", "two/train", "two/later"):
        write_class_directories(directory, ["cat", "dog"], each=1)
    assert (
        list_examples(read_path("one"))
        == list_examples(read_path("two"))
        == [("cat", 0), ("dog", 10)]
    )
    assert "again" in caplog.text and "later" in caplog.text


def test_splits_that_spell_their_classes_differently_are_refused():
    write_class_directories("set/train", ["cats", "dogs"])
    write_class_directories("set/test", ["cat", "dog"])
    with pytest.raises(UserError, match="no training images: cat, dog"):
        data.load("set")


@pytest.mark.parametrize("template", ["set/{}", "set/{}/train", "set/wrapper/{}"])
def test_variants_or_folds_above_the_classes_are_an_error_that_names_them(template):
    for root in ("color", "grayscale", "segmented"):
        write_class_directories(template.format(root), ["bolt", "nut"], each=1)
    with pytest.raises(UserError, match=r"--dataset: .*color, .*grayscale, .*segmented"):
        read_path("set")
    assert read_path("set", label_pattern="([^/]+)/[^/]+$").class_names == ("bolt", "nut")


def test_subdirectories_of_their_own_do_not_disturb_the_classes():
    write_class_directories("set/cat", ["indoor", "garden"], each=1)
    write_class_directories("set/dog", ["park", "beach"], each=1)
    assert read_path("set").class_names == ("cat", "dog")


def test_numbered_parts_are_not_classes():
    write_class_directories("set", ["fold1", "fold2"])
    with pytest.raises(UserError, match="parts of a dataset, not classes"):
        read_path("set")
