import shutil
from pathlib import Path

import pytest

from capsnet import Config
from capsnet.config import presets
from capsnet.data import DatasetInfo
from capsnet.runs.lookup import load_warm_start_config, locate_run
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.resolution import resolve_dataset_defaults


def create_run(**flags):
    config = load_warm_start_config(Config(**flags))
    run = locate_run(config)
    info = DatasetInfo((8, 8, 1), ("a", "b"))
    run.write_metadata(RunMetadata(resolve_dataset_defaults(config), info, "fingerprint", "id"))
    run.get_checkpoint_path("latest").parent.mkdir()
    run.get_checkpoint_path("latest").touch()
    return run


@pytest.mark.parametrize("name", ["r", "logdir/r", "logdir/r/checkpoints", "logdir/r/model.keras"])
def test_a_run_is_found_by_name_path_or_member(name):
    assert create_run(run="r") == locate_run(Config(run=name))


def test_another_setting_gives_another_directory():
    assert create_run() != locate_run(Config(seed=1))
    assert create_run(seed=1) != locate_run(Config(seed=2))


def test_each_command_finds_its_run_after_a_default_changes(monkeypatch):
    commands = [{"seed": 1}, {"seed": 1, "shift": 4}, {"seed": 2, "shift": 2}]
    runs = [create_run(**flags) for flags in commands]
    monkeypatch.setitem(
        presets.MODEL_DEFAULTS, "capsnet", presets.MODEL_DEFAULTS["capsnet"] | {"shift": 4}
    )
    assert [locate_run(Config(**flags)) for flags in commands] == runs


def test_a_flag_that_became_the_default_does_not_take_over_an_older_run(monkeypatch):
    older = create_run()
    monkeypatch.setitem(
        presets.MODEL_DEFAULTS, "capsnet", presets.MODEL_DEFAULTS["capsnet"] | {"shift": 4}
    )
    assert locate_run(Config()) == older
    assert create_run(shift=4).path.name == "mnist-capsnet-shift=4"


def test_a_warm_started_run_is_found_after_its_parent_has_moved():
    create_run(run="parent", model="compact", filters=8)
    child, other = (create_run(init_from="parent", bits=bits) for bits in (4, 2))
    shutil.move("logdir/parent", "elsewhere")
    found = locate_run(load_warm_start_config(Config(init_from="parent", bits=4)))
    assert found.path == Path(child.path).resolve() and child != other
