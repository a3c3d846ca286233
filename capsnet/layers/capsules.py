"""Vector capsule layers. Axes: B batch; I children; J parents; D, E their dimensions."""

import math
from typing import Any

import keras
from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic
from capsnet.layers.common import (
    Shape,
    apply_with_weights,
    deserialize_if_config,
    serializable,
    serialize_non_default,
)
from capsnet.layers.convolution import Convolution, Convolve
from capsnet.layers.kernel_layer import KernelLayer
from capsnet.layers.routing import DynamicRouting, Routing
from capsnet.layers.vectors import exponential_squash, squash, standardize_vectors
from capsnet.layers.window import Pair

_NORMALIZATIONS = ("squash", "layer_norm")


def _validate_normalization(normalization: str) -> str:
    if normalization not in _NORMALIZATIONS:
        raise ValueError(f"normalization must be one of {_NORMALIZATIONS}, not {normalization!r}.")
    return normalization


@serializable
class PrimaryCapsules(Convolution):
    """A convolution whose output channels are grouped into capsules and squashed.

    Args:
        types: The number of capsules per position.
        dim: The dimension of a capsule.
        kernel_size: An integer, or (height, width).
        strides: An integer, or one per axis.
        normalization: "squash", or "layer_norm" for mean 0 and variance 1 within each capsule.
        **kwargs: The arguments of `Convolution`.

    Input shape:
        [batch, height, width, channels]

    Output shape:
        [batch, output height * output width * types, dim]

    Example:
        >>> PrimaryCapsules(types=32, dim=8)(keras.Input((20, 20, 4))).shape
        (None, 1152, 8)
    """

    def __init__(
        self,
        types: int = 32,
        dim: int = 8,
        kernel_size: int | Pair = 9,
        strides: int | Pair = 2,
        normalization: str = "squash",
        **kwargs: Any,
    ) -> None:
        super().__init__(types * dim, kernel_size, strides, **kwargs)
        self.types = types
        self.dim = dim
        self.normalization = _validate_normalization(normalization)

    def call_with(self, convolve: Convolve, x: Tensor) -> Tensor:
        return self.to_capsules(convolve(x))

    def to_capsules(self, y_BHWF: Tensor) -> Tensor:
        """Return the capsules [B, I, D] for the convolution's output."""
        poses_BID = ops.reshape(y_BHWF, (-1, math.prod(y_BHWF.shape[1:]) // self.dim, self.dim))
        normalize = squash if self.normalization == "squash" else standardize_vectors
        # A reduction over a short last axis is slow, and routing uses this layout anyway.
        return ops.transpose(normalize(ops.transpose(poses_BID, (0, 2, 1)), 1), (0, 2, 1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, height, width, _ = super().compute_output_shape(input_shape)
        return (batch_size, height * width * self.types, self.dim)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"types": self.types, "dim": self.dim}
        del config["filters"]
        return config | serialize_non_default(self, normalization="squash")


@serializable
class GlobalCapsules(KernelLayer):
    """Efficient-CapsNet's primary capsules, from a depthwise convolution as large as its input.

    That gives one value per channel. The values are grouped into capsules and squashed.

    Args:
        dim: The dimension of a capsule, which must divide the channel count.
        kernel_initializer: The initializer of the kernel [height, width, channels]. The default
            is normal with variance 1 / (height * width).
        normalization: "squash" for `exponential_squash`, or "layer_norm".
        **kwargs: The arguments of `KernelLayer`.

    Input shape:
        [batch, height, width, channels]

    Output shape:
        [batch, channels / dim, dim]

    Example:
        >>> GlobalCapsules(dim=8)(keras.Input((9, 9, 128))).shape
        (None, 16, 8)
    """

    input_axes = (0, 1)

    def __init__(
        self,
        dim: int = 8,
        kernel_initializer: Any = None,
        normalization: str = "squash",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim = dim
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.normalization = _validate_normalization(normalization)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        _, height, width, channels = input_shape
        if channels % self.dim:
            raise ValueError(f"dim ({self.dim}) must divide the {channels} input channels.")
        default = keras.initializers.RandomNormal(stddev=1 / math.sqrt(height * width))
        self.add_kernel((height, width, channels), self.kernel_initializer or default)
        self.bias = self.add_weight((channels,), "zeros", name="bias")

    def call(self, x_BHWC: Tensor) -> Tensor:
        kernel = self.get_effective_kernel()
        if is_symbolic(x_BHWC):
            depthwise = keras.layers.DepthwiseConv2D(
                x_BHWC.shape[1:3], data_format="channels_last", name=self.name
            )
            y = apply_with_weights(depthwise, x_BHWC, kernel[..., None], self.bias)
        else:
            total_BC = ops.sum(ops.cast(x_BHWC * kernel, "float32"), (1, 2))
            y = ops.cast(total_BC, x_BHWC.dtype) + self.bias
        return self.to_capsules(y)

    def to_capsules(self, y_BC: Tensor) -> Tensor:
        """Return the capsules [B, I, D] for the depthwise convolution's output."""
        normalize = exponential_squash if self.normalization == "squash" else standardize_vectors
        return normalize(ops.reshape(y_BC, (-1, y_BC.shape[-1] // self.dim, self.dim)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], input_shape[3] // self.dim, self.dim)

    def estimate_workspace_size(self, input_shape: Shape) -> int:
        return math.prod(input_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "dim": self.dim,
            "kernel_initializer": keras.saving.serialize_keras_object(self.kernel_initializer),
            **serialize_non_default(self, normalization="squash"),
        }


@serializable
class ClassCapsules(KernelLayer):
    """A fully connected capsule layer: every child votes for every parent.

    Args:
        capsules: The number of parents.
        dim: The dimension of a parent.
        routing: The routing algorithm. The default is `DynamicRouting` with 3 iterations.
        kernel_initializer: The initializer of the kernel, whose layout [J, D, I, E] is the one
            in which it is multiplied. The default is normal, with `compute_initial_stddev`.
        return_couplings: Whether to return the coupling coefficients too.
        vote_dtype: The dtype in which a GPU stores the votes. The default is the compute dtype.
            Sums over votes are in float32.
        **kwargs: The arguments of `KernelLayer`.

    Input shape:
        [batch, children, child dim]

    Output shape:
        [batch, capsules, dim]. With `return_couplings`, a tuple of that and
        [batch, iterations, children, capsules].

    Example:
        >>> layer = ClassCapsules(10, dim=16, routing=DynamicRouting(iterations=3))
        >>> layer(keras.Input((72, 8))).shape
        (None, 10, 16)
    """

    input_axes = (1, 2)

    def __init__(
        self,
        capsules: int,
        dim: int = 16,
        routing: Routing | None = None,
        kernel_initializer: Any = None,
        return_couplings: bool = False,
        vote_dtype: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.capsules = capsules
        self.dim = dim
        self.routing = deserialize_if_config(routing) or DynamicRouting(
            name="routing", dtype=self.dtype_policy
        )
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.return_couplings = return_couplings
        self.vote_dtype = vote_dtype
        self.input_spec = keras.InputSpec(ndim=3)

    def build(self, input_shape: Shape) -> None:
        batch_size, children, child_dim = input_shape
        shape = (self.capsules, child_dim, children, self.dim)
        initializer = self.kernel_initializer or keras.initializers.RandomNormal(
            stddev=compute_initial_stddev(children, self.capsules, self.dim)
        )
        self.add_kernel(shape, initializer)
        if not self.routing.built:  # a deserialized routing is built already
            self.routing.build((batch_size, child_dim, children), shape)

    def call(self, poses_BID: Tensor) -> Tensor:
        poses_BDI = ops.transpose(poses_BID, (0, 2, 1))
        routed = self.routing(poses_BDI, self.get_effective_kernel(), vote_dtype=self.vote_dtype)
        outputs = to_batch_first(*routed)
        return outputs if self.return_couplings else outputs[0]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, children, _ = input_shape
        parents = (batch_size, self.capsules, self.dim)
        couplings = (batch_size, self.routing.iterations, children, self.capsules)
        return (parents, couplings) if self.return_couplings else parents

    def estimate_workspace_size(self, input_shape: Shape) -> int:
        batch_size, children, child_dim = input_shape
        vote_count = batch_size * self.capsules * children
        return self.routing.estimate_workspace_size(vote_count, child_dim, self.dim)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "capsules": self.capsules,
            "dim": self.dim,
            "routing": keras.saving.serialize_keras_object(self.routing),
            "kernel_initializer": keras.saving.serialize_keras_object(self.kernel_initializer),
            "return_couplings": self.return_couplings,
            **serialize_non_default(self, vote_dtype=None),
        }


def to_batch_first(parents_JBE: Tensor, couplings: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the result of `Routing.route` as [B, J, E] and [B, iterations, I, J]."""
    return ops.transpose(parents_JBE, (1, 0, 2)), ops.transpose(ops.stack(couplings), (2, 0, 3, 1))


def compute_initial_stddev(children: int, parents: int, dim: int) -> float:
    """Return a kernel standard deviation that makes initial lengths independent of `parents`.

    The first couplings are 1/parents, so with a fixed value many classes would start near zero,
    where squash has no gradient. It stops growing at one parent per child: longer votes would
    couple each child to a single parent before any training.
    """
    return 0.5 * min(parents, children) / math.sqrt(children * dim)
