import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import layers
from tests.support.gradients import create_normal


@pytest.mark.both_backends
def test_batch_and_moving_statistics_match_numpy():
    layer, x = layers.BatchNormalization(), 3 * create_normal(2, 3, 2, 4) + 1
    mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
    assert_allclose(layer(x, training=True), (x - mean) / np.sqrt(variance + 1e-3), atol=1e-5)
    mean, variance = 0.1 * mean, 0.9 + 0.1 * variance
    assert_allclose(layer(x), (x - mean) / np.sqrt(variance + 1e-3), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"axis": 1, "center": False, "scale": False}])
def test_a_symbolic_call_is_the_inference_affine_map(options):
    layer, x = layers.BatchNormalization(**options), create_normal(2, 3, 2, 4)
    layer.build(x.shape)
    layer.set_weights([abs(create_normal(*w.shape, seed=n)) for n, w in enumerate(layer.weights)])
    inputs = keras.Input(x.shape[1:])
    assert_allclose(keras.Model(inputs, layer.call(inputs))(x), layer(x), atol=1e-5)
