"""The parts of a traced graph that differ among export formats."""

import keras
import numpy as np
from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.layers.common import apply_with_weights


class ExportTarget:
    """Traces with built-in Keras layers only, and every convolution as a native `Conv2D`."""

    def embed_constant(self, value: np.ndarray, anchor: Tensor) -> Tensor:
        """Return the float32 array `value` as a symbolic tensor that is stored as a weight.

        A plain NumPy operand would be serialized as JSON text, once per use.

        Args:
            value: The constant.
            anchor: Any symbolic tensor. Every node of a Keras graph must depend on the input.
        """
        index = ops.reshape(ops.sum(ops.zeros_like(slice_first_element(anchor), "int32")), (1,))
        table = keras.layers.Embedding(1, value.size, "zeros")
        return ops.reshape(apply_with_weights(table, index, value.reshape(1, -1)), value.shape)

    def multiply_transposed(self, x_GME: Tensor, constant_GNE: Tensor) -> Tensor:
        """Return [G, M, N], without storing a transposed copy of the embedded `constant_GNE`."""
        return ops.matmul(x_GME, ops.transpose(constant_GNE, (0, 2, 1)))

    def trace_convolution(self, layer: layers.Convolution, x_BHWC: Tensor) -> Tensor:
        """Trace the equivalent of `layer.convolve` on the symbolic tensor `x_BHWC`."""
        return layer.convolve(x_BHWC)


def slice_first_element(x: Tensor) -> Tensor:
    """Return the first element of `x`, with all axes kept. It is empty if `x` is."""
    return x[(slice(0, 1),) * len(x.shape)]
