"""What a finished run has written."""

import ast
import csv
import json
import os
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from google.protobuf import text_format
from numpy.testing import assert_allclose
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata as hparams
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig
from tensorboard.util.tensor_util import make_ndarray

import capsnet
from tests.support import writers
from tests.support.processes import make_debug_args, read_csv_rows


@pytest.fixture
def metrics(trained):
    return json.loads((trained / "results/metrics.json").read_text())


@pytest.mark.both_backends
def test_metrics_json_describes_the_run(trained, metrics):
    assert metrics["test_accuracy"] > 0.9 and metrics["test_auc"] > 0.9
    assert (metrics["test_examples"], metrics["steps"]) == (37, 60)
    assert all(metrics[key] > 0 for key in ("parameters", "train_seconds", "images_per_second"))
    assert metrics["backend"] == keras.backend.backend() and metrics["device"].startswith("CPU")
    assert read_csv_rows(trained / "results/test_acc.csv")[1] == [(metrics["test_accuracy"],)]


@pytest.mark.parametrize(
    ("name", "expected_steps"),
    [("loss", range(0, 60, 10)), ("train_acc", range(0, 60, 10)), ("val_loss", [0, 50, 60])],
)
def test_each_curve_has_its_rows(trained, name, expected_steps):
    header, rows = read_csv_rows(trained / f"results/{name}.csv")
    assert (header, [step for step, _ in rows]) == (f"step,{name}", list(expected_steps))


def test_predictions_and_splits_list_the_examples(trained, shapes):
    with (trained / "results/predictions.csv").open() as file:
        labels = [int(row["label"]) for row in csv.DictReader(file)]
    assert labels == np.load(shapes)["y_test"].tolist()
    with (trained / "results/splits.csv").open() as file:
        splits = [row["split"] for row in csv.DictReader(file)]
    assert [splits.count(name) for name in ("train", "valid", "test")] == [180, 20, 37]


@pytest.mark.both_backends
def test_each_validation_dumps_reconstructions(trained):
    for step in (0, 50, 60):
        lines = (trained / f"results/reconstructions/step-{step}.txt").read_text().splitlines()
        assert np.shape([ast.literal_eval(line) for line in lines]) == (20, 144)
        assert Image.open(trained / f"results/reconstructions/step-{step}.png").size == (96, 72)


@pytest.mark.both_backends
def test_tensorboard_gets_the_documented_tags(trained):
    events = EventAccumulator(str(trained), {"tensors": 0}).Reload()
    assert set(events.Tags()["tensors"]) >= {
        *("train/margin_loss", "train/reconstruction_loss", "train/total_loss", "train/accuracy"),
        *("train/learning_rate", "train/images_per_second", "val/accuracy", "reconstruction_img"),
        *("routing/entropy_3", "dead_share/primary_capsules", "test/accuracy", "val/loss"),
        *("weights/class_capsules/kernel", "inputs/1_original", "inputs/3_preprocessed", "val/auc"),
    }
    margin, reconstruction, total = (
        make_ndarray(events.Tensors(f"train/{name}_loss")[0].tensor_proto)
        for name in ("margin", "reconstruction", "total")
    )
    weight = capsnet.Config().regularization_scale
    assert_allclose(total, margin + weight * reconstruction, rtol=1e-5)


def test_tensorboard_gets_the_settings(trained):
    events = EventAccumulator(str(trained)).Reload()
    start = events.PluginTagToContent("hparams")[hparams.SESSION_START_INFO_TAG]
    settings = hparams.parse_session_start_info_plugin_data(start).hparams
    assert (settings["iter_routing"].number_value, settings["model"].string_value) == (3, "capsnet")


def test_the_projector_gets_the_class_capsules(trained):
    text = (trained / "projector_config.pbtxt").read_text()
    (embedding,) = text_format.Parse(text, ProjectorConfig()).embeddings
    assert np.loadtxt(trained / embedding.tensor_path).shape == (20, 4 * 16)
    assert set((trained / embedding.metadata_path).read_text().split()) == set("0123")


@pytest.mark.both_backends
def test_eval_and_the_keras_file_agree_with_training(cli, copy, shapes, metrics):
    evaluated = cli("--is_training=False", "--run", copy, "--batch_size", 5, "--json").json
    assert evaluated["reconstruction_error"] == pytest.approx(metrics["test_reconstruction_error"])
    images = np.load(shapes)["x_test"]
    scores = capsnet.load("copy").predict(images)
    assert_allclose(keras.saving.load_model(copy / "model.keras")(images), scores, atol=1e-5)


def test_three_correct_of_four_is_three_quarters_everywhere(cli, trained):
    images, labels = writers.create_easy_images(204)
    held_out = {f"x_{split}": images[200:] for split in ("val", "test")}
    held_out |= {f"y_{split}": [0, 1, 2, 0] for split in ("val", "test")}
    held_out["x_val"] = held_out["x_val"] + 1
    np.savez("set.npz", x_train=images[:200], y_train=labels[:200], **held_out)
    outcome = cli(*make_debug_args("set.npz", "--run", "r", "--steps", 50))
    assert (outcome.json["test_accuracy"], outcome.json["val_accuracy"]) == (0.75, 0.75)
    assert "Test accuracy 75.00% on 4" in outcome.errors
    assert read_csv_rows("logdir/r/results/test_acc.csv")[1] == [(0.75,)]


def test_external_results_follow_a_moved_run_and_are_never_shared(cli, shapes):
    args = make_debug_args(shapes, "--steps", 1, "--results", "out", "--val_sum_freq", 0)
    assert cli(*args, "--run", "r").json["val_accuracy"] is None
    cli(*args, "--seed", 1).assert_refused("out holds the results of another run")
    os.rename("logdir/r", "logdir/moved")
    assert cli("--run", "moved", "--steps", 2).status == 0
    assert json.loads(Path("out/metrics.json").read_text())["steps"] == 2
    assert os.listdir("logdir") == ["moved"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_unicode_train(cli):
    name = os.fsdecode(b"caf\xe9")
    writers.write_class_directories(name, [name, "tea"], 5)
    assert cli(*make_debug_args(f"./{name}", "--steps", 1, "--val_sum_freq", 0)).status == 0
