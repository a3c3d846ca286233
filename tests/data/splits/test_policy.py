import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import UserError, data
from tests.support import writers
from tests.support.reading import get_ids, get_sizes, read_path
from tests.support.writers import create_noise, write_image


def write_npz(labels, path="set.npz", **arrays):
    np.savez(path, x_train=create_noise(len(labels), 5, 5), y_train=labels, **arrays)
    return path


def get_pixels(dataset):
    return {
        name: {x.tobytes() for x in split.arrays()[0]} for name, split in dataset.splits.items()
    }


@pytest.mark.parametrize("name", ["mnist", "data/mnist"])
def test_mnist_validates_on_its_last_5000(name):
    images = create_noise(70_000, 3, 3)
    writers.write_idx_pair("data/mnist", "train", images[:60_000], np.arange(60_000) % 10)
    writers.write_idx_pair("data/mnist", "t10k", images[60_000:], np.arange(10_000) % 10)
    dataset = data.load(name)
    assert get_sizes(dataset) == {"train": 55_000, "valid": 5_000, "test": 10_000}
    assert_array_equal(dataset.splits["valid"].arrays()[0][..., 0], images[55_000:60_000])


def test_drawn_splits_are_stratified_disjoint_and_the_same_for_every_seed():
    path = write_npz(np.repeat([0, 1, 2], [200, 50, 3]))
    dataset = data.load(path, seed=1)
    assert dataset.splits["test"].count_classes().tolist() == [20, 5, 1]
    assert dataset.splits["valid"].count_classes().tolist() == [18, 4, 1]
    assert sorted(int(i) for ids in get_ids(dataset).values() for i in ids) == list(range(253))
    assert get_ids(data.load(path, seed=2, image_size=4)) == get_ids(dataset)


def test_fractions_are_of_the_whole():
    dataset = data.load(write_npz(np.arange(100) % 2), val_fraction=0.2, test_fraction=0.3)
    assert get_sizes(dataset) == {"train": 50, "valid": 20, "test": 30}


def test_reordering_moves_no_example_and_adding_one_moves_at_most_two():
    images, labels = create_noise(301, 5, 5), np.arange(301) % 3
    np.savez("a.npz", x=images[:300], y=labels[:300])
    np.savez("b.npz", x=images[299::-1], y=labels[299::-1])
    np.savez("c.npz", x=images, y=labels)
    before, reordered, grown = (get_pixels(data.load(f"{name}.npz")) for name in "abc")
    assert reordered == before
    assert sum(len(before[name] - grown[name]) for name in before) <= 2


def test_identical_images_share_a_split_even_in_other_file_formats():
    for index, image in enumerate(create_noise(40, 8, 8)):
        for name in (f"{index}.png", f"{index} - Copy.png", f"{index}.bmp"):
            write_image(f"set/{index % 2}/{name}", image)
    assert list(map(len, get_pixels(data.load("set")).values())) == [32, 4, 4]


def test_a_duplicate_joins_two_groups():
    images = create_noise(60, 5, 5)
    images[3::6] = images[::6]
    np.savez("set.npz", x=images, y=np.zeros(60), groups=np.arange(60) // 3)
    pairs = [{int(i) // 6 for i in ids} for ids in get_ids(data.load("set.npz")).values()]
    assert list(map(len, pairs)) == [8, 1, 1]


@pytest.mark.parametrize("is_multilabel", [False, True])
@pytest.mark.parametrize("group_size", [1, 4])
def test_folds_are_stratified_keep_groups_and_test_each_example_once(group_size, is_multilabel):
    labels = np.repeat([0, 1], [80, 20])
    y = np.column_stack([np.ones(100), labels, np.zeros(100)]) if is_multilabel else labels
    path = write_npz(y, groups=np.arange(100) // group_size)
    tested = []
    for fold in range(5):
        splits = get_ids(data.load(path, folds=5, fold=fold))
        indices = sorted(map(int, splits["test"]))
        assert np.bincount(labels[indices]).tolist() == [16, 4]
        assert (
            sum(len({int(i) // group_size for i in ids}) for ids in splits.values())
            == 100 // group_size
        )
        tested += indices
    assert sorted(tested) == list(range(100))


def test_folds_leave_a_given_test_split_alone_and_fold_the_rest():
    held_out = {"x_val": create_noise(10, 5, 5, seed=1), "x_test": create_noise(4, 5, 5, seed=2)}
    path = write_npz(np.arange(20) % 2, **held_out, y_val=np.arange(10) % 2, y_test=[0, 1, 0, 1])
    stored, folds = read_path(path), [data.load(path, folds=3, fold=fold) for fold in range(3)]
    for dataset in folds:
        assert get_sizes(dataset) == {"train": 20, "valid": 10, "test": 4}
        assert_array_equal(dataset.splits["test"].arrays()[0], stored.splits["test"].arrays()[0])
    assert len(set().union(*(get_ids(dataset)["valid"] for dataset in folds))) == 30
    validated = set().union(*(get_pixels(dataset)["valid"] for dataset in folds))
    assert validated == get_pixels(stored)["train"] | get_pixels(stored)["valid"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fold": 1}, "given with --folds"),
        ({"folds": 3, "fold": 3}, r"below --folds \(3\)"),
        ({"test_fraction": 0.2}, "has its own test split"),
        ({"folds": 3, "val_fraction": 0.2}, "--folds decides the validation split"),
    ],
)
def test_options_that_conflict_are_refused(settings, message):
    path = write_npz(np.arange(20) % 2, x_test=create_noise(2, 5, 5, seed=1), y_test=[0, 1])
    with pytest.raises(UserError, match=message):
        data.load(path, **settings)


def test_too_few_groups_are_an_error_that_names_the_flag():
    with pytest.raises(UserError, match="three groups, or --group_column none"):
        data.load(write_npz(np.arange(20) % 2, groups=np.arange(20) // 10))
