"""The commands that a report gives for repeating its run."""

import shlex

from capsnet import Config
from capsnet.data.info import DatasetInfo
from capsnet.reporting import provenance
from capsnet.runs.metadata import RunMetadata


def format_commands(*segments, **settings):
    history = tuple(dict(zip(("step", "steps", "val_sum_freq"), s, strict=True)) for s in segments)
    config = Config(dataset="/data/my set.npz", **settings)
    metadata = RunMetadata(config, DatasetInfo((1, 1, 1), ()), "", "", history=history)
    return provenance.describe_history(metadata), provenance.format_train_commands(metadata)


def test_a_fresh_run_has_one_command_with_the_fewest_flags(monkeypatch):
    monkeypatch.setattr(provenance, "get_loaded_plugins", lambda: ["mine"])
    _, (command,) = format_commands((0, 100, 50), preset="debug", iter_routing=2, filters=16)
    assert shlex.split(command)[2:] == [
        *("--plugin=mine", "--dataset=/data/my set.npz", "--iter_routing=2", "--preset=debug")
    ]


def test_a_continued_run_has_a_command_for_each_schedule():
    text, commands = format_commands((0, 40, 10), (25, 80, 10), (80, 90, 5), epoch=3)
    assert "was continued" in text
    assert [command.split("npz' ")[1] for command in commands] == [
        "--steps=40 --val_sum_freq=10  # stopped at step 25",
        "--steps=80 --val_sum_freq=10",
        "--steps=90 --val_sum_freq=5",
    ]
