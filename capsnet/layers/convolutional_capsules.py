"""Convolutional vector capsules, as in DeepCaps and SegCaps.

Axes: B batch; H, W positions; P output positions; N = B * P; I, J input and output types;
D, E their dimensions.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic
from capsnet.layers.common import Shape, deserialize_if_config, serializable
from capsnet.layers.convolution import Convolution, Convolve
from capsnet.layers.routing import Routing
from capsnet.layers.routing.votes import MaterializedVotes
from capsnet.layers.vectors import squash
from capsnet.layers.window import Pair

# The initial ratio of a parent's length, before its squash, to a child's. Repeated squashing
# drives lengths to zero unless that is at least 2. Routing adds its own amplification.
_PLAIN_GAIN, _ROUTED_GAIN = 2.5, 1.5


@serializable
class ConvolutionalCapsules(Convolution):
    """Maps a grid of vector capsules to another. Instances can be stacked.

    Without routing, it squashes a convolution of all input capsules. With routing, one kernel
    that all input types share gives each type's vote for each parent, summed over the window,
    and the votes are routed separately at each position. A routing that reads its children's
    poses gets each type's mean over the window.

    Args:
        types: The number of output capsules per position.
        dim: Their dimension.
        kernel_size: An integer, or (height, width).
        strides: An integer, or one per axis.
        padding: "valid", "same", or explicit zeros as for `keras.layers.ZeroPadding2D`.
        routing: Any `Routing`, or None.
        kernel_initializer: The default is normal, scaled so that lengths neither vanish nor
            saturate in a deep stack.
        **kwargs: The arguments of `Convolution`, except `dilation_rate` and `groups`.

    Input shape:
        [batch, height, width, input types, input dim]

    Output shape:
        [batch, output height, output width, types, dim]

    Example:
        >>> from capsnet.layers import DynamicRouting
        >>> x = ConvolutionalCapsules(8, dim=4, strides=2)(keras.Input((14, 14, 16, 2)))
        >>> ConvolutionalCapsules(5, dim=8, routing=DynamicRouting())(x).shape
        (None, 7, 7, 5, 8)
    """

    def __init__(
        self,
        types: int,
        dim: int = 8,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: Any = "same",
        routing: Routing | None = None,
        kernel_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        kwargs = {"use_bias": False, "kernel_initializer": kernel_initializer} | kwargs
        super().__init__(types * dim, kernel_size, strides, padding, **kwargs)
        if self.groups != 1 or self.window.dilation != (1, 1):
            raise ValueError("ConvolutionalCapsules supports neither groups nor dilation_rate.")
        self.types = types
        self.dim = dim
        self.routing = deserialize_if_config(routing)
        self.input_spec = keras.InputSpec(ndim=5)

    def build(self, input_shape: Shape) -> None:
        self.window.validate_input_size(input_shape[1:3])
        if self.kernel_initializer is None:
            stddev = self._compute_initial_stddev(input_shape)
            self.kernel_initializer = keras.initializers.RandomNormal(stddev=stddev)
        super().build(self._get_convolution_shape(input_shape))
        if self.routing and not self.routing.built:  # a deserialized routing is built already
            *_, children, child_dim = input_shape
            kernel_shape = (self.types, child_dim, children, self.dim)
            self.routing.build((None, child_dim, children), kernel_shape)

    def _compute_initial_stddev(self, input_shape: Shape) -> float:
        _, height, width, children, _ = input_shape
        is_input = np.pad(np.ones((height, width)), self.window.get_padding((height, width)))
        # On a small grid, much of a window is padding.
        mean_area = is_input.ravel()[self.window.get_indices(is_input.shape)].sum(-1).mean()
        gain = _ROUTED_GAIN * min(self.types, children) if self.routing else _PLAIN_GAIN
        return gain / math.sqrt(mean_area * children * self.dim)

    def _get_convolution_shape(self, input_shape: Shape) -> Shape:
        batch_size, height, width, children, child_dim = input_shape
        if self.routing:
            return (batch_size and batch_size * children, height, width, child_dim)
        return (batch_size, height, width, children * child_dim)

    def call_with(self, convolve: Convolve, x: Tensor) -> Tensor:
        _, height, width, children, child_dim = x.shape
        output_shape = (-1, *self.compute_output_shape(x.shape)[1:])
        x_BHWC = ops.reshape(x, (-1, height, width, children * child_dim))
        if not self.routing:
            return squash(ops.reshape(convolve(x_BHWC), output_shape))

        by_type = ops.reshape(ops.transpose(x, (0, 3, 1, 2, 4)), (-1, height, width, child_dim))
        position_count = output_shape[1] * output_shape[2]
        votes = ops.reshape(convolve(by_type), (-1, children, position_count, self.types, self.dim))
        votes = ops.transpose(votes, (3, 0, 2, 4, 1))
        votes_JNEI = ops.reshape(votes, (self.types, -1, self.dim, children))
        window = self.window
        means = ops.average_pool(
            window.pad_input(x_BHWC), window.size, window.strides, "valid", "channels_last"
        )
        poses_NDI = ops.transpose(ops.reshape(means, (-1, children, child_dim)), (0, 2, 1))
        if is_symbolic(x):
            parents_JNE, _ = self.routing.route(MaterializedVotes(poses_NDI, votes_JNEI))
        else:
            parents_JNE, _ = self.routing(poses_NDI, votes=votes_JNEI)
            parents_JNE = ops.cast(parents_JNE, self.compute_dtype)
        return ops.reshape(ops.transpose(parents_JNE, (1, 0, 2)), output_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        output_size = self.window.get_output_size(input_shape[1:3])
        return (input_shape[0], *output_size, self.types, self.dim)

    def estimate_workspace_size(self, input_shape: Shape) -> int:
        size = super().estimate_workspace_size(self._get_convolution_shape(input_shape))
        parent_count = math.prod(self.compute_output_shape(input_shape)[:4])
        if not self.routing:
            return size + 2 * parent_count * self.dim
        vote_count = parent_count * input_shape[3]
        return size + self.routing.estimate_workspace_size(vote_count, self.dim, self.dim)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"types": self.types, "dim": self.dim}
        del config["filters"]
        return config | {"routing": keras.saving.serialize_keras_object(self.routing)}
