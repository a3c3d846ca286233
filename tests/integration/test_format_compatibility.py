"""Files saved in each format, which every release must open. Never regenerate them."""

import os
import shutil

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import capsnet
import capsnet.models
from tests.conftest import ROOT

STORED = ROOT / "tests/stored/format-1"
RUNS = ["capsnet", "matrix", "efficient", "compact", "cnn"]


@pytest.fixture(scope="module")
def expected():
    """Some images, and the scores and reconstructions that each model gave when it was saved."""
    with np.load(STORED / "expected.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gives_its_scores_and_reconstructions(name, expected):
    model = capsnet.load(STORED / name)
    assert model.class_names[-1] == "Ankle boot"
    assert_allclose(model.predict(expected["images"]), expected[name], atol=1e-4)
    assert_allclose(model.reconstruct(expected["images"]), expected[f"{name} drawn"], atol=1e-4)


def test_a_stored_packed_file_and_keras_file_give_their_scores(expected):
    packed = capsnet.load(STORED / "compact.capsnet")
    assert_allclose(packed.predict(expected["images"]), expected["compact"], atol=1e-4)
    saved = keras.saving.load_model(STORED / "capsnet/model.keras")
    assert_allclose(saved(expected["images"]), expected["capsnet"], atol=1e-4)


@pytest.mark.parametrize("name", ["capsnet", "compact"])
def test_a_stored_run_resumes(cli, name):
    shutil.copytree(STORED / name, "logdir/r")
    outcome = cli("--run", "r", "--steps", 31, "--json")
    assert outcome.json["steps"] == 31 and "resuming at 30" in outcome.errors


def test_a_run_in_format_2_draws_its_parts_and_resumes_from_its_spare_checkpoint(cli):
    run = shutil.copytree(STORED.with_name("format-2") / "overlapped", "logdir/r")
    with np.load(STORED.with_name("format-2") / "expected.npz") as expected:
        (seen,) = capsnet.load(run).inspect(expected["images"])
        for name in ("scores", "parts"):
            assert_allclose(seen[name], expected[name], atol=1e-4)
    os.remove("logdir/r/checkpoints/latest.npz")
    outcome = cli("--run", "r", "--steps", 31, "--json")
    assert outcome.json["steps"] == 31 and "resuming at 20" in outcome.errors


@pytest.mark.parametrize("name", ["generated-affine", "inverted"])
def test_a_run_in_format_2_scores_the_same_and_resumes(cli, name):
    run = shutil.copytree(STORED.with_name("format-2") / name, "logdir/r")
    with np.load("logdir/r/expected.npz") as expected:
        assert_allclose(
            capsnet.load(run).predict(expected["images"]), expected["scores"], atol=1e-4
        )
        assert capsnet.evaluate(run)["accuracy"] == expected["test_accuracy"]
    outcome = cli("--run", "r", "--steps", 31, "--json")
    assert outcome.json["steps"] == 31 and "resuming at 30" in outcome.errors
