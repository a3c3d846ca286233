"""Matrix capsules (Hinton, Sabour and Frosst, 2018).

A feature map of them is [B, H, W, T, 17]: T types, each a 4x4 pose in column-major order and
then an activation. Other axes: K offsets in a window; P windows; I children; J parents;
N windows times examples.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.capsules import to_batch_first
from capsnet.layers.common import Shape, deserialize_if_config, serializable
from capsnet.layers.kernel_layer import KernelLayer
from capsnet.layers.routing.em import EMRouting, GaussianRouting
from capsnet.layers.routing.votes import multiply_small_matrices
from capsnet.layers.vectors import compute_logsumexp
from capsnet.layers.window import Pair, Window

POSE_SIDE = 4
POSE_SIZE = POSE_SIDE * POSE_SIDE
CAPSULE_SIZE = POSE_SIZE + 1
_LAST_COLUMN_INDEX = POSE_SIZE - POSE_SIDE
_LOG_ZERO = -1e30

#: Multiplies poses [I, 4, N] by the layer's kernel, giving [I, 4 * J, N].
type Multiply = Callable[[Tensor], Tensor]


@serializable
class AsMatrixCapsules(keras.layers.Layer):
    """Groups each 17 channels into a 4x4 pose and an activation, to which it applies a sigmoid.

    Input shape:
        [batch, height, width, types * 17]

    Output shape:
        [batch, height, width, types, 17]

    Example:
        >>> AsMatrixCapsules()(keras.Input((14, 14, 8 * 17))).shape
        (None, 14, 14, 8, 17)
    """

    def call(self, x_BHWC: Tensor) -> Tensor:
        x = ops.reshape(x_BHWC, (-1, *self.compute_output_shape(x_BHWC.shape)[1:]))
        poses, logits = ops.split(x, [POSE_SIZE], -1)  # slices have far slower gradients
        return ops.concatenate([poses, ops.sigmoid(logits)], -1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], input_shape[3] // CAPSULE_SIZE, CAPSULE_SIZE)


class MatrixLayer(KernelLayer):
    """The base class of layers in which a vote is a child's pose times a 4x4 matrix.

    Args:
        types: The number of parent types.
        routing: An `EMRouting` or `VariationalBayesRouting`. The default is EM routing with
            3 iterations.
        **kwargs: The arguments of `KernelLayer`.
    """

    input_axes = (0, 2)

    def __init__(self, types: int, routing: GaussianRouting | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.types = types
        self.routing = deserialize_if_config(routing) or EMRouting(
            name="routing", dtype=self.dtype_policy
        )
        self.input_spec = keras.InputSpec(ndim=5, axes={-1: CAPSULE_SIZE})

    def _add_matrices(self, matrix_count: int, children: int) -> None:
        """Create the kernel [matrix_count, 4 * J, 4], and the weights of the routing."""
        shape = (matrix_count, POSE_SIDE * self.types, POSE_SIDE)
        self.add_kernel(shape, keras.initializers.RandomNormal(0, 0.5))
        if not self.routing.built:  # a deserialized routing is built already
            self.routing.routes_matrices = True
            kernel_shape = (self.types, POSE_SIZE, children, POSE_SIZE)
            self.routing.build((None, POSE_SIZE, children), kernel_shape)

    def call(self, x: Tensor) -> Tensor:
        kernel = self.get_effective_kernel()
        return self.route_with(functools.partial(multiply_small_matrices, kernel), x)

    def route_with(self, multiply: Multiply, x: Tensor) -> Tensor:
        """Compute the layer's output for `x`. An exporter passes its own `multiply`."""
        raise NotImplementedError

    def _compute_votes(self, multiply: Multiply, poses_IEN: Tensor) -> Tensor:
        children = poses_IEN.shape[0]
        votes = multiply(ops.reshape(poses_IEN, (children, POSE_SIDE, -1)))
        return ops.reshape(votes, (children, self.types, POSE_SIZE, -1))

    def get_config(self) -> dict[str, Any]:
        routing = keras.saving.serialize_keras_object(self.routing)
        return super().get_config() | {"types": self.types, "routing": routing}


@serializable
class MatrixCapsules(MatrixLayer):
    """An unpadded convolutional layer of matrix capsules.

    A child's couplings sum to 1 over all parent types in all windows that contain it.

    Args:
        types: The number of output capsules per position.
        kernel_size: An integer, or (height, width).
        strides: An integer, or one per axis.
        **kwargs: `routing`, as for `MatrixLayer`, and the arguments of `KernelLayer`.

    Input shape:
        [batch, height, width, input types, 17]

    Output shape:
        [batch, output height, output width, types, 17]

    Example:
        >>> MatrixCapsules(16, kernel_size=3, strides=2)(keras.Input((14, 14, 8, 17))).shape
        (None, 6, 6, 16, 17)
    """

    def __init__(
        self, types: int, kernel_size: int | Pair = 3, strides: int | Pair = 1, **kwargs: Any
    ) -> None:
        super().__init__(types, **kwargs)
        self.kernel_size = kernel_size
        self.strides = strides
        self.window = Window.from_arguments(kernel_size, strides)

    def build(self, input_shape: Shape) -> None:
        self.window.validate_input_size(input_shape[1:3])
        children = self.window.area * input_shape[3]
        self._add_matrices(children, children)

    def route_with(self, multiply: Multiply, x: Tensor) -> Tensor:
        _, height, width, types, _ = x.shape
        indices_KP = self.window.get_indices((height, width)).reshape(-1, self.window.area).T
        by_position = ops.transpose(
            ops.reshape(x, (-1, height * width, types * CAPSULE_SIZE)), (1, 2, 0)
        )
        children = _gather_windows(by_position, indices_KP)
        children = ops.reshape(children, (self.window.area * types, CAPSULE_SIZE, -1))
        poses_IEN, activations_I1N = ops.split(children, [POSE_SIZE], 1)
        poses_JEN, activations_JN, _ = self.routing.cluster_votes(
            self._compute_votes(multiply, poses_IEN),
            ops.squeeze(activations_I1N, 1),
            functools.partial(_merge_windows, indices_KP=indices_KP),
        )
        y = ops.concatenate([poses_JEN, ops.expand_dims(activations_JN, 1)], 1)
        y = ops.transpose(ops.reshape(y, (self.types * CAPSULE_SIZE, indices_KP.shape[1], -1)))
        y = ops.reshape(y, (-1, *self.compute_output_shape(x.shape)[1:]))
        return ops.cast(y, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        output_size = self.window.get_output_size(input_shape[1:3])
        return (input_shape[0], *output_size, self.types, CAPSULE_SIZE)

    def estimate_workspace_size(self, input_shape: Shape) -> int:
        parent_count = math.prod(self.compute_output_shape(input_shape)[:4])
        vote_count = parent_count * self.window.area * input_shape[3]
        return self.routing.estimate_workspace_size(vote_count, POSE_SIZE, POSE_SIZE)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kernel_size": self.kernel_size, "strides": self.strides}


def _gather_windows(x: Tensor, indices_KP: np.ndarray) -> Tensor:
    """[positions, values, B] -> [K, values, P, B]."""
    gathered = ops.take(x, indices_KP.ravel().tolist(), axis=0)
    return ops.transpose(ops.reshape(gathered, (*indices_KP.shape, x.shape[1], -1)), (0, 2, 1, 3))


def _merge_windows(normalizers_IN: Tensor, indices_KP: np.ndarray) -> Tensor:
    """Give each copy of a child the log-sum-exp of its normalizers in all its windows."""
    offset_count, window_count = indices_KP.shape
    types = normalizers_IN.shape[0] // offset_count
    x = ops.reshape(normalizers_IN, (offset_count, types, window_count, -1))
    x = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (indices_KP.size, types, -1))
    x = ops.pad(x, ((0, 1), (0, 0), (0, 0)), constant_values=_LOG_ZERO)
    # At each offset, a position is in one window at most. Otherwise it reads the padding.
    copies = np.full((offset_count, indices_KP.max() + 1), indices_KP.size)
    np.put_along_axis(copies, indices_KP, np.arange(indices_KP.size).reshape(indices_KP.shape), 1)
    gathered = ops.take(x, copies.ravel().tolist(), axis=0)
    by_position = compute_logsumexp(ops.reshape(gathered, (*copies.shape, types, -1)), 0)
    return ops.reshape(_gather_windows(by_position, indices_KP), (offset_count * types, -1))


@serializable
class MatrixClassCapsules(MatrixLayer):
    """Class capsules over a feature map of matrix capsules, with coordinate addition.

    All positions share the transformation matrices, and add their coordinates to their votes.
    A class capsule has the direction of its pose, and its activation as its length. It takes
    the arguments of `MatrixLayer`, where `types` is the number of classes.

    Input shape:
        [batch, height, width, input types, 17]

    Output shape:
        A tuple of the capsules [batch, types, 16] and the couplings
        [batch, iterations, height * width * input types, types].

    Example:
        >>> capsules, couplings = MatrixClassCapsules(10)(keras.Input((4, 4, 16, 17)))
        >>> capsules.shape, couplings.shape
        ((None, 10, 16), (None, 3, 256, 10))
    """

    def build(self, input_shape: Shape) -> None:
        self._add_matrices(input_shape[3], math.prod(input_shape[1:4]))

    def route_with(self, multiply: Multiply, x: Tensor) -> Tensor:
        _, height, width, types, _ = x.shape
        position_count, children = height * width, height * width * types
        x = ops.reshape(x, (-1, position_count, types, CAPSULE_SIZE))
        poses_TEPB, activations_T1PB = ops.split(ops.transpose(x, (2, 3, 1, 0)), [POSE_SIZE], 1)
        votes = self._compute_votes(multiply, poses_TEPB)
        votes = ops.reshape(votes, (types, self.types * POSE_SIZE, position_count, -1))
        votes = ops.transpose(votes, (2, 0, 1, 3))
        votes_IJEB = ops.cast(ops.reshape(votes, (children, self.types, POSE_SIZE, -1)), "float32")
        votes_IJEB += _create_coordinates(height, width, types)
        activations_IB = ops.reshape(ops.transpose(activations_T1PB, (2, 0, 1, 3)), (children, -1))
        clusters = self.routing.cluster_votes(votes_IJEB, activations_IB)
        return to_batch_first(*self.routing.to_vectors(*clusters))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch_size, children = input_shape[0], math.prod(input_shape[1:4])
        couplings = (batch_size, self.routing.iterations, children, self.types)
        return (batch_size, self.types, POSE_SIZE), couplings

    def estimate_workspace_size(self, input_shape: Shape) -> int:
        vote_count = math.prod(input_shape[:4]) * self.types
        return self.routing.estimate_workspace_size(vote_count, POSE_SIZE, POSE_SIZE)


def _create_coordinates(height: int, width: int, types: int) -> np.ndarray:
    """Return [I, 1, 16, 1]: each child's scaled column and row, in the pose's last column."""
    coordinates = np.zeros((height, width, types, POSE_SIZE), "float32")
    coordinates[..., _LAST_COLUMN_INDEX] = ((np.arange(width) + 0.5) / width)[:, None]
    coordinates[..., _LAST_COLUMN_INDEX + 1] = ((np.arange(height) + 0.5) / height)[:, None, None]
    return coordinates.reshape(-1, 1, POSE_SIZE, 1)
