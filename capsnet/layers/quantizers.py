"""Uniform quantization of weights and activations, with the straight-through estimator."""

from collections.abc import Callable
from typing import Any, Self

import keras
from keras import ops

from capsnet.backend.kernels import Tensor, attach_gradient, fuse_with_xla
from capsnet.layers.common import Shape, deserialize_if_config, serializable

#: Above this bit width, values are only clipped.
MAX_ROUNDED_BITS = 15

# By bit width, the clipping threshold with the least squared error on bell-shaped values. Its
# unit is mean(x²) / mean(|x|), a dispersion that ignores zeros and allows for heavy tails.
# At more bits, clipping gains too little to justify distorting the largest values.
_CLIP_THRESHOLDS = {2: 1.0, 3: 1.6, 4: 2.1, 5: 2.6}
_EPSILON = 1e-20


def _round_to_grid(x: Tensor, bits: int) -> Tensor:
    if bits > MAX_ROUNDED_BITS:
        return ops.clip(x, -1.0, 1.0)
    if bits == 1:
        return 1 - 2 * ops.cast(x < 0, x.dtype)
    step_count = 2.0 ** (bits - 1)
    return ops.round(ops.clip(x, 1 / step_count - 1, 1 - 1 / step_count) * step_count) / step_count


@fuse_with_xla
def _round_to_scaled_grid(x: Tensor, scale: Tensor, bits: int) -> Tensor:
    return _round_to_grid(x / scale, bits) * scale


def _apply_straight_through(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    # Not x + stop_gradient(q - x), whose rounding error would leave values off the grid.
    # The copy reads a variable, which a custom gradient may not capture.
    return attach_gradient(function, lambda upstream, x: upstream)(ops.copy(x))


def _validate_bits(bits: int) -> None:
    if bits < 1:
        raise ValueError(f"bits must be at least 1, not {bits}.")


def quantize(x: Tensor, bits: int = 8) -> Tensor:
    """Clip to ±(1 - 1/S) and round to multiples of 1/S, where S = 2^(bits - 1).

    Args:
        x: A tensor or array of any shape.
        bits: The bit width. 1 gives the sign, with +1 for zero. Above 15, `x` is only clipped
            to ±1.

    Returns:
        A float tensor of the same shape, whose gradient with respect to `x` is 1 everywhere.

    Example:
        >>> [float(value) for value in quantize([-0.3, 0.2, 0.9], bits=2)]
        [-0.5, 0.0, 0.5]
    """
    _validate_bits(bits)
    x = ops.convert_to_tensor(x)
    x = ops.cast(x, keras.backend.result_type(x.dtype, float))
    return _apply_straight_through(lambda x: _round_to_grid(x, bits), x)


@serializable
class Quantizer:
    """Computes `scale * quantize(x / scale)`, with a scale fitted to each group of values.

    A group lies along the `axes` of a call: one output channel of a kernel, or one example's
    activations.

    Args:
        bits: The bit width.
        signed: False for values that are never negative, which then get twice the levels.

    Example:
        >>> kernel = ops.array([[0.5], [-1.5]])
        >>> [float(value) for value in Quantizer(1)(kernel, axes=(0,))[:, 0]]
        [1.0, -1.0]
    """

    def __init__(self, bits: int, signed: bool = True) -> None:
        _validate_bits(bits)
        self.bits = bits
        self.signed = signed
        self._signed_bits = bits if signed or bits >= MAX_ROUNDED_BITS else bits + 1

    @property
    def max_level(self) -> float:
        """The largest quantized value, in units of the scale."""
        bits = self._signed_bits
        return 1 - 2.0 ** (1 - bits) if 1 < bits <= MAX_ROUNDED_BITS else 1.0

    def compute_scale(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Return the scale of each group of `x`, with size 1 along `axes`."""
        magnitude = ops.abs(x) if self.signed else x
        if self._signed_bits == 1:
            threshold = ops.mean(magnitude, axes, keepdims=True)
        elif self._signed_bits in _CLIP_THRESHOLDS:
            total = ops.sum(magnitude, axes, keepdims=True) + _EPSILON
            dispersion = ops.sum(ops.square(x), axes, keepdims=True) / total
            threshold = _CLIP_THRESHOLDS[self._signed_bits] * dispersion
        else:
            threshold = ops.max(magnitude, axes, keepdims=True)
        return ops.maximum(threshold, _EPSILON) / self.max_level

    def __call__(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Quantize the weights `x`. Clipped weights keep their gradient, so they can recover."""
        return _apply_straight_through(
            lambda x: _round_to_scaled_grid(x, self.compute_scale(x, axes), self._signed_bits), x
        )

    def quantize_activations(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Like a call, except that clipped values get no gradient."""
        scale = self.compute_scale(ops.stop_gradient(x), axes)
        if self._signed_bits in _CLIP_THRESHOLDS:
            threshold = scale * self.max_level
            x = ops.minimum(ops.maximum(x, -threshold) if self.signed else x, threshold)
        return _apply_straight_through(
            lambda x: _round_to_scaled_grid(x, scale, self._signed_bits), x
        )

    def get_config(self) -> dict[str, Any]:
        return {"bits": self.bits, "signed": self.signed}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@serializable
class QuantizeActivations(keras.layers.Layer):
    """Dynamic activation quantization: scales come from each example, so none is calibrated.

    Args:
        quantizer: The bit width and signedness.
        axes: The axes along which values share a scale. The default is all but the batch axis.
        **kwargs: The arguments of `keras.Layer`.

    Input shape:
        [batch, ...]

    Output shape:
        The same.

    Example:
        >>> layer = QuantizeActivations(Quantizer(1))
        >>> [float(value) for value in layer(ops.array([[1.0, -3.0]]))[0]]
        [2.0, -2.0]
    """

    def __init__(
        self, quantizer: Quantizer, axes: tuple[int, ...] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.quantizer = deserialize_if_config(quantizer)
        self.axes = axes and tuple(axes)

    def call(self, x: Tensor) -> Tensor:
        return self.quantizer.quantize_activations(x, self.axes or tuple(range(1, len(x.shape))))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        quantizer = keras.saving.serialize_keras_object(self.quantizer)
        return super().get_config() | {"quantizer": quantizer, "axes": self.axes}
