import os
import shutil
from pathlib import Path

import numpy as np

from capsnet import Config
from capsnet.runs.datasets import create_run_dataset, save_example_hashes
from capsnet.runs.directory import RunDirectory
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.resolution import resolve_dataset_defaults
from tests.conftest import ROOT
from tests.support.reading import create_options
from tests.support.writers import write_bytes


def create_untrained_run(name, path, parent=None, **settings):
    """Store what a new run records about its data. Return the run and its dataset."""
    config = resolve_dataset_defaults(Config(dataset=path, **settings))
    dataset, fingerprint, record = create_run_dataset(create_options(path, **settings), parent)
    run = RunDirectory(Path("logdir", name))
    run.write_metadata(RunMetadata(config, dataset.info, fingerprint, name, (), record))
    save_example_hashes(run, dataset)
    write_bytes(run.get_checkpoint_path("best"), b"")
    return run, dataset


def copy_legacy_run(name):
    """Copy a run of format 2, and its data, to the working directory. Return it and its arrays."""
    run = RunDirectory(
        Path(shutil.copytree(ROOT / "tests/stored/format-2" / name, f"logdir/{name}"))
    )
    shutil.move(run.path / run.read_metadata().config.dataset, ".")
    for path in Path(name).rglob("*.png"):
        os.utime(path, (0, 0))
    with np.load(run.path / "expected.npz") as expected:
        return run, dict(expected)


def list_pixels(dataset, *splits):
    return [image.tobytes() for split in splits for image in dataset.splits[split].arrays()[0]]
