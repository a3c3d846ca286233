"""The algorithms that can replace a convolution layer in an export.

Inputs are [H, W, B, C], the layout of the Toom-Cook transforms. A caller transposes to it first,
and TensorFlow cancels that against the transpose with which the previous convolution ends.
"""

import math
from collections.abc import Callable

from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.layers import convolution_methods, im2col, toom_cook
from capsnet.layers.common import Shape

# Measured break-even points. Fewer tiles do not amortize the kernel's transform.
_MAX_RELATIVE_COST = 0.4
_MIN_TILES_PER_BATCH = 12
_MAX_FEW_CHANNELS = 4
_MAX_PATCH_INDEX_COUNT = 1 << 17  # the Keras format stores them as text


def to_positions_first(x_BHWC: Tensor) -> Tensor:
    """Return `x_BHWC` as [H, W, B, C]."""
    return ops.transpose(x_BHWC, (1, 2, 0, 3))


def _to_batch_first(x_HWBC: Tensor) -> Tensor:
    return ops.transpose(x_HWBC, (2, 0, 1, 3))


class ExportedConvolution:
    """Computes `layer.convolve`, [B, H', W', filters], by one of several algorithms.

    Args:
        layer: The original layer.
        input_shape: Its input's shape, (None, height, width, channels).
        transform_factory: Gives the matrices of a Toom-Cook tile.

    Attributes:
        plans: The Toom-Cook plans of the rows and columns; empty if they would not be faster.
        has_few_channels: Whether `convolve_few_channels` applies.
    """

    def __init__(
        self,
        layer: layers.Convolution,
        input_shape: Shape,
        transform_factory: toom_cook.TransformFactory = toom_cook.create_transforms,
    ) -> None:
        self.layer = layer
        self._bias = layer.bias.numpy() if layer.use_bias else None
        _, height, width, channels = input_shape
        window = layer.window
        self.output_size = window.get_output_size((height, width))
        self.plans: tuple[toom_cook.AxisPlan, ...] = ()
        if layer.groups == 1 and convolution_methods.supports_toom_cook(window, (height, width)):
            plans = convolution_methods.plan_toom_cook(window, (height, width), transform_factory)
            cost = convolution_methods.estimate_relative_cost(
                window, plans, channels, layer.filters
            )
            is_faster = layer.method == "auto" and cost <= _MAX_RELATIVE_COST
            self.plans = plans if is_faster or layer.method == "toom_cook" else ()
        self.has_few_channels = (
            channels <= _MAX_FEW_CHANNELS
            and (layer.groups, window.strides, window.padding) == (1, (1, 1), "valid")
            and math.prod(self.output_size) * window.area * channels <= _MAX_PATCH_INDEX_COUNT
        )

    @property
    def max_direct_batch_size(self) -> int:
        """The largest batch size at which a direct convolution beats Toom-Cook. At least 2."""
        rows, columns = self.plans
        return max(2, _MIN_TILES_PER_BATCH // (rows.tiles * columns.tiles))

    def embed_kernel(self, embed_constant: Callable[..., Tensor], anchor: Tensor) -> Tensor:
        """Return the quantized kernel times the layer's gain, as a symbolic tensor."""
        kernel = self.layer.get_effective_kernel("float32") * self.layer.gain
        return embed_constant(ops.convert_to_numpy(kernel), anchor)

    def convolve_toom_cook(self, x_HWBC: Tensor, transformed_kernel: Tensor) -> Tensor:
        """Convolve with the result of `toom_cook.transform_kernel`."""
        return self._finish_rows(toom_cook.convolve(x_HWBC, transformed_kernel, *self.plans))

    def convolve_few_channels(self, x_BHWC: Tensor, kernel: Tensor) -> Tensor:
        """Convolve batch-first images by im2col, straight into the Toom-Cook layout."""
        return self._finish_rows(im2col.convolve_few_channels(x_BHWC, kernel, self.layer.window))

    def convolve_few_images(self, x_HWBC: Tensor, kernel: Tensor) -> Tensor:
        """Convolve by im2col, at any batch size. oneDNN would reorder the kernel at each call."""
        x_BHWC = self.layer.window.pad_input(_to_batch_first(x_HWBC))
        _, height, width, channels = x_BHWC.shape
        indices = self.layer.window.get_indices((height, width)).ravel()
        patches = ops.take(ops.reshape(x_BHWC, (-1, height * width, channels)), indices, axis=1)
        matrix = ops.reshape(kernel, (-1, self.layer.filters))
        y = ops.matmul(ops.reshape(patches, (-1, matrix.shape[0])), matrix)
        return ops.reshape(self._apply_bias_activation(y), (-1, *self.output_size, y.shape[-1]))

    def convolve_by_offset(
        self, x_HWBC: Tensor, kernel_HWFC: Tensor, multiply_transposed: Callable[..., Tensor]
    ) -> Tensor:
        """Convolve by one matmul per kernel offset, which reads a kernel in Toom-Cook's layout."""
        window = self.layer.window
        padding = window.get_padding(x_HWBC.shape[:2])
        x_HWBC = ops.pad(x_HWBC, [*padding, (0, 0), (0, 0)])
        height, width, _, channels = x_HWBC.shape
        indices = window.get_indices((height, width)).transpose(2, 0, 1).ravel()
        patches = ops.take(ops.reshape(x_HWBC, (height * width, -1, channels)), indices, axis=0)
        products = multiply_transposed(
            ops.reshape(patches, (window.area, -1, channels)),
            ops.reshape(kernel_HWFC, (window.area, self.layer.filters, channels)),
        )
        return self._finish_rows(ops.sum(products, 0))

    def convolve_native(self, x_HWBC: Tensor, kernel: Tensor) -> Tensor:
        """Convolve with the native op."""
        window = self.layer.window
        x_BHWC = window.pad_input(_to_batch_first(x_HWBC))
        y = ops.conv(x_BHWC, kernel, window.strides, "valid", "channels_last")
        return self._apply_bias_activation(y)

    def _finish_rows(self, y: Tensor) -> Tensor:
        """Map [H' * W' * B, filters] to the layer's output."""
        shape = (*self.output_size, -1, self.layer.filters)
        return _to_batch_first(ops.reshape(self._apply_bias_activation(y), shape))

    def _apply_bias_activation(self, y: Tensor) -> Tensor:
        return self.layer.activation(y if self._bias is None else y + self._bias)
