"""The LiteRT (TensorFlow Lite) format, in float32 or int8."""

import dataclasses
import functools
import os
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.backend.startup import import_tensorflow, suppress_stderr
from capsnet.exporters.formats.base import ExportFormat, ExportInput, Scorer
from capsnet.exporters.graph.branching import BranchingTarget, FunctionLayer, has_exact_matmul
from capsnet.exporters.graph.convolution import ExportedConvolution, to_positions_first
from capsnet.exporters.graph.standard import INPUT_NAME, build_standard_model
from capsnet.layers import toom_cook
from capsnet.models import CapsuleModel


class _LiteRTTarget(BranchingTarget):
    """Traces one branch of the whole model, so that the converter copies no constant.

    A branch per layer would be slower, as LiteRT's IF op copies its inputs at each call.

    Args:
        use_toom_cook: Whether the model has a Toom-Cook branch.
        is_direct_branch: Whether to trace the other branch.

    Attributes:
        max_direct_batch_size: The largest batch size at which some layer is faster without
            Toom-Cook; 0 if no layer uses it.
    """

    def __init__(self, use_toom_cook: bool, is_direct_branch: bool = False) -> None:
        super().__init__(use_toom_cook)
        self.is_direct_branch = is_direct_branch
        self.max_direct_batch_size = 0

    def multiply_transposed(self, x_GME: Tensor, constant_GNE: Tensor) -> Tensor:
        multiply = functools.partial(import_tensorflow().matmul, transpose_b=True)
        output_shape = (*x_GME.shape[:2], constant_GNE.shape[1])
        return FunctionLayer(multiply, output_shape)([x_GME, constant_GNE])

    def trace_convolution(self, layer: layers.Convolution, x_BHWC: Tensor) -> Tensor:
        convolution = ExportedConvolution(layer, x_BHWC.shape)
        if not (self.use_toom_cook and convolution.plans):
            return layer.convolve(x_BHWC)
        x_HWBC = to_positions_first(x_BHWC)
        kernel = convolution.embed_kernel(self.embed_constant, x_HWBC)
        # Both branches read this layout, which XNNPACK packs once when it loads the model.
        kernel_HWFC = ops.transpose(kernel, (0, 1, 3, 2))
        if self.is_direct_branch:
            return convolution.convolve_by_offset(x_HWBC, kernel_HWFC, self.multiply_transposed)
        self.max_direct_batch_size = max(
            self.max_direct_batch_size, convolution.max_direct_batch_size
        )
        convolution.plans = tuple(
            dataclasses.replace(plan, batch_matmul=True) for plan in convolution.plans
        )
        kernel_PFC = toom_cook.transform_kernel(kernel_HWFC, *convolution.plans)
        return convolution.convolve_toom_cook(x_HWBC, ops.transpose(kernel_PFC, (0, 2, 1)))


def _build_model(model: CapsuleModel, use_toom_cook: bool) -> keras.Model:
    target = _LiteRTTarget(use_toom_cook)
    fast_model = build_standard_model(model, target)
    if not target.max_direct_batch_size:
        return fast_model
    direct_model = build_standard_model(model, _LiteRTTarget(use_toom_cook, is_direct_branch=True))

    def emit_branches(images: Tensor) -> Tensor:
        is_large_batch = ops.shape(images)[0] > target.max_direct_batch_size
        return ops.cond(
            ops.logical_and(is_large_batch, has_exact_matmul(images)),
            lambda: fast_model(images),
            lambda: direct_model(images),
        )

    layer = FunctionLayer(emit_branches, fast_model.output_shape)
    layer.branches = [fast_model, direct_model]  # so that their weights are tracked
    inputs = keras.Input(fast_model.input_shape[1:], name=INPUT_NAME)
    return keras.Model(inputs, layer([inputs]), name=model.name)


def _write_litert(path: Path, source: ExportInput) -> None:
    tf = import_tensorflow()
    is_int8 = source.calibration_images is not None
    model = _build_model(source.model, use_toom_cook=not (is_int8 or source.native_ops))
    with tempfile.TemporaryDirectory() as directory, suppress_stderr():
        model.export(directory, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(directory, ["serving_default"])
        if source.calibration_images is None:
            path.write_bytes(converter.convert())
        else:
            from capsnet.exporters.litert_int8 import convert_to_int8

            path.write_bytes(convert_to_int8(converter, source.calibration_images))


def _load_litert(path: Path) -> Scorer:
    from ai_edge_litert.interpreter import Interpreter

    with suppress_stderr():
        interpreter = Interpreter(
            model_content=path.read_bytes(), num_threads=os.process_cpu_count()
        )
        interpreter.allocate_tensors()
    run_signature = interpreter.get_signature_runner()

    def compute_scores(images: np.ndarray) -> np.ndarray:
        (scores,) = run_signature(**{INPUT_NAME: images.astype("float32")}).values()
        return scores

    return compute_scores


FORMAT = ExportFormat(
    ".tflite",
    _write_litert,
    _load_litert,
    requires_tensorflow=True,
    required_modules=("ai_edge_litert",),
    supports_int8=True,
)
