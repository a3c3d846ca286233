"""Adapting images to the size and normalization that a pretrained network expects."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import Shape, read_weight, serializable


def create_resize_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Return the [input_size, output_size] weights of antialiased linear interpolation."""
    step = input_size / output_size
    centers = (np.arange(output_size) + 0.5) * step - 0.5
    distances = np.abs(np.arange(input_size)[:, None] - centers) / max(1, step)
    weights = np.maximum(0, 1 - distances)
    return (weights / weights.sum(0)).astype("float32")


@serializable
class ResizeAndNormalize(keras.layers.Layer):
    """Resizes bilinearly with antialiasing, then standardizes each channel with fixed statistics.

    The resizing is two matrix products, so every backend and export gives the same values. The
    statistics are non-trainable weights, so they are stored in checkpoints.

    Args:
        size: The output's (height, width).
        mean: Each output channel's mean. An input with one channel is repeated for each.
        stddev: Each output channel's standard deviation.
        **kwargs: The arguments of `keras.Layer`.

    Input shape:
        [batch, height, width, 1 or len(mean)]

    Output shape:
        [batch, *size, len(mean)]

    Example:
        >>> ResizeAndNormalize((64, 64), [0.5] * 3, [0.25] * 3)(keras.Input((28, 28, 1))).shape
        (None, 64, 64, 3)
    """

    def __init__(
        self, size: Sequence[int], mean: Sequence[float], stddev: Sequence[float], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.size = tuple(size)
        self._initial_values = {"mean": list(map(float, mean)), "stddev": list(map(float, stddev))}
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        self.mean, self.stddev = (
            self.add_weight(
                (len(values),), keras.initializers.Constant(values), trainable=False, name=name
            )
            for name, values in self._initial_values.items()
        )

    def call(self, x_BHWC: Tensor) -> Tensor:
        if tuple(x_BHWC.shape[1:3]) != self.size:
            x_BCWH = self._resize_last_axis(ops.transpose(x_BHWC, (0, 3, 2, 1)), self.size[0])
            x_BCHW = self._resize_last_axis(ops.transpose(x_BCWH, (0, 1, 3, 2)), self.size[1])
            x_BHWC = ops.transpose(x_BCHW, (0, 2, 3, 1))
        return (x_BHWC - read_weight(self.mean, x_BHWC)) / read_weight(self.stddev, x_BHWC)

    def _resize_last_axis(self, x: Tensor, size: int) -> Tensor:
        matrix = create_resize_matrix(x.shape[-1], size)
        rows = ops.matmul(ops.reshape(x, (-1, x.shape[-1])), matrix)
        return ops.reshape(ops.cast(rows, x.dtype), (-1, *x.shape[1:-1], size))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.size, len(self._initial_values["mean"]))

    def get_config(self) -> dict[str, Any]:
        values = {name: list(values) for name, values in self._initial_values.items()}
        return super().get_config() | {"size": self.size, **values}
