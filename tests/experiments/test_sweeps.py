"""Sweeps that train: in a child process with a plugin, and in this process."""

import os
from pathlib import Path

import numpy as np
import pytest

import capsnet
from capsnet import Config, layers
from capsnet.experiments import sweeps, worker
from tests.support import writers
from tests.support.processes import make_debug_args, read_directory

pytestmark = pytest.mark.slow

PLUGIN = """
import os
import capsnet
from capsnet import layers

print("A plugin's output is not a message.")

@capsnet.register_routing("logged")
class LoggedRouting(layers.UniformRouting):
    def route(self, votes):
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        return super().route(votes)

@capsnet.register_routing("fatal")
class FatalRouting(layers.UniformRouting):
    def __init__(self, *args, **kwargs):
        os.kill(os.getpid(), 9)
"""


def test_one_child_trains_several_runs_with_a_plugin_and_its_death_fails_one(shapes, monkeypatch):
    Path("mine.py").write_text(PLUGIN)
    monkeypatch.setattr(worker, "get_loaded_plugins", lambda: [os.path.abspath("mine.py")])
    config = Config(dataset=shapes, preset="debug", steps=1, val_sum_freq=0, iter_routing=2)
    outcomes = capsnet.sweep(config, {"routing": ["nonsense", "logged", "fatal"]})
    unknown, finished, killed = outcomes
    assert "Unknown --routing 'nonsense'" in unknown.error and "signal 9" in killed.error
    # Uniform routing has no iterations, so the child rejected that setting and trained again.
    assert finished == (Path("logdir/shapes-capsnet-debug-routing=logged"), None)
    assert (finished.run / "results/metrics.json").exists()
    assert len(set(Path("pids").read_text().split()) - {str(os.getpid())}) == 1


def test_a_routing_from_a_script_trains_in_process_and_a_finished_run_is_skipped(cli, monkeypatch):
    class ScriptRouting(layers.UniformRouting):
        pass

    monkeypatch.setitem(layers.ROUTINGS, "script", layers.serializable(ScriptRouting))
    dataset = writers.write_easy_npz("set.npz")
    args = ("sweep", *make_debug_args(dataset, "--steps", 1, "--val_sum_freq", 0))
    args += ("--vary", "routing=script")
    (row,) = cli(*args).json
    assert row["runs"] == [os.path.abspath("logdir/set-capsnet-debug-routing=script")]
    assert row["pooled"]["examples"] == 37

    before = read_directory("logdir")
    assert cli(*args).json == [row] and read_directory("logdir") == before
    writers.write_easy_npz("set.npz", train=201)
    outcome = cli(*args)
    assert outcome.status == 1 and "1 of 1 runs failed" in outcome.errors


def test_cross_validation_tests_each_example_once(cli, monkeypatch):
    monkeypatch.setattr(sweeps, "has_unimportable_components", lambda config: True)
    images, labels = writers.create_easy_images(61)
    np.savez("set.npz", images=images, labels=labels)
    args = make_debug_args("set.npz", "--model", "cnn", "--epoch", 1, "--val_sum_freq", 0)
    (row,) = cli("sweep", *args, "--folds", 2).json
    assert (row["folds"], len(row["test"]["values"])) == (2, 2)
    supports = [entry["support"] for entry in row["pooled"]["per_class"]]
    assert supports == np.bincount(labels).tolist()
