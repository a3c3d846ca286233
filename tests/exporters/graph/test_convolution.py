"""The exports' Toom-Cook convolutions: by batch size, by format, and under emulated TF32."""

import dataclasses

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from capsnet import layers
from capsnet.data.info import DatasetInfo
from capsnet.exporters.destination import list_files
from capsnet.exporters.graph import branching
from capsnet.exporters.graph.branching import BranchingTarget
from capsnet.exporters.graph.portable import PortableTarget, create_stable_transforms
from capsnet.exporters.graph.target import ExportTarget
from tests.exporters.helpers import compute_scores, create_inputs, create_source, export_and_load


def round_to_tf32(x):
    """Round float32 values to the nearest with a 10-bit mantissa."""
    bits = np.array(x, "float32").view("uint32")
    return ((bits + 0x1000) & 0xFFFFE000).view("float32")


@pytest.fixture
def enable_tf32(monkeypatch):
    """Return a function that makes eager matmuls and convolutions round their operands."""

    def round_operands(function):
        return lambda x, y, *args, **kwargs: function(
            round_to_tf32(x), round_to_tf32(y), *args, **kwargs
        )

    def enable():
        monkeypatch.setattr(keras.ops, "matmul", round_operands(keras.ops.matmul))
        monkeypatch.setattr(keras.ops, "conv", round_operands(keras.ops.conv))
        for operation in (keras.src.ops.numpy.Matmul, keras.src.ops.nn.Conv):
            monkeypatch.setattr(
                operation,
                "call",
                lambda self, x, y, call=operation.call: call(
                    self, round_to_tf32(x), round_to_tf32(y)
                ),
            )

    return enable


def trace_convolution(target, layer, input_shape):
    inputs = keras.Input(input_shape)
    return keras.Model(inputs, target.trace_convolution(layer, inputs))


def create_layer_and_reference(input_shape, batch_size, *args, **kwargs):
    layer = layers.Convolution(
        6, *args, method="toom_cook", kernel_initializer="zeros", bias_initializer="ones", **kwargs
    )
    layer.build((None, *input_shape))
    generator = np.random.default_rng(0)
    layer.kernel.assign(generator.normal(0, 0.05, layer.kernel.shape))
    x = generator.random((batch_size, *input_shape), "float32")
    return layer, x, compute_scores(trace_convolution(ExportTarget(), layer, input_shape), x)


@given(tile_size=st.integers(1, 8), kernel_size=st.integers(1, 5))
def test_stable_transforms_compute_a_correlation(tile_size, kernel_size):
    to_data, to_kernel, to_output = create_stable_transforms(tile_size, kernel_size)
    generator = np.random.default_rng(0)
    x, kernel = generator.random(tile_size + kernel_size - 1), generator.random(kernel_size)
    assert_allclose(to_output @ ((to_data @ x) * (to_kernel @ kernel)), np.correlate(x, kernel))


@pytest.mark.both_backends
def test_the_portable_graph_scores_each_example_once_at_any_batch_size():
    shape = (21, 10, 5)  # 2 tiles, so Toom-Cook starts at a batch of 7
    layer, x, expected = create_layer_and_reference(shape, 13, 3, 2, "same", "relu", gain=0.5)
    traced = trace_convolution(PortableTarget(), layer, shape)
    for batch_size in (1, 6, 7, 13):
        assert_allclose(traced.predict_on_batch(x[:batch_size]), expected[:batch_size], atol=1e-4)


def test_tf32_harms_neither_export_but_would_harm_unguarded_toom_cook(enable_tf32, monkeypatch):
    shape = (19, 19, 16)  # the geometry of the paper's primary capsules
    layer, x, expected = create_layer_and_reference(shape, 16, 9, 2)
    portable = trace_convolution(PortableTarget(), layer, shape)
    guarded = trace_convolution(BranchingTarget(use_toom_cook=True), layer, shape)
    assert branching.has_exact_matmul(x)
    enable_tf32()

    def compute_error(actual):
        return np.std(np.asarray(actual) - expected)

    native_error = compute_error(keras.ops.conv(x, layer.kernel.numpy(), 2) + 1)
    assert not branching.has_exact_matmul(x)
    assert compute_error(guarded(x)) == pytest.approx(native_error, rel=0.01)
    assert compute_error(portable(x)) < 12 * native_error
    monkeypatch.setattr(branching, "has_exact_matmul", lambda x: True)
    assert compute_error(guarded(x)) > 30 * native_error


@pytest.fixture(scope="module")
def wide_source():
    """A model that is wide enough for Toom-Cook, and for routing in two groups of parents."""
    info = DatasetInfo((28, 28, 1), tuple("abcde"))
    return create_source(info, filters=64, primary_types=12, class_dim=4)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["saved_model", "keras", "litert", "onnx"])
def test_both_algorithms_agree_and_share_one_copy_of_the_weights(wide_source, format):
    images = create_inputs(wide_source.metadata.dataset_info, 13)
    expected = np.asarray(wide_source.model(images))
    path, scorer = export_and_load(format, wide_source)
    for batch_size in (1, 13):
        assert_allclose(scorer(images[:batch_size]), expected[:batch_size], atol=1e-5)
    byte_count = sum((path / name).stat().st_size for name in list_files(path))
    assert byte_count < 1.25 * 4 * wide_source.model.encoder.count_params()


@pytest.mark.slow
@pytest.mark.parametrize("native_ops", [False, True])
def test_only_native_ops_removes_the_branch(wide_source, native_ops):
    import onnx

    path, _ = export_and_load("onnx", dataclasses.replace(wide_source, native_ops=native_ops))
    proto = onnx.load(path)
    onnx.checker.check_model(proto)
    assert ("If" in {node.op_type for node in proto.graph.node}) != native_ops
