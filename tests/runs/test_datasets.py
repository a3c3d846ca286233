import shutil

import numpy as np
import pytest

import capsnet
from capsnet import UserError
from capsnet.errors import DatasetChangedError
from capsnet.runs.datasets import list_split_assignments, restore_run_dataset
from tests.support.reading import create_options, get_ids
from tests.support.stored_runs import create_untrained_run, list_pixels
from tests.support.writers import create_noise

IMAGES, LABELS = create_noise(400, 5, 5), np.arange(400) % 2


def write_npz(path, indices, **others):
    np.savez(path, x_train=IMAGES[indices], y_train=LABELS[indices], **others)
    return path


def restore_dataset(run, path):
    return restore_run_dataset(run.read_metadata(), create_options(path))


@pytest.mark.parametrize("indices", [range(201), range(400), range(100, 300)])
def test_a_warm_start_holds_out_nothing_that_an_ancestor_trained_on(indices):
    grandparent, first = create_untrained_run("a", write_npz("a.npz", range(200)))
    parent, _ = create_untrained_run("b", write_npz("b.npz", range(350, 400)), grandparent)
    shutil.rmtree(grandparent.path)
    _, child = create_untrained_run("c", write_npz("c.npz", indices), parent)
    assert not set(list_pixels(child, "valid", "test")) & set(list_pixels(first, "train"))
    assert not set(list_pixels(child, "test")) & set(list_pixels(first, "valid"))
    assert len(child.splits["test"]) == round(len(indices) / 10)


def test_a_warm_start_on_the_same_data_has_the_same_splits():
    parent, first = create_untrained_run("a", write_npz("a.npz", range(200)))
    assert get_ids(create_untrained_run("b", "a.npz", parent, image_size=4)[1]) == get_ids(first)


def test_given_test_images_that_the_parent_trained_on_are_excluded():
    parent, first = create_untrained_run("a", write_npz("a.npz", range(100)))
    path = write_npz("b.npz", range(200, 300), x_test=IMAGES[50:150], y_test=LABELS[50:150])
    _, child = create_untrained_run("b", path, parent)
    expected = {image.tobytes() for image in IMAGES[50:150]} - set(list_pixels(first, "train"))
    assert set(list_pixels(child, "test")) == expected


def test_another_fold_of_the_parents_data_is_refused():
    parent, _ = create_untrained_run("a", write_npz("a.npz", range(100)), folds=2)
    with pytest.raises(UserError, match="--init_from run has seen them"):
        create_untrained_run("b", "a.npz", parent, folds=2, fold=1)


def test_a_warm_starts_splits_are_restored_without_its_parent():
    parent, _ = create_untrained_run("a", write_npz("a.npz", range(100)))
    run, expected = create_untrained_run("b", write_npz("b.npz", range(300)), parent)
    shutil.rmtree(parent.path)
    assert get_ids(restore_dataset(run, "b.npz")) == get_ids(expected)


@pytest.mark.parametrize("index", [0, 1, 399])
def test_one_changed_pixel_in_any_image_is_noticed(index):
    run, _ = create_untrained_run("a", write_npz("a.npz", range(400)))
    changed = IMAGES.copy()
    changed[index, 2, 2] ^= 1
    np.savez("a.npz", x_train=changed, y_train=LABELS)
    with pytest.raises(DatasetChangedError, match="other images or labels"):
        restore_dataset(run, "a.npz")


def test_every_stored_example_is_listed_with_its_split():
    path = write_npz("a.npz", range(20), x_test=IMAGES[18:22], y_test=LABELS[18:22])
    rows = list(list_split_assignments(create_untrained_run("a", path)[1]))
    assert len(rows) == 24 and rows[-6:] == [
        *((str(i), "test") for i in range(4)),
        ("18", "excluded"),
        ("19", "excluded"),
    ]


def test_a_missing_dataset_plugin_is_named(restore_registries):
    capsnet.register_dataset("toy")(lambda: {"train": (IMAGES, LABELS)})
    run, _ = create_untrained_run("a", "toy")
    del capsnet.data.DATASETS["toy"]
    with pytest.raises(UserError, match=r"'toy' of the plugin .*test_datasets.* --plugin"):
        restore_dataset(run, "toy")


def test_a_warm_start_on_a_scene_holds_out_no_pixel_near_the_parents_training_pixels():
    np.savez("a.npz", cube=create_noise(60, 60, 5), gt=np.arange(3600).reshape(60, 60) % 2 + 1)
    parent, first = create_untrained_run("a", "a.npz", patch_size=5)
    _, child = create_untrained_run("b", "a.npz", parent, patch_size=3)
    trained, tested = (
        np.array([i.split(":") for i in split.ids], int)
        for split in (first.splits["train"], child.splits["test"])
    )
    assert np.abs(trained[:, None] - tested).max(axis=2).min() >= 3
