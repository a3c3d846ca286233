import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import capsnet
from capsnet.data.info import DatasetInfo
from capsnet.inference.ensemble import Ensemble, find_ensemble_members
from tests.exporters.helpers import create_source
from tests.inference.helpers import write_noisy_test_set, write_untrained_run
from tests.support import writers
from tests.support.processes import make_debug_args, read_directory

pytestmark = pytest.mark.slow


def test_an_ensemble_averages_its_runs_scores(cli, trained, shapes):
    images, labels = write_noisy_test_set("noisy.npz")
    shutil.copytree(trained, "logdir/with,comma")
    assert (
        cli(*make_debug_args(shapes, "--routing", "uniform", "--steps", 30, "--run", "b")).status
        == 0
    )
    scores = [capsnet.load(run).predict(images) for run in ("with,comma", "b")]
    first, second, both = (np.mean(s.argmax(1) == labels) for s in (*scores, sum(scores)))
    assert both not in (first, second)

    before = read_directory("logdir")
    result = cli("eval", "--run", "with,comma,b", "--dataset", "noisy.npz", "--json").json
    assert result.items() >= {"accuracy": both, "examples": 400, "runs": 2, "tta": False}.items()
    assert "an ensemble of 2 runs" in cli("eval", "--run", "b, with,comma").output
    assert read_directory("logdir") == before
    assert (
        len(find_ensemble_members(capsnet.Config(run=",".join(["with,comma"] * 30)), "best")) == 30
    )
    cli("eval", "--run", "b,b", "--bits", "2,4").assert_refused(
        "cannot be combined with an ensemble"
    )
    cli("eval", "--run", "b,absent").assert_refused("no run in logdir/absent")


def test_runs_on_different_data_are_refused(cli, trained):
    write_untrained_run(Path("logdir/b"), create_source(DatasetInfo((12, 12, 1), tuple("0123"))))
    cli("eval", "--run", f"{trained},b").assert_refused("not trained on the same data")


def test_test_time_augmentation_averages_shifts_and_omits_flips_that_training_lacked(cli, trained):
    images, labels = write_noisy_test_set("noisy.npz")
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    copies = (images, padded[:, :-2, :-2], padded[:, 2:, 2:])
    expected = np.mean(sum(map(capsnet.load(trained).predict, copies)).argmax(1) == labels)
    result = cli("eval", "--run", trained, "--dataset", "noisy.npz", "--tta", "--json").json
    assert (result["accuracy"], result["tta"]) == (expected, True)


def test_folds_that_test_on_each_others_training_data_are_refused(cli):
    images, labels = writers.create_easy_images(40)
    np.savez("set.npz", x=images, y=labels)
    for fold in (0, 1):
        args = make_debug_args("set.npz", "--folds", 3, "--fold", fold, "--steps", 1)
        assert cli(*args, "--run", f"fold{fold}").status == 0
    cli("eval", "--run", "fold0,fold1").assert_refused("different test splits")


def test_test_time_augmentation_shifts_a_signal_in_time_only():
    info = DatasetInfo(
        (1, 32, 1), tuple("ab"), value_range=(-1.0, 1.0), is_signal=True, dtype="float32"
    )
    write_untrained_run(Path("logdir/r"), create_source(info))
    (saved,) = find_ensemble_members(capsnet.Config(run="r"), "best")
    signals = np.random.default_rng(0).uniform(-1, 1, (3, 1, 32, 1)).astype("float32")
    padded = np.pad(signals, ((0, 0), (0, 0), (1, 1), (0, 0)), "edge")
    copies = (signals, padded[:, :, :-2], padded[:, :, 2:])
    expected = np.mean(list(map(saved.create_predictor().predict, copies)), 0)
    assert_allclose(Ensemble([saved], True).predict(signals), expected, atol=1e-6)
