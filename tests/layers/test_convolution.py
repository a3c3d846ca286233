import keras
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from capsnet import layers
from capsnet.backend.kernels import FORCE_ACCELERATOR_VARIABLE, is_tensorflow_cpu
from capsnet.layers import convolution_methods
from tests.support import reference
from tests.support.gradients import compute_gradients, compute_relative_error, create_normal


def create_pairs(min_value, max_value):
    return st.tuples(*[st.integers(min_value, max_value)] * 2)


def assert_matches_numpy(layer, x, apply_reference):
    layer.build(x.shape)
    upstream = create_normal(*layer.compute_output_shape(x.shape), seed=1)
    (y,), (input_gradient, kernel_gradient) = compute_gradients(layer, x, [layer.kernel], upstream)
    kernel = layer.kernel.numpy().astype(float)
    assert compute_relative_error(y, apply_reference(x, kernel)) < 1e-4

    # It is linear, so a gradient's dot product with a perturbation is that perturbation's effect.
    dx, dk = create_normal(*x.shape, seed=2), create_normal(*kernel.shape, seed=3)
    for gradient, perturbation, effect in (
        (input_gradient, dx, apply_reference(dx, kernel)),
        (kernel_gradient, dk, apply_reference(x, dk)),
    ):
        tolerance = 1e-4 * np.linalg.norm(upstream) * np.linalg.norm(effect)
        assert abs(np.vdot(gradient, perturbation) - np.vdot(upstream, effect)) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "toom_cook",
        pytest.param("padded_matmul", marks=pytest.mark.both_backends),
        "library",
        "few_channels",
        "few_images",
    ],
)
@given(
    size=create_pairs(1, 9),
    strides=create_pairs(1, 3),
    padding=st.sampled_from(["same", "valid"]) | st.tuples(*[create_pairs(0, 3)] * 2),
    extra_size=create_pairs(0, 25),
    batch_size=st.integers(1, 3),
)
@example(size=(3, 3), strides=(1, 1), padding="same", extra_size=(11, 11), batch_size=2)
@example(size=(1, 7), strides=(1, 2), padding="same", extra_size=(0, 43), batch_size=2)
def test_every_method_and_its_gradients_match_numpy(
    method, size, strides, padding, extra_size, batch_size
):
    assert_matches_numpy(
        layers.Convolution(2, size, strides, padding, method=method),
        create_normal(batch_size, *np.add(size, extra_size), 3),
        lambda x, kernel: reference.apply_convolution(x, kernel, strides, padding),
    )


@pytest.mark.parametrize("method", ["auto", "few_channels", "few_images", "padded_matmul"])
@settings(max_examples=4)
@given(dilation=create_pairs(1, 3), padding=st.sampled_from(["same", "valid", 1]))
def test_dilation_matches_numpy(method, dilation, padding):
    assert_matches_numpy(
        layers.Convolution(2, (3, 2), 1, padding, method=method, dilation_rate=dilation),
        create_normal(2, 9, 8, 3),
        lambda x, kernel: reference.apply_convolution(x, kernel, 1, padding, dilation),
    )


def test_groups_match_numpy():
    def apply_by_group(x, kernel):
        pairs = zip(np.split(x, 2, -1), np.split(kernel, 2, -1), strict=True)
        return np.concatenate([reference.apply_convolution(*pair, 2, "same") for pair in pairs], -1)

    layer = layers.Convolution(6, 3, 2, "same", groups=2)
    assert_matches_numpy(layer, create_normal(2, 7, 6, 4), apply_by_group)


def test_the_config_of_a_conv2d_gives_the_same_layer():
    native = keras.layers.Conv2D(
        4,
        (3, 1),
        padding="same",
        dilation_rate=(2, 1),
        groups=2,
        activation="tanh",
        kernel_regularizer="l2",
        bias_regularizer="l1",
        activity_regularizer="l2",
        kernel_constraint="non_neg",
        bias_constraint="max_norm",
        bias_initializer="ones",
    )
    layer = layers.Convolution.from_config(native.get_config())
    layer = layers.Convolution.from_config(layer.get_config())
    x = create_normal(2, 6, 5, 4)
    expected = native(x)
    layer.build(x.shape)
    layer.set_weights(native.get_weights())
    assert_allclose(layer(x), expected, atol=1e-5)
    assert len(layer.losses) == 3
    assert_allclose(sum(layer.losses), sum(native.losses), rtol=1e-5)
    assert isinstance(layer.kernel.constraint, keras.constraints.NonNeg)
    assert isinstance(layer.bias.constraint, keras.constraints.MaxNorm)


def test_a_symbolic_call_gives_the_same_result_from_built_in_layers():
    layer = layers.Convolution(4, (3, 5), 2, (1, 2), "relu", bias_initializer="ones", gain=0.5)
    x, inputs = create_normal(2, 8, 6, 3), keras.Input((8, 6, 3))
    expected = layer(x)
    traced = keras.Model(inputs, layer.call(inputs))
    assert "capsnet>" not in traced.to_json()
    assert_allclose(traced(x), expected, atol=1e-5)


@pytest.mark.skipif(not is_tensorflow_cpu(), reason="GPUs and JAX use the native op")
@pytest.mark.parametrize(
    ("arguments", "input_shape", "expected"),
    [
        ((256, 9), (128, 27, 27, 1), "few_channels"),
        ((256, 9, 2), (128, 19, 19, 256), "toom_cook"),
        ((256, (1, 9), (1, 2)), (128, 1, 141, 256), "toom_cook"),
        ((128, 3, 1, 1), (128, 7, 7, 128), "toom_cook"),
        ((256, (1, 9)), (128, 1, 5000, 256), "library"),
        ((64, 3), (128, 19, 19, 8), "library"),
        ((256, 9, 2), (1, 19, 19, 256), "few_images"),
        ((64, 3, 2), (1, 19, 19, 3), "few_images"),
        ((256, 3, 1, "same"), (1024, 2, 2, 8), "few_images"),
        ((256, 3, 1, "same"), (None, 2, 2, 8), "padded_matmul"),
    ],
)
def test_the_cost_model_selects_the_expected_method(arguments, input_shape, expected):
    assert layers.Convolution(*arguments).select_method(input_shape) == expected


@pytest.mark.skipif(not is_tensorflow_cpu(), reason="GPUs and JAX use the native op")
def test_a_frozen_layer_uses_toom_cook_only_for_a_clear_gain():
    layer, input_shape = layers.Convolution(256, 3, 2, "same"), (64, 32, 32, 128)
    layer.build(input_shape)
    assert layer.select_method(input_shape) == "toom_cook"
    layer.freeze()
    assert layer.select_method(input_shape) == "library"


def test_an_accelerator_never_uses_toom_cook(monkeypatch):
    monkeypatch.setenv(FORCE_ACCELERATOR_VARIABLE, "1")
    monkeypatch.setattr(convolution_methods, "ACCELERATOR_FEW_CHANNELS_METHOD", "padded_matmul")
    layer = layers.Convolution(256, 9, 2)
    assert layer.select_method((128, 19, 19, 256)) == "library"
    assert layer.select_method((128, 28, 28, 1)) == "padded_matmul"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_toom_cook_transforms_stay_in_float32(dtype):
    layer = layers.Convolution(32, 9, 2, method="toom_cook", dtype=f"mixed_{dtype}")
    x = create_normal(2, 19, 19, 32)
    y = layer(x)
    assert compute_relative_error(y, reference.apply_convolution(x, layer.kernel.numpy(), 2)) < 5e-3


def test_freezing_changes_no_output_at_any_input_size():
    layer = layers.Convolution(32, 9, 2, kernel_quantizer=layers.Quantizer(4))
    inputs = [create_normal(12, 19, 19, 32), create_normal(12, 24, 21, 32)]
    expected = [layer(x) for x in inputs]
    layer.freeze()
    for x, y in zip(inputs, expected, strict=True):
        assert_allclose(layer(x), y, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel_size": 9}, "9x9 kernel does not fit a 8x20"),
        ({"kernel_size": (3, 3, 3)}, "kernel_size must be one or two integers"),
        ({"strides": 0}, "strides must be"),
        ({"padding": "causal"}, "padding must be"),
        ({"padding": -1}, "padding must be"),
        ({"data_format": "channels_first"}, "data_format must be"),
        ({"groups": 3}, "multiple of groups"),
        ({"groups": 2}, "must divide the 3 input channels"),
        ({"groups": 2, "method": "few_images"}, "does not support groups"),
        ({"dilation_rate": 2, "method": "toom_cook"}, "does not support dilation_rate"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        layers.Convolution(4, **{"kernel_size": 3} | options).build((1, 8, 20, 3))
