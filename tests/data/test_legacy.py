import dataclasses
import os

import numpy as np
import pytest

import capsnet
from capsnet import UserError
from capsnet.runs.datasets import (
    restore_run_dataset,
)
from capsnet.runs.directory import RunDirectory
from capsnet.runs.resolution import resolve_dataset_defaults
from tests.conftest import ROOT
from tests.support.reading import (
    assert_split_equal,
    create_options,
    get_ids,
    read_path,
)
from tests.support.stored_runs import copy_legacy_run, create_untrained_run
from tests.support.writers import create_noise, write_image


@pytest.mark.parametrize(("name", "path"), [("floats", "floats.npz"), ("scans", "scans")])
def test_a_format_2_run_keeps_its_splits_class_numbers_and_8_bit_values(name, path):
    run, expected = copy_legacy_run(name)
    dataset = restore_run_dataset(run.read_metadata(), create_options(path))
    assert dataset.info == run.read_metadata().dataset_info != read_path(path).info
    for split_name, split in dataset.splits.items():
        assert_split_equal(
            split, expected[f"{split_name}_images"], expected[f"{split_name}_labels"]
        )


@pytest.mark.slow
def test_a_format_2_run_on_floats_scores_the_same_and_resumes(cli):
    _, expected = copy_legacy_run("floats")
    assert capsnet.evaluate("floats")["accuracy"] == expected["test_accuracy"]
    assert cli("--run", "floats", "--steps", 31, "--json").json["steps"] == 31


@pytest.mark.parametrize(("name", "path"), [("floats", "floats.npz"), ("scans", "scans")])
def test_a_warm_start_holds_out_nothing_that_a_format_2_parent_trained_on(name, path):
    parent, _ = copy_legacy_run(name)
    trained = restore_run_dataset(parent.read_metadata(), create_options(path)).splits["train"].ids
    if name == "scans":
        added = write_image("scans/cat/00.png", create_noise(12, 12).astype("uint16") * 100)
        os.utime(added, (2**32, 2**32))
    child = get_ids(create_untrained_run("child", path, parent)[1])
    assert child["test"] and not (child["test"] | child["valid"]) & set(trained)


def test_a_warm_start_is_refused_if_a_format_2_parents_splits_cannot_be_recovered():
    parent, _ = copy_legacy_run("floats")
    metadata = parent.read_metadata()
    parent.write_metadata(
        dataclasses.replace(metadata, config=resolve_dataset_defaults(metadata.config))
    )
    with np.load("floats.npz") as arrays:
        changed = {key: values[1:] for key, values in arrays.items()}
    np.savez("floats.npz", **changed)
    with pytest.raises(UserError, match="does not record its training images"):
        create_untrained_run("child", "floats.npz", parent)


def test_a_warm_start_from_a_format_1_parent_keeps_a_built_in_datasets_splits():
    parent = RunDirectory(ROOT / "tests/stored/format-1/cnn")
    metadata = parent.read_metadata()
    expected = restore_run_dataset(
        metadata, create_options("fashion-mnist-mini", image_size=metadata.config.image_size)
    )
    assert get_ids(create_untrained_run("child", "fashion-mnist-mini", parent)[1]) == get_ids(
        expected
    )
