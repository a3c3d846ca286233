import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import capsnet
from capsnet import Config, layers
from capsnet.data import DatasetInfo
from capsnet.training.averaging import NormCalibrator
from tests.support import writers
from tests.support.tiny_models import build_linear_head_model
from tests.support.training import create_train_step, run_step


@pytest.mark.slow
@pytest.mark.both_backends
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_average_is_a_plain_mean_and_then_exponential(accumulate):
    settings = {"batch_size": 8, "routing": "uniform", "warmup_steps": 0, "accumulate": accumulate}
    config = Config(preset="debug", ema_steps=3, **settings)
    train_step = create_train_step(config, DatasetInfo((12, 12, 1), tuple("abcd")))
    history = []
    for step in range(4):
        run_step(train_step, *writers.create_easy_images(8), step)
        history.append(train_step.variables["conv1/kernel"].numpy())
    expected = 2 / 3 * np.mean(history[:3], 0) + history[3] / 3
    assert_allclose(train_step.variables["average/conv1/kernel"].numpy(), expected, atol=1e-6)


@pytest.mark.both_backends
def test_calibration_gives_the_statistics_of_the_training_images_and_skips_frozen_layers():
    writers.write_easy_npz("set.npz", train=60)
    split = capsnet.data.load("set.npz").splits["train"]
    trainable, frozen = layers.BatchNormalization(), layers.BatchNormalization(trainable=False)
    model = build_linear_head_model(split.image_shape, keras.Sequential([trainable, frozen]))
    NormCalibrator(model, split, batch_size=len(split)).assign_statistics()
    values = split.arrays()[0] / 255
    assert_allclose(trainable.moving_mean.numpy(), values.mean(), rtol=1e-4)
    assert_allclose(trainable.moving_variance.numpy(), values.var(), rtol=1e-4)
    assert frozen.moving_mean.numpy() == 0


@pytest.mark.slow
def test_the_best_checkpoint_is_the_average_that_was_validated():
    writers.write_easy_npz("set.npz")
    settings = {"model": "cnn", "stack": "1p", "steps": 6, "val_sum_freq": 6, "ema_steps": 5}
    metrics = capsnet.train(Config(dataset="set.npz", preset="debug", run="r", **settings))
    with (
        np.load("logdir/r/checkpoints/best.npz") as best,
        np.load("logdir/r/checkpoints/latest.npz") as latest,
    ):
        assert_allclose(best["conv1/kernel"], latest["average/conv1/kernel"])
        assert not np.allclose(best["conv1_norm/moving_mean"], latest["conv1_norm/moving_mean"])
    images, _ = capsnet.data.load("set.npz").splits["valid"].arrays()
    error = np.mean((capsnet.load("r").reconstruct(images) - images / 255) ** 2)
    assert metrics["val_reconstruction_error"] == pytest.approx(error, rel=1e-4)
