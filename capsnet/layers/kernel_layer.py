"""The base class of convolution and capsule layers: one kernel, which may be quantized."""

from typing import Any

import keras
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import Shape, deserialize_if_config, serialize_non_default
from capsnet.layers.quantizers import Quantizer


class KernelLayer(keras.layers.Layer):
    """A layer with a `kernel` that `--bits` quantizes and the packed format stores as codes.

    A subclass sets `input_axes`, calls `add_kernel` in `build`, and computes with
    `get_effective_kernel()`.

    Args:
        kernel_quantizer: Quantizes the kernel in every forward pass. None keeps it in float.
        kernel_regularizer: A Keras regularizer of the kernel.
        kernel_constraint: A Keras constraint on the kernel.
        **kwargs: The arguments of `keras.Layer`.
    """

    #: The kernel's axes that are summed over for one output channel.
    input_axes: tuple[int, ...]
    kernel: keras.Variable

    def __init__(
        self,
        kernel_quantizer: Quantizer | None = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_quantizer = deserialize_if_config(kernel_quantizer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)

    def add_kernel(self, shape: Shape, initializer: Any) -> None:
        """Create `self.kernel`."""
        # In mixed precision, the quantizer must see the float32 weights, not a cast copy.
        self.kernel = self.add_weight(
            shape,
            initializer,
            autocast=False,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            name="kernel",
        )

    def get_effective_kernel(self, dtype: str | None = None) -> Tensor:
        """Return the kernel after quantization, in `dtype` or else the compute dtype."""
        kernel = ops.convert_to_tensor(self.kernel)
        if self.kernel_quantizer:
            kernel = self.kernel_quantizer(kernel, self.input_axes)
        return ops.cast(kernel, dtype or self.compute_dtype)

    def quantize_kernel(self) -> None:
        """Replace the kernel by its quantized values, and remove the quantizer."""
        self.kernel.assign(self.get_effective_kernel(self.kernel.dtype))
        self.kernel_quantizer = None

    def freeze(self) -> None:
        """Precompute what depends only on the weights, which must not change afterwards."""
        self.quantize_kernel()

    def estimate_workspace_size(self, input_shape: Shape) -> int:
        """Return the number of values that a training step holds besides inputs and outputs."""
        return 0

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "kernel_quantizer": keras.saving.serialize_keras_object(self.kernel_quantizer),
            **serialize_non_default(self, kernel_regularizer=None, kernel_constraint=None),
        }
