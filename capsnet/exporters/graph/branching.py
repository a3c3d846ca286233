"""Fast convolutions for the formats that are converted from a TensorFlow graph.

The graph branches at run time. It takes the Toom-Cook algorithm for a large batch on a device
whose float32 matmuls are exact, and the native convolution otherwise. The kernel's transform is
part of the graph, because it is several times larger than the kernel.
"""

import functools
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.exporters.graph.convolution import ExportedConvolution, to_positions_first
from capsnet.exporters.graph.target import ExportTarget, slice_first_element
from capsnet.layers import toom_cook
from capsnet.layers.common import Shape

# Large enough for a GPU library to select its tensor-core kernels.
_PROBE_SHAPE = (256, 64)
# 1 plus up to twice this rounds to 1 in TF32, float16 and bfloat16, but not in float32.
_PROBE_OFFSET = 2.0**-14


def has_exact_matmul(x: Tensor) -> Tensor:
    """Return a boolean scalar: whether the device multiplies matrices in true float32.

    The operand depends on the values of `x`, so that no optimizer can fold the test on the host.
    """
    row_count, column_count = _PROBE_SHAPE
    seed = ops.sum(slice_first_element(x))
    rows, columns = (np.linspace(0, 1, count, dtype="float32") for count in _PROBE_SHAPE)
    noise = ops.sigmoid(seed + rows.reshape(row_count, 1) + columns)
    operand = 1 + ops.maximum(2 * _PROBE_OFFSET * noise, _PROBE_OFFSET)
    return ops.min(ops.matmul(operand, np.eye(column_count, dtype="float32"))) > 1


class ConstantLayer(keras.Layer):
    """Outputs its weight `value`, whatever its input."""

    def __init__(self, value: np.ndarray) -> None:
        super().__init__()
        self.value = self.add_weight(value.shape, "zeros", trainable=False, name="value")
        self.value.assign(value)

    def call(self, anchor: Tensor) -> Tensor:
        return ops.convert_to_tensor(self.value)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.value.shape


class FunctionLayer(keras.Layer):
    """Applies `function` to a list of backend tensors. Its output has the shape `output_shape`."""

    def __init__(
        self, function: Callable[..., Tensor], output_shape: Shape, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._function = function
        self._static_shape = output_shape

    def call(self, inputs: list[Tensor]) -> Tensor:
        y = self._function(*inputs)
        y.set_shape(self._static_shape)
        return y

    def compute_output_shape(self, input_shapes: list[Shape]) -> Shape:
        return self._static_shape


class BranchingTarget(ExportTarget):
    """Traces into layers that are never serialized, as only their TensorFlow graph is kept.

    Args:
        use_toom_cook: If false, every convolution is native and the graph has no control flow.

    Attributes:
        constants: The weights that `embed_constant` has created.
    """

    def __init__(self, use_toom_cook: bool) -> None:
        self.constants: list[keras.Variable] = []
        self.use_toom_cook = use_toom_cook

    def embed_constant(self, value: np.ndarray, anchor: Tensor) -> Tensor:
        layer = ConstantLayer(value)
        self.constants.append(layer.value)
        return layer(anchor)

    def trace_convolution(self, layer: layers.Convolution, x_BHWC: Tensor) -> Tensor:
        convolution = ExportedConvolution(layer, x_BHWC.shape)
        if not (self.use_toom_cook and convolution.plans):
            return self.convolve_without_branch(convolution, x_BHWC)
        x_HWBC = to_positions_first(x_BHWC)
        kernel = convolution.embed_kernel(self.embed_constant, x_HWBC)
        output_shape = (None, *convolution.output_size, layer.filters)
        branch = functools.partial(self._emit_branches, convolution)
        return FunctionLayer(branch, output_shape, layer.name)([x_HWBC, kernel])

    def _emit_branches(
        self, convolution: ExportedConvolution, x_HWBC: Tensor, kernel: Tensor
    ) -> Tensor:
        is_large_batch = ops.shape(x_HWBC)[2] > convolution.max_direct_batch_size
        is_exact = has_exact_matmul(x_HWBC)
        return ops.cond(
            ops.logical_and(is_large_batch, is_exact),
            lambda: convolution.convolve_toom_cook(
                x_HWBC, toom_cook.transform_kernel(kernel, *convolution.plans)
            ),
            lambda: self.convolve_directly(convolution, x_HWBC, kernel, is_exact),
        )

    def convolve_without_branch(self, convolution: ExportedConvolution, x_BHWC: Tensor) -> Tensor:
        """Trace a convolution for which Toom-Cook is not used, on a symbolic tensor."""
        return convolution.layer.convolve(x_BHWC)

    def convolve_directly(
        self, convolution: ExportedConvolution, x_HWBC: Tensor, kernel: Tensor, is_exact: Tensor
    ) -> Tensor:
        """Emit the branch for a small batch, or for a device where `is_exact` is false."""
        return convolution.convolve_native(x_HWBC, kernel)
