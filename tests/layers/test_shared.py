"""The checks that every public layer passes. A registered routing is enrolled automatically."""

import doctest
import functools
import importlib
import pkgutil

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import layers
from capsnet.backend.kernels import FORCE_ACCELERATOR_VARIABLE
from tests.support.gradients import ON_JAX, compute_gradients, compute_relative_error, create_normal


def create_class_capsules(routing_class, **options):
    return layers.ClassCapsules(7, 5, routing_class(2, use_bias=True, **options), **options)


def create_routed_convolution(**options):
    routing = layers.DynamicRouting(2, use_bias=True, dtype="float32")
    return layers.ConvolutionalCapsules(3, 4, routing=routing, **options)


def create_matrix_layer(layer_class, dtype=None, **options):
    return layer_class(3, routing=layers.EMRouting(2, dtype=dtype), dtype=dtype, **options)


bind = functools.partial
#: By name: a constructor that takes `dtype`, and the shape of one example.
LAYERS = {
    "convolution": (bind(layers.Convolution, 6, 3, activation="relu"), (11, 9, 3)),
    "wide convolution": (bind(layers.Convolution, 32, 9, 2), (19, 17, 32)),
    "padded convolution": (bind(layers.Convolution, 4, (3, 2), 2, ((1, 0), (2, 1))), (7, 6, 5)),
    "quantized convolution": (
        bind(layers.Convolution, 4, 3, kernel_quantizer=layers.Quantizer(3), dilation_rate=2),
        (7, 7, 2),
    ),
    "primary": (bind(layers.PrimaryCapsules, 3, 4, 3, 2, "layer_norm"), (9, 7, 5)),
    "global": (bind(layers.GlobalCapsules, 3), (4, 5, 6)),
    "convolutional capsules": (bind(layers.ConvolutionalCapsules, 3, 4, strides=2), (5, 4, 2, 3)),
    "routed convolutional capsules": (create_routed_convolution, (5, 4, 2, 3)),
    "normalization": (layers.BatchNormalization, (4, 5, 3)),
    "as matrix": (layers.AsMatrixCapsules, (2, 3, 34)),
    "matrix": (bind(create_matrix_layer, layers.MatrixCapsules, kernel_size=(1, 2)), (2, 3, 2, 17)),
    "matrix class": (bind(create_matrix_layer, layers.MatrixClassCapsules), (2, 3, 2, 17)),
    "length": (layers.Length, (5, 3)),
    "activation quantizer": (bind(layers.QuantizeActivations, layers.Quantizer(12)), (5, 3)),
    "preprocessing": (bind(layers.Preprocessing, True, True, 0.1, (-2, 3)), (4, 5, 3)),
    "resize": (bind(layers.ResizeAndNormalize, (6, 3), [0, 1, 2], [1, 2, 3]), (4, 5, 1)),
} | {
    f"{name} routing": (bind(create_class_capsules, routing_class), (13, 3))
    for name, routing_class in layers.ROUTINGS.items()
}
#: JAX compiles slowly, so it runs only those that no other test runs on it.
ON_BOTH = ("quantized convolution", "global", "routed convolutional capsules", "resize")


def build_model(name, **options):
    """Return a model of the layer's first output, and a batch of inputs."""
    create_layer, shape = LAYERS[name]
    keras.utils.set_random_seed(0)
    inputs, x = keras.Input(shape), create_normal(12, *shape)
    if shape[-1] == 17:
        x[..., 16] = np.abs(x[..., 16]).clip(0, 1)
    return keras.Model(inputs, keras.tree.flatten(create_layer(**options)(inputs))[0]), x


def test_every_public_layer_is_enrolled_and_has_an_example():
    public = [getattr(layers, name) for name in layers.__all__]
    classes = {each for each in public if isinstance(each, type) and issubclass(each, keras.Layer)}
    classes -= {layers.KernelLayer}
    enrolled = {type(create_layer()) for create_layer, _ in LAYERS.values()}
    assert classes == {*enrolled, *layers.ROUTINGS.values(), layers.Routing}
    assert all(">>>" in each.__doc__ for each in classes)


@pytest.mark.slow
def test_the_docstring_examples_run():
    modules = pkgutil.walk_packages(layers.__path__, "capsnet.layers.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 20
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_its_declared_shape_and_gradients_and_reloads(name):
    model, x = build_model(name)
    upstream = create_normal(12, *model.output_shape[1:], seed=1)
    (y,), gradients = compute_gradients(model, x, model.trainable_weights, upstream)
    assert y.shape == upstream.shape
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients)
    model.save("model.keras")
    assert_allclose(keras.saving.load_model("model.keras")(x), y, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_in_mixed_precision(name):
    model, x = build_model(name)
    for dtype in ("bfloat16", "float16"):
        mixed, _ = build_model(name, dtype=f"mixed_{dtype}")
        mixed.set_weights(model.get_weights())
        y = mixed(x)
        assert keras.backend.standardize_dtype(y.dtype) == dtype
        assert compute_relative_error(y, np.asarray(model(x))) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.both_backends] * (name in ON_BOTH)) for name in LAYERS],
)
def test_a_layer_compiles_with_xla_on_the_accelerator_path(name, monkeypatch):
    model, x = build_model(name)
    upstream = create_normal(12, *model.output_shape[1:], seed=1)
    arguments = (bind(model, training=True), x, model.trainable_weights, upstream)
    # JAX's CPU path differs only in routing, which test_algorithms.py compares with NumPy.
    expected = None if ON_JAX else compute_gradients(*arguments)
    monkeypatch.setenv(FORCE_ACCELERATOR_VARIABLE, "1")
    (y,), gradients = compute_gradients(*arguments, use_xla=True)
    assert y.shape == upstream.shape
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients)
    if expected:
        for actual, reference in zip([y, *gradients], keras.tree.flatten(expected), strict=True):
            assert compute_relative_error(actual, reference) < 5e-3


@pytest.mark.slow
def test_the_layers_train_with_fit():
    model = keras.Sequential(
        [
            keras.Input((9, 9, 1)),
            layers.Convolution(8, 3, activation="relu"),
            layers.PrimaryCapsules(2, 4, 3),
            keras.layers.Reshape((3, 3, 2, 4)),
            layers.ConvolutionalCapsules(3, 4, routing=layers.UniformRouting()),
            keras.layers.Reshape((-1, 4)),
            layers.ClassCapsules(3, 4, layers.DynamicRouting(2)),
            layers.Length(),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "mse")
    x, y = create_normal(12, 9, 9, 1), np.eye(3)[np.arange(12) % 3]
    losses = model.fit(x, y, batch_size=12, epochs=30, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
