"""Gradients on whichever backend Keras uses, and their comparison with NumPy references."""

import keras
import numpy as np
from numpy.testing import assert_allclose

from tests.support import reference

ON_JAX = keras.backend.backend() == "jax"


def create_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, float) - expected) / np.linalg.norm(expected)


def compute_gradients(function, x, weights=(), upstream=None, use_xla=False):
    """Return all outputs of `function(x)`, and the first one's gradients by `x` and `weights`.

    JAX always compiles. TensorFlow runs eagerly unless `use_xla` is true.
    """
    if ON_JAX:
        outputs, gradients = _differentiate_on_jax(function, x, weights, upstream)
    else:
        outputs, gradients = _differentiate_on_tensorflow(function, x, weights, upstream, use_xla)
    return [np.asarray(y) for y in outputs], [np.asarray(gradient) for gradient in gradients]


def _differentiate_on_tensorflow(function, x, weights, upstream, use_xla):
    import tensorflow as tf

    def run_both_passes(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = keras.tree.flatten(function(x))
        seed = None if upstream is None else tf.constant(upstream)
        gradients = tape.gradient(outputs[0], [x, *weights], seed, unconnected_gradients="zero")
        return outputs, list(map(tf.convert_to_tensor, gradients))

    compiled = tf.function(run_both_passes, autograph=False, jit_compile=True)
    return (compiled if use_xla else run_both_passes)(tf.constant(x, "float32"))


def _differentiate_on_jax(function, x, weights, upstream):
    import jax

    def compute_total(x, *values):
        with keras.StatelessScope(list(zip(weights, values, strict=True))):
            outputs = keras.tree.flatten(function(x))
        return (outputs[0] * (1 if upstream is None else upstream)).sum(), outputs

    values = [np.asarray(x, "float32"), *(weight.value for weight in weights)]
    function_of_all = jax.grad(compute_total, range(len(values)), has_aux=True)
    gradients, outputs = jax.jit(function_of_all)(*values)
    return outputs, gradients


def assert_matches_reference(layer, x, compute_expected, **call_options):
    """With random weights, the outputs and all gradients match `compute_expected(x, **weights)`."""
    layer.build(x.shape)
    weights = layer.trainable_weights
    for seed, weight in enumerate(weights, 1):
        weight.assign(0.5 * create_normal(*weight.shape, seed=seed))
    values = {"x": x.astype(float)} | {w.name: w.numpy().astype(float) for w in weights}
    expected = compute_expected(**values)
    upstream = create_normal(*expected[0].shape, seed=20)
    outputs, gradients = compute_gradients(lambda x: layer(x, **call_options), x, weights, upstream)
    for output, expected_output in zip(outputs, expected, strict=False):
        assert_allclose(output, expected_output, atol=2e-3)

    for (name, value), gradient in zip(values.items(), gradients, strict=True):
        direction = create_normal(*value.shape, seed=21).astype(float)
        derivative = reference.compute_derivative(
            lambda v, name=name: np.vdot(compute_expected(**values | {name: v})[0], upstream),
            value,
            direction,
        )
        assert_allclose(np.vdot(gradient, direction), derivative, 1e-2, 2e-3, err_msg=name)


def assert_finite_gradients(layer, x):
    if not layer.built:
        layer.build(x.shape)
    outputs, gradients = compute_gradients(layer, x, layer.trainable_weights)
    assert all(np.isfinite(value).all() for value in (outputs[0], *gradients))
