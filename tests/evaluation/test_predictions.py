"""Predicting over a split."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from capsnet.data.dataset import Split
from capsnet.evaluation.predictions import predict_split
from capsnet.inference.predictor import Predictor
from tests.support.tiny_models import build_linear_head_model
from tests.support.writers import create_noise


@pytest.fixture
def split():
    return Split(create_noise(11, 4, 4, 1), np.arange(11, dtype="int32")[:, None] % 3, 3)


def test_a_function_scores_every_example_in_order(split):
    scores, errors = predict_split(lambda images: images[:, 0, :3, 0], split, batch_size=4)
    assert_array_equal(scores, split.images[:, 0, :3, 0])
    assert errors is None


def test_an_empty_split_has_no_rows(split):
    assert predict_split(None, split.subset(np.arange(0))).scores.shape == (0, 3)


@pytest.mark.both_backends
def test_reconstruction_errors_are_each_examples_mean_squared_error(split):
    predictor = Predictor(build_linear_head_model((4, 4, 1)))
    scores, errors = predict_split(predictor, split, with_reconstruction=True)
    assert_allclose(scores, predictor.predict(split.images), atol=1e-6)
    assert_allclose(errors, np.square(split.images / 255 / 2).mean((1, 2, 3)), 1e-5)
