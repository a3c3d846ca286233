"""A 2-D convolution that selects the fastest exact algorithm for its shapes and hardware."""

from collections.abc import Callable
from typing import Any, get_args

import keras
import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic
from capsnet.layers import convolution_methods, im2col, toom_cook
from capsnet.layers.common import Shape, apply_with_weights, serializable, serialize_non_default
from capsnet.layers.convolution_methods import Method
from capsnet.layers.kernel_layer import KernelLayer
from capsnet.layers.window import Pair, Window

#: Maps feature maps [B, H, W, C] to `activation(gain * convolution + bias)`, [B, H', W', F].
type Convolve = Callable[[Tensor], Tensor]

_IM2COL_FUNCTIONS = {
    "few_channels": im2col.convolve_few_channels,
    "few_images": im2col.convolve_few_images,
}


@serializable
class Convolution(KernelLayer):
    """A replacement for `keras.layers.Conv2D` that is faster on a CPU and takes a quantizer.

    The output is `activation(gain * convolution + bias)`. For a signal [batch, 1, length,
    channels], use a `kernel_size` of (1, size).

    Args:
        filters: The number of output channels.
        kernel_size: An integer, or (height, width).
        strides: An integer, or one per axis.
        padding: "valid", "same", or explicit zeros as for `keras.layers.ZeroPadding2D`.
        activation: A Keras activation or its name.
        kernel_initializer: The initializer of the kernel [height, width, channels, filters].
        bias_initializer: The initializer of the bias.
        use_bias: Whether to add a bias.
        gain: A constant factor of the convolution.
        method: The algorithm. "auto" selects the fastest; all agree up to rounding error.
        dilation_rate: An integer, or one per axis.
        groups: The number of groups of channels that are convolved separately.
        data_format: None or "channels_last".
        bias_regularizer: A Keras regularizer of the bias.
        bias_constraint: A Keras constraint on the bias.
        **kwargs: The arguments of `KernelLayer`, such as `kernel_quantizer`.

    Input shape:
        [batch, height, width, channels]

    Output shape:
        [batch, output height, output width, filters]

    Example:
        >>> Convolution(8, (3, 5), strides=2, padding="same")(keras.Input((28, 20, 3))).shape
        (None, 14, 10, 8)
    """

    input_axes = (0, 1, 2)

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair,
        strides: int | Pair = 1,
        padding: Any = "valid",
        activation: Any = None,
        kernel_initializer: Any = "he_normal",
        bias_initializer: Any = "zeros",
        use_bias: bool = True,
        gain: float = 1.0,
        method: Method = "auto",
        *,
        dilation_rate: int | Pair = 1,
        groups: int = 1,
        data_format: str | None = None,
        bias_regularizer: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.window = Window.from_arguments(kernel_size, strides, padding, dilation_rate)
        if data_format not in (None, "channels_last"):
            raise ValueError(f"data_format must be 'channels_last', not {data_format!r}.")
        if method not in get_args(Method):
            raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}.")
        if groups < 1 or filters < 1 or filters % groups:
            raise ValueError(f"filters ({filters}) must be a multiple of groups ({groups}).")
        if groups > 1 and method not in ("auto", "library"):
            raise ValueError(f"method={method!r} does not support groups={groups}.")
        if method == "toom_cook" and self.window.dilation != (1, 1):
            raise ValueError(f"method='toom_cook' does not support dilation_rate={dilation_rate}.")
        self.filters = filters
        self.kernel_size = kernel_size
        self.strides = strides
        self.padding = self.window.padding
        self.dilation_rate = dilation_rate
        self.groups = groups
        self.activation = keras.activations.get(activation)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        self.use_bias = use_bias
        self.gain = gain
        self.method = method
        self.input_spec = keras.InputSpec(ndim=4)
        self._is_frozen = False
        self._frozen_transform: Tensor = None
        self._folded_kernel: Tensor = None
        self._folded_bias: Tensor = None

    def build(self, input_shape: Shape) -> None:
        _, height, width, channels = input_shape
        self.window.validate_input_size((height, width))
        if channels % self.groups:
            raise ValueError(f"groups ({self.groups}) must divide the {channels} input channels.")
        shape = (*self.window.size, channels // self.groups, self.filters)
        self.add_kernel(shape, self.kernel_initializer)
        if self.use_bias:
            self.bias = self.add_weight(
                (self.filters,),
                self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
                name="bias",
            )
        self._image_shape = (height, width, channels)

    def fold_affine(self, scale: np.ndarray, offset: np.ndarray) -> None:
        """Output `convolution * scale + offset`, per filter, from now on. Call `freeze` next.

        The variables do not change, and a trace on symbolic tensors is not affected.
        """
        bias = self.bias.numpy() if self.use_bias else 0
        self._folded_kernel = self.get_effective_kernel("float32") * (self.gain * scale)
        self._folded_bias = ops.convert_to_tensor(bias * scale + offset, "float32")

    def _get_kernel(self, dtype: str) -> Tensor:
        if self._folded_kernel is None:
            return self.get_effective_kernel(dtype)
        return ops.cast(self._folded_kernel, dtype)

    def freeze(self) -> None:
        super().freeze()
        self._is_frozen = True
        input_shape = (None, *self._image_shape)
        if self.select_method(input_shape) == "toom_cook":
            plans = self.plan_toom_cook(input_shape)
            self._frozen_transform = toom_cook.transform_kernel(self._get_kernel("float32"), *plans)

    def call(self, x: Tensor) -> Tensor:
        return self.call_with(self.convolve, x)

    def call_with(self, convolve: Convolve, x: Tensor) -> Tensor:
        """Compute the layer's output for `x`, with `convolve` in place of `self.convolve`.

        A subclass overrides this, not `call`, so that an exporter can substitute the convolution.
        """
        return convolve(x)

    def convolve(self, x_BHWC: Tensor) -> Tensor:
        """Return `activation(gain * convolution + bias)`, [B, H', W', filters].

        On a symbolic tensor, this adds only built-in Keras layers to the graph.
        """
        if is_symbolic(x_BHWC):
            return self._trace_native_layer(x_BHWC)
        method, window = self.select_method(x_BHWC.shape), self.window
        is_native = method in ("library", "padded_matmul")
        dtype = convolution_methods.get_native_dtype(self.compute_dtype) if is_native else "float32"
        x_BHWC, kernel = ops.cast(x_BHWC, dtype), self._get_kernel(dtype)
        if method == "library":
            x_BHWC, padding = self._apply_explicit_padding(x_BHWC)
            y = ops.conv(x_BHWC, kernel, window.strides, padding, "channels_last", window.dilation)
            return self._apply_bias_activation(y)
        if method == "padded_matmul":
            y = im2col.convolve_padded_matmul(window.pad_input(x_BHWC), kernel, window)
            return self._apply_bias_activation(y)

        if method == "toom_cook":
            y = self._convolve_toom_cook(x_BHWC, kernel)
        else:
            y = _IM2COL_FUNCTIONS[method](window.pad_input(x_BHWC), kernel, window)
        output_size = window.get_output_size(x_BHWC.shape[1:3])
        y_HWBF = ops.reshape(self._apply_bias_activation(y), (*output_size, -1, self.filters))
        # Last, so that TensorFlow cancels it against the next convolution's first transpose.
        return ops.transpose(y_HWBF, (2, 0, 1, 3))

    def _convolve_toom_cook(self, x_BHWC: Tensor, kernel: Tensor) -> Tensor:
        plans, transformed = self.plan_toom_cook(x_BHWC.shape), self._frozen_transform
        if transformed is None or tuple(x_BHWC.shape[1:]) != self._image_shape:
            transformed = toom_cook.transform_kernel(kernel, *plans)
        return toom_cook.convolve(ops.transpose(x_BHWC, (1, 2, 0, 3)), transformed, *plans)

    def _apply_bias_activation(self, y: Tensor) -> Tensor:
        if self._folded_bias is not None:
            return ops.cast(y + ops.cast(self._folded_bias, y.dtype), self.compute_dtype)
        y = y if self.gain == 1 else y * self.gain
        y = ops.add(y, self.bias) if self.use_bias else y
        return ops.cast(self.activation(y), self.compute_dtype)

    def _apply_explicit_padding(self, x_BHWC: Tensor) -> tuple[Tensor, str]:
        """Return the input and the `padding` argument for a native op."""
        if isinstance(self.window.padding, str):
            return x_BHWC, self.window.padding
        input_size = x_BHWC.shape[1:3]
        same = Window(self.window.size, self.window.strides, "same", self.window.dilation)
        if None not in input_size and same.get_padding(input_size) == self.window.padding:
            return x_BHWC, "same"  # which saves a copy
        return self.window.pad_input(x_BHWC), "valid"

    def _trace_native_layer(self, x_BHWC: Tensor) -> Tensor:
        x_BHWC, padding = self._apply_explicit_padding(x_BHWC)
        layer = keras.layers.Conv2D(
            self.filters,
            self.window.size,
            self.window.strides,
            padding,
            "channels_last",
            self.window.dilation,
            self.groups,
            self.activation,
            self.use_bias,
            kernel_initializer="zeros",
            name=self.name,
        )
        bias = [self.bias] if self.use_bias else []
        return apply_with_weights(layer, x_BHWC, self.get_effective_kernel() * self.gain, *bias)

    def select_method(self, input_shape: Shape) -> Method:
        """Return the algorithm that convolves feature maps of `input_shape`."""
        if self.method != "auto":
            return self.method
        if self.groups > 1:
            return "library"
        is_frozen = self._is_frozen or not self.trainable
        return convolution_methods.select_method(
            self.window, input_shape, self.filters, self.compute_dtype, is_frozen
        )

    def plan_toom_cook(self, input_shape: Shape) -> tuple[toom_cook.AxisPlan, ...]:
        """Return the Toom-Cook plans of the rows and columns of feature maps of `input_shape`."""
        return convolution_methods.plan_toom_cook(self.window, tuple(input_shape[1:3]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.window.get_output_size(input_shape[1:3]), self.filters)

    def estimate_workspace_size(self, input_shape: Shape) -> int:
        batch_size, _, _, channels = input_shape
        method = self.select_method(input_shape)
        if method == "toom_cook":
            rows, columns = self.plan_toom_cook(input_shape)
            data_size = batch_size * rows.tiles * columns.tiles * (2 * channels + self.filters)
            return rows.products * columns.products * (data_size + 2 * channels * self.filters)
        height, width = self.window.get_output_size(input_shape[1:3])
        per_position = self.filters if method == "library" else self.window.area * channels
        return batch_size * height * width * per_position

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "activation": keras.activations.serialize(self.activation),
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "use_bias": self.use_bias,
            "gain": self.gain,
            "method": self.method,
            **serialize_non_default(
                self, dilation_rate=1, groups=1, bias_regularizer=None, bias_constraint=None
            ),
        }
