import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import losses

pytestmark = pytest.mark.both_backends

SCORES = np.array([[0.6, 0.7, 0.1], [0.95, 0.0, 0.3]], "float32")
LABELS = np.array([1, 0])


@pytest.mark.parametrize("y_true", [LABELS, LABELS[:, None], np.eye(3)[LABELS]])
def test_the_margin_loss_takes_indices_or_one_hot_rows(y_true):
    expected = [0.2**2 + 0.5 * 0.5**2, 0.5 * 0.2**2]
    assert_allclose(losses.margin_loss(y_true, SCORES), expected, rtol=1e-5)


def test_the_spread_loss_matches_its_formula():
    assert_allclose(losses.spread_loss(LABELS, SCORES, 0.7), [0.6**2 + 0.1**2, 0.05**2], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [losses.MarginLoss(m_plus=0.8), losses.SpreadLoss(0.5)])
def test_a_loss_fits_and_is_saved_with_a_keras_model(loss):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "sigmoid")])
    model.compile(keras.optimizers.SGD(1.0), loss)
    history = model.fit(SCORES, LABELS, epochs=5, verbose=0).history["loss"]
    assert history[-1] < history[0]
    model.save("model.keras")
    assert keras.saving.load_model("model.keras").loss.get_config() == loss.get_config()
