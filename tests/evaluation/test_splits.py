import dataclasses
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import Config, UserError
from capsnet.evaluation.splits import load_test_split
from capsnet.inference.saved_run import SavedRun
from tests.support.stored_runs import create_untrained_run
from tests.support.writers import create_noise

IMAGES, LABELS = create_noise(60, 6, 6, 1), np.arange(60) % 3 + 1


def load_split(path):
    return load_test_split(SavedRun.find(Config(run="a", dataset=path)))


def test_a_copy_of_the_runs_data_gives_its_own_test_split():
    np.savez("a.npz", x=IMAGES, y=LABELS)
    _, dataset = create_untrained_run("a", "a.npz", folds=3, fold=1)
    split, is_own = load_split(shutil.copy("a.npz", "b.npz"))
    assert is_own and split.ids == dataset.splits["test"].ids


@pytest.mark.parametrize(("run_scale", "other_scale"), [(1, 1 / 255), (1 / 255, 1), (1, 257)])
def test_another_dataset_is_converted_to_the_runs_units(run_scale, other_scale):
    np.savez("a.npz", x=IMAGES * float(run_scale), y=LABELS)
    np.savez("b.npz", x=IMAGES[:30] * float(other_scale), y=LABELS[:30])
    create_untrained_run("a", "a.npz")
    assert_allclose(load_split("b.npz")[0].arrays()[0], IMAGES[:30] * float(run_scale), atol=1e-6)


def test_numbers_are_matched_to_the_classes_that_class_names_named():
    np.savez("a.npz", x=IMAGES, y=LABELS)
    np.savez("b.npz", x=255 - IMAGES[:4], y=[2, 3, 3, 2])
    create_untrained_run("a", "a.npz", class_names="low,mid,high")
    assert load_split("b.npz")[0].arrays()[1].tolist() == [1, 2, 2, 1]


def test_training_images_in_another_dataset_are_counted(caplog):
    np.savez("a.npz", x=IMAGES[:59], y=LABELS[:59])
    np.savez("b.npz", x=IMAGES, y=LABELS)
    _, dataset = create_untrained_run("a", "a.npz")
    load_split("b.npz")
    assert f"trained on {len(dataset.splits['train'])} of these 60" in caplog.text


def test_a_warm_start_without_its_split_record_is_not_evaluated_on_its_training_data():
    np.savez("a.npz", x=IMAGES, y=LABELS)
    run, _ = create_untrained_run("a", "a.npz", init_from="earlier")
    run.write_metadata(dataclasses.replace(run.read_metadata(), split_record={}))
    with pytest.raises(UserError, match="only in its run"):
        load_split("a.npz")
