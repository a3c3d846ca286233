import dataclasses

import numpy as np
import pytest
from keras import ops

from capsnet import Config
from capsnet.data import DatasetInfo
from capsnet.training.objective import Objective

pytestmark = pytest.mark.both_backends

INFO = DatasetInfo((28, 28, 1), ("a", "b", "c"))
MULTILABEL = dataclasses.replace(INFO, labels_per_image=2, is_multilabel=True)


def compute_loss(labels, activations, progress=0.0, info=INFO, weights=None, **settings):
    objective = Objective(Config(**settings), info, weights and np.array(weights))
    tensors = {name: ops.convert_to_tensor(x, "float32") for name, x in activations.items()}
    labels = ops.convert_to_tensor(labels, "int32")
    return float(objective.compute_classification_loss(labels, tensors, progress))


def test_the_margin_loss_follows_its_settings():
    settings = {"m_plus": 0.8, "m_minus": 0.2, "lambda_val": 0.25}
    expected = 0.3**2 + 0.25 * 0.4**2
    assert compute_loss([[0]], {"scores": [[0.5, 0.6, 0]]}, **settings) == pytest.approx(expected)
    loss = compute_loss(
        [[0]], {"scores": [[0.5, 0.6, 0]]}, margin_reduction="half_mean", **settings
    )
    assert loss == pytest.approx(expected / 6)


def test_the_spread_margin_grows_over_the_run():
    scores = {"scores": [[0.6, 0.7, 0.1]]}
    first, last = (compute_loss([[1]], scores, progress, loss="spread") for progress in (0.0, 1.0))
    assert (first, last) == pytest.approx((0.1**2, 0.8**2 + 0.3**2), 1e-4)


def test_cross_entropy_takes_logits_or_else_the_log_odds_of_the_lengths():
    logits = np.array([[0.3, -1.2, 0.5]])
    expected = -np.vdot(np.array([0, 0.9, 0]) + 0.1 / 3, logits - np.log(np.exp(logits).sum()))
    for activations in (
        {"scores": 1 / (1 + np.exp(-logits))},
        {"scores": logits, "logits": logits},
    ):
        assert compute_loss([[1]], activations, loss="cross_entropy") == pytest.approx(
            expected, 1e-4
        )


def test_a_class_weight_scales_the_whole_loss_of_its_examples():
    scores = {"scores": [[0.5, 0.3, 0.0], [0.0, 0.7, 0.0]]}
    expected = (3 * (0.4**2 + 0.5 * 0.2**2) + 0.5 * 0.2**2) / 2
    assert compute_loss([[0], [1]], scores, weights=[3, 0.5, 1]) == pytest.approx(expected, 1e-5)


def test_multilabel_cross_entropy_is_binary_and_weights_only_the_positives():
    scores, labels = np.array([[0.8, 0.3, 0.1], [0.2, 0.2, 0.2]]), [[0, -1], [-1, -1]]
    expected = -(4 * np.log(0.8) + np.log(0.7) + np.log(0.9) + 3 * np.log(0.8)) / 2
    loss = compute_loss(labels, {"scores": scores}, 0, MULTILABEL, [4, 9, 9], loss="cross_entropy")
    assert loss == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(("batch_size", "value_range"), [(1, (0, 255)), (7, (-1000, 400))])
def test_the_weighted_reconstruction_loss_of_all_wrong_pixels(batch_size, value_range):
    objective = Objective(Config(), dataclasses.replace(INFO, value_range=value_range))
    shape = (batch_size, 28, 28, 1)
    loss = objective.compute_reconstruction_loss(ops.ones(shape) * value_range[1], ops.zeros(shape))
    assert Config(preset="paper").regularization_scale * float(loss) == pytest.approx(784 * 0.0005)
