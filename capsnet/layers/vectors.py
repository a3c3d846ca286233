"""Lengths and nonlinearities of capsule vectors. Their reductions are in float32."""

import keras
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import Shape, serializable

EPSILON = 1e-9  # keeps the gradient of a zero vector's length finite
_LAYER_NORM_EPSILON = 1e-5


def _sum_squares(vectors: Tensor, axis: int) -> Tensor:
    return ops.sum(ops.square(ops.cast(vectors, "float32")), axis, keepdims=True)


def length(vectors: Tensor, axis: int = -1) -> Tensor:
    """Return the Euclidean lengths of `vectors` in float32, without the axis `axis`."""
    return ops.squeeze(ops.sqrt(_sum_squares(vectors, axis) + EPSILON), axis)


def squash(vectors: Tensor, axis: int = -1) -> Tensor:
    """Keep the direction of each vector along `axis`, and map its length s to s² / (1 + s²).

    Example:
        >>> [round(float(value), 4) for value in squash([3.0, 4.0])]
        [0.5769, 0.7692]
    """
    vectors = ops.convert_to_tensor(vectors)
    dtype = keras.backend.result_type(vectors.dtype, float)
    squared = _sum_squares(vectors, axis)
    factor = squared / (1 + squared) * ops.rsqrt(squared + EPSILON)
    return ops.cast(vectors, dtype) * ops.cast(factor, dtype)


def rescale_vectors(vectors: Tensor, lengths: Tensor) -> Tensor:
    """Return `vectors` [..., dim] with the same directions and the given `lengths` [..., 1]."""
    factor = ops.cast(lengths, "float32") * ops.rsqrt(_sum_squares(vectors, -1) + EPSILON)
    return vectors * ops.cast(factor, vectors.dtype)


def exponential_squash(vectors: Tensor) -> Tensor:
    """Efficient-CapsNet's squash along the last axis, which maps a length s to 1 - exp(-s)."""
    return rescale_vectors(vectors, 1 - ops.exp(-ops.expand_dims(length(vectors), -1)))


def standardize_vectors(vectors: Tensor, axis: int = -1) -> Tensor:
    """Layer normalization without weights: mean 0 and variance 1 along `axis`."""
    x = ops.cast(vectors, "float32")
    x = x - ops.mean(x, axis, keepdims=True)
    x = x * ops.rsqrt(ops.mean(ops.square(x), axis, keepdims=True) + _LAYER_NORM_EPSILON)
    return ops.cast(x, vectors.dtype)


def compute_logsumexp(x: Tensor, axis: int) -> Tensor:
    """Like `ops.logsumexp`, without its tests for infinity, which are slow and do not export."""
    maximum = ops.stop_gradient(ops.max(x, axis, keepdims=True))
    return ops.squeeze(maximum + ops.log(ops.sum(ops.exp(x - maximum), axis, keepdims=True)), axis)


@serializable
class Length(keras.layers.Layer):
    """The length of each capsule, which is its activation probability.

    Input shape:
        [batch, capsules, dim]

    Output shape:
        [batch, capsules]

    Example:
        >>> float(Length()(ops.array([[[3.0, 4.0]]]))[0, 0])
        5.0
    """

    def call(self, capsules: Tensor) -> Tensor:
        return ops.cast(length(capsules), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[:-1])
