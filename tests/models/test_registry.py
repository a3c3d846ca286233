"""The checks that every model passes. A registered model is enrolled automatically."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import UserError, layers, models
from tests.conftest import ROOT
from tests.models.common import build_model, count_parameters, create_info, trace_model
from tests.support import writers
from tests.support.gradients import compute_gradients

SMALL = {"preset": "debug", "filters": 4, "primary_types": 2, "hidden_types": 2, "iter_routing": 1}
SIGNAL = {"is_signal": True, "value_range": (-5.0, 300.0)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "info"),
    [
        *(
            pytest.param(name, info, id=f"{name}-{kind}")
            for name in models.MODELS
            for kind, info in (
                ("image", create_info((11, 14, 3), 42)),
                ("signal", create_info((1, 201, 2), 42, **SIGNAL)),
            )
        ),
        pytest.param("capsnet", create_info((67, 53, 2), 42), id="capsnet-large"),
    ],
)
def test_a_model_has_a_gradient_for_every_weight_and_reloads(name, info):
    model = build_model(info, model=name, bits=4 if info.is_signal else None, **SMALL)
    pixels = writers.create_noise(3, *info.image_shape)

    def compute_loss(pixels):
        activations = model.encode(pixels, training=True)
        parts = model.decode_parts(activations, np.array([[0], [5], [41]]), training=True)
        return keras.ops.sum(activations["scores"] ** 2) + keras.ops.mean(parts), parts

    (_, parts), gradients = compute_gradients(compute_loss, pixels, model.trainable_weights)
    assert parts.shape == (3, 1, *info.image_shape)
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients)
    assert len(model.get_named_weights()) == len(model.weights)

    model.save("model.keras")
    reloaded = keras.saving.load_model("model.keras")
    assert reloaded.dataset_info == info and reloaded.class_independent == model.class_independent
    scores = model(pixels)
    assert scores.shape == (3, 42)
    assert_allclose(reloaded(pixels), scores, atol=1e-6)


@pytest.mark.parametrize("name", models.MODELS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 5, 1), (11, 11, 200), (227, 190, 3)])
def test_a_model_is_sized_for_any_image(name, shape):
    model = trace_model(create_info(shape, 16), model=name)
    assert model.decoder.output_shape == (None, *shape)
    assert count_parameters(model) < 2e7


@pytest.mark.parametrize("name", models.MODELS)
@pytest.mark.parametrize("length", [24, 5000])
def test_a_model_is_one_dimensional_and_bounded_for_a_signal(name, length):
    model = trace_model(create_info((1, length, 12), 5, **SIGNAL), model=name)
    windows = [layer.window for layer in model.get_kernel_layers() if hasattr(layer, "window")]
    assert all(window.size[0] == 1 for window in windows) and windows[0].size[1] >= 3
    assert model.decoder.output_shape == (None, 1, length, 12)
    assert count_parameters(model) < 1e7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "compakt"}, "Did you mean 'compact'"),
        ({"routing": "dinamic"}, "Did you mean 'dynamic'"),
        ({"layer_bits": "conv9=4"}, "layer in --layer_bits: 'conv9'"),
        ({"model": "matrix", "routing": "dynamic"}, "route by em or vb, not dynamic"),
        ({"routing": "self"}, "cannot predict several labels"),
        ({"zca": True}, "--zca takes images of up to 8,192 values"),
    ],
)
def test_settings_that_describe_no_model_are_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        build_model(create_info((64, 64, 3), is_multilabel=True), preset="debug", **settings)


@pytest.mark.parametrize("name", ["capsnet", "compact"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"routing": "dynamic"}, "squash"),
        ({"routing": "inverted"}, "layer_norm"),
        ({"routing": "inverted", "primary_norm": "squash"}, "squash"),
    ],
)
def test_inverted_routing_gets_layer_normalized_children(name, settings, expected):
    layer = trace_model(model=name, **settings).encoder.get_layer("primary_capsules")
    assert isinstance(layer, layers.KernelLayer) and layer.normalization == expected


# The default model is large enough for TensorFlow to reorder sums. See `enforce_ordered_sums`.
_REPEAT_GRADIENTS = """
import capsnet, numpy as np, tensorflow as tf
from tests.models.common import build_model

model = build_model(filters=128)
pixels = np.random.default_rng(0).integers(0, 256, (128, 28, 28, 1), "uint8")

@tf.function(autograph=False)
def compute_gradients(pixels):
    with tf.GradientTape() as tape:
        loss = tf.nn.l2_loss(model(pixels, training=True))
    return tape.gradient(loss, model.encoder.trainable_weights)

results = {b"".join(map(bytes, map(np.array, compute_gradients(pixels)))) for _ in range(8)}
assert len(results) == 1, f"{len(results)} different gradients"
"""


@pytest.mark.slow
def test_gradients_are_bitwise_reproducible_with_thread_pools():
    threads = {"TF_NUM_INTRAOP_THREADS": "4", "TF_NUM_INTEROP_THREADS": "4"}
    command = [sys.executable, "-c", _REPEAT_GRADIENTS]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | threads, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
