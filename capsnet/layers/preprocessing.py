"""Input scaling, standardization and whitening, as a layer so that it is saved with the model."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic, is_tensorflow
from capsnet.layers.common import Shape, apply_with_weights, serializable, serialize_non_default

MAX_ZCA_VALUES = 8192  # the whitening matrix has the square of this many entries
_UINT8_RANGE = (0.0, 255.0)
_MIN_STDDEV = 1 / 255  # so that a constant image is standardized to zeros


@serializable
class Preprocessing(keras.layers.Layer):
    """Maps `value_range` to 0..1 and clips, then optionally standardizes and whitens.

    Args:
        signed: Whether to scale to -1..1 instead of 0..1.
        standardize: Whether to give each image mean 0 and variance 1.
        zca_epsilon: The regularizer of ZCA whitening, or None for no whitening. Call `fit`
            before use.
        value_range: The input values that map to 0 and 1.
        **kwargs: The arguments of `keras.Layer`.

    Input shape:
        [batch, height, width, channels], of any numeric dtype.

    Output shape:
        The same.

    Example:
        >>> hounsfield = np.reshape([-1000, 0, 100, 3000], (1, 2, 2, 1))
        >>> np.ravel(Preprocessing(value_range=(-100, 300))(hounsfield)).tolist()
        [0.0, 0.25, 0.5, 1.0]
    """

    def __init__(
        self,
        signed: bool = False,
        standardize: bool = False,
        zca_epsilon: float | None = None,
        value_range: tuple[float, float] = _UINT8_RANGE,
        **kwargs: Any,
    ) -> None:
        # Raw values may exceed the range or the precision of a 16-bit compute dtype.
        super().__init__(**{"autocast": False} | kwargs)
        min_value, max_value = map(float, value_range)
        if not min_value < max_value:
            raise ValueError(f"value_range must be (min, max) with min < max, not {value_range}.")
        self.signed = signed
        self.standardize = standardize
        self.zca_epsilon = zca_epsilon
        self.value_range = (min_value, max_value)

    def build(self, input_shape: Shape) -> None:
        if self.zca_epsilon is not None:
            self.values = math.prod(input_shape[1:])
            self.mean = self.add_weight((self.values,), "zeros", trainable=False, name="mean")
            shape = (self.values, self.values)
            self.whitening = self.add_weight(shape, "identity", trainable=False, name="whitening")

    def call(self, pixels: Tensor) -> Tensor:
        if is_symbolic(pixels):
            x = self.scale_values(pixels)
        else:
            x = ops.cast(self.scale_values(ops.cast(pixels, "float32")), self.compute_dtype)
        if self.zca_epsilon is None:
            return x
        return ops.reshape(self._whiten(ops.reshape(x, (-1, self.values))), (-1, *x.shape[1:]))

    def _whiten(self, rows: Tensor) -> Tensor:
        if not is_symbolic(rows):
            return ops.matmul(rows - self.mean, self.whitening)
        bias = -ops.matmul(self.mean[None], self.whitening)[0]
        dense = keras.layers.Dense(self.values, name="whitening")
        return apply_with_weights(dense, rows, self.whitening, bias)

    def scale_values(self, pixels: Tensor) -> Tensor:
        """Apply every step except the whitening to the float32 tensor `pixels`."""
        min_value, max_value = self.value_range
        x = (pixels - min_value if min_value else pixels) / (max_value - min_value)
        if is_tensorflow() or is_symbolic(x):
            x = ops.clip(x, 0.0, 1.0)
        else:  # JAX's clip would halve the input gradient of every pixel at a bound
            x = ops.where(x < 0, 0.0, ops.where(x > 1, 1.0, x))
        x = 2 * x - 1 if self.signed else x
        if not self.standardize:
            return x
        x = x - ops.mean(x, (1, 2, 3), keepdims=True)
        variance = ops.mean(ops.square(x), (1, 2, 3), keepdims=True)
        return x / ops.sqrt(ops.maximum(variance, _MIN_STDDEV**2))

    def fit(self, batches: Iterable[np.ndarray]) -> None:
        """Fit the whitening to `batches` of raw training images. Without ZCA, do nothing."""
        if self.zca_epsilon is None:
            return
        count, total, products = 0, np.zeros(self.values), np.zeros((self.values, self.values))
        for pixels in batches:
            scaled = self.scale_values(ops.convert_to_tensor(np.asarray(pixels, "float32")))
            rows = np.asarray(scaled, float).reshape(len(pixels), -1)
            count += len(rows)
            total += rows.sum(axis=0)
            products += rows.T @ rows
        mean = total / count
        eigenvalues, eigenvectors = np.linalg.eigh(products / count - np.outer(mean, mean))
        scaled = eigenvectors / np.sqrt(eigenvalues.clip(0) + self.zca_epsilon)
        self.mean.assign(mean)
        self.whitening.assign(scaled @ eigenvectors.T)

    def to_images(self, outputs: np.ndarray) -> np.ndarray:
        """Return the layer's `outputs` in 0..1 for display: unscaled, or min-max normalized."""
        if not self.standardize and self.zca_epsilon is None:
            return (outputs + 1) / 2 if self.signed else outputs
        outputs = outputs - outputs.min(axis=(1, 2, 3), keepdims=True)
        return outputs / np.maximum(outputs.max(axis=(1, 2, 3), keepdims=True), 1e-6)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "signed": self.signed,
            "standardize": self.standardize,
            "zca_epsilon": self.zca_epsilon,
            **serialize_non_default(self, value_range=_UINT8_RANGE),
        }
