"""What training learns, on each kind of data."""

import os

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import capsnet
from capsnet import Config
from tests.support import writers
from tests.support.processes import read_csv_rows


def train_on_arrays(arrays, **settings):
    settings = {"preset": "debug", "routing": "uniform", "val_sum_freq": 0, "run": "r"} | settings
    return capsnet.train(Config(**settings), arrays=arrays)


def test_the_best_checkpoint_is_selected_on_validation_and_early_stopping_ends_the_run():
    arrays = {}
    for seed, split in enumerate(("train", "val", "test")):
        images, labels = writers.create_easy_images(40, seed=seed)
        # The better the model learns, the worse it validates.
        arrays |= {f"x_{split}": images, f"y_{split}": (labels + (split == "val")) % 4}
    metrics = train_on_arrays(arrays, val_sum_freq=5, monitor="loss", early_stopping=3)
    assert metrics["stopped_early"] and metrics["steps"] == metrics["best_step"] + 15
    losses = dict(read_csv_rows("logdir/r/results/val_loss.csv")[1][1:])
    assert metrics["val_loss"] == losses[metrics["best_step"]] == min(losses.values())
    best, latest = (capsnet.evaluate("r", name) for name in ("best", "latest"))
    assert best["reconstruction_error"] == pytest.approx(metrics["test_reconstruction_error"])
    assert latest["reconstruction_error"] != pytest.approx(best["reconstruction_error"])
    assert capsnet.train(Config(run="r"))["steps"] == metrics["steps"]


def test_default_settings_do_not_ignore_a_rare_class():
    random = np.random.default_rng(0)
    labels = (np.arange(3000) % 15 == 0).astype(int)
    contrast = random.normal(45 * labels - 22, 30)[:, None, None]  # the classes overlap
    stripes = np.tile([1, -1], 18).reshape(6, 6)
    images = (128 + contrast * stripes + random.normal(0, 4, (3000, 6, 6))).clip(0, 255)
    arrays = {"x": images.astype(np.uint8), "y": labels}
    metrics = train_on_arrays(arrays, shift=0, steps=200, val_sum_freq=20)
    assert metrics["monitor"] == "loss" and metrics["test_balanced_accuracy"] > 0.68


def test_mixed_precision_with_whitening_is_saved_in_float32(shapes):
    settings = {"model": "compact", "precision": "bfloat16", "zca": True, "pixel_range": "signed"}
    metrics = train_on_arrays(dict(np.load(shapes)), shift=0, steps=40, **settings)
    assert metrics["precision"] == "bfloat16" and metrics["test_accuracy"] > 0.9
    images, stored = np.load(shapes)["x_test"], keras.saving.load_model("logdir/r/model.keras")
    assert_allclose(stored(images), capsnet.load("r").predict(images), atol=1e-5)
    train_images, _ = capsnet.data.load(shapes).splits["train"].arrays()
    assert_allclose(
        stored.preprocessing.mean, (train_images / 127.5 - 1).mean(0).ravel(), atol=1e-5
    )


def test_red_and_blue_are_reconstructed_red_and_blue():
    labels, images = np.arange(100) % 2, writers.create_noise(100, 12, 12, 3) // 16
    images[labels == 0, ..., 0] = images[labels == 1, ..., 2] = 255
    train_on_arrays({"x": images, "y": labels})
    red, blue = capsnet.load("r").reconstruct(images[:2]).mean(axis=(1, 2))
    assert red[0] > red[2] + 0.3 and blue[2] > blue[0] + 0.3


def test_unlabeled_images_train_an_autoencoder_and_report_no_accuracy():
    metrics = train_on_arrays({"x": writers.create_easy_images(200)[0]}, val_sum_freq=50)
    _, errors = read_csv_rows("logdir/r/results/val_reconstruction_error.csv")
    assert errors[-1][1] < errors[0][1] / 2
    assert not [key for key in [*metrics, *os.listdir("logdir/r/results")] if "acc" in key]


def test_two_labels_per_image_are_both_learned():
    images, labels = writers.create_easy_images(200)
    overlapped = images // 2 + np.roll(images, 1, axis=0) // 2
    targets = np.eye(4)[labels] + np.eye(4)[np.roll(labels, 1)]
    assert train_on_arrays({"x": overlapped, "y": targets}, shift=0)["test_accuracy"] > 0.9
