"""FGSM and PGD against the closed form for a linear model, and their bounds."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import UserError
from capsnet.evaluation.attacks import attack_batch, parse_epsilons
from capsnet.inference.predictor import Predictor
from tests.support.tiny_models import build_linear_head_model
from tests.support.writers import create_noise

pytestmark = pytest.mark.both_backends


def test_fgsm_steps_against_the_sign_of_the_margins_gradient():
    keras.utils.set_random_seed(0)
    predictor = Predictor(build_linear_head_model((4, 4, 1)))
    images, labels = create_noise(6, 4, 4, 1), np.arange(6) % 3
    kernel = predictor.model.encoder.get_layer("logits").get_weights()[0]
    runner_up = (images.reshape(6, 16) @ kernel - 1e9 * np.eye(3)[labels]).argmax(1)
    direction = np.sign(kernel.T[runner_up] - kernel.T[labels]).reshape(images.shape)
    expected = (images + 25.5 * direction).clip(0, 255)
    adversarial, scores = attack_batch(predictor, images, labels[:, None], "fgsm", 0.1)
    assert_allclose(adversarial, expected, atol=1e-4)
    assert_allclose(scores, predictor.model(expected), atol=1e-5)


def test_pgd_on_standardized_inputs_stays_within_epsilon_and_beats_fgsm():
    keras.utils.set_random_seed(0)
    backbone = keras.layers.Conv2D(4, 3, activation="tanh")
    predictor = Predictor(build_linear_head_model((6, 6, 1), backbone, standardize=True))
    images = create_noise(16, 6, 6, 1)
    images[0] = 0  # whose standard deviation has no gradient
    clean_scores = predictor.predict(images)
    labels = clean_scores.argmax(1)[:, None]
    true_scores = {"clean": clean_scores.max(1).mean()}
    for attack in ("fgsm", "pgd"):
        adversarial, scores = attack_batch(predictor, images, labels, attack, 0.2)
        assert np.abs(adversarial - images).max() == pytest.approx(51, abs=1e-3)
        assert adversarial.min() >= 0 and adversarial.max() <= 255
        true_scores[attack] = np.take_along_axis(scores, labels, 1).mean()
    assert true_scores["pgd"] < true_scores["fgsm"] < true_scores["clean"]


def test_epsilons_may_be_fractions():
    assert parse_epsilons("0.01, 8/255") == [0.01, 8 / 255]
    with pytest.raises(UserError, match="--epsilon"):
        parse_epsilons("1/0")
