"""Routing without materialized votes, arranged for runtimes that have no XLA.

Axes: B batch; I children; J parents, of which G are in one group; D a child's dimensions;
E a parent's dimensions; K = D * I.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.exporters.graph.target import ExportTarget
from capsnet.layers.routing.votes import Votes

# Parents are processed in groups with about this many values per example, to stay in the cache.
_GROUP_VALUES = 1 << 14
_MAX_GROUP_COUNT = 10


class ExportedVotes(Votes):
    """`Votes` on symbolic tensors.

    Every sum reads the kernel in one layout, because converters store a copy per layout.

    Args:
        poses_BDI: The children.
        kernel_JDIE: The transformation matrices.
        target: Embeds the kernel in the graph.
    """

    def __init__(
        self,
        poses_BDI: Tensor,
        kernel_JDIE: np.ndarray,
        target: ExportTarget,
    ) -> None:
        self.parents, self.child_dim, self.children, self.parent_dim = kernel_JDIE.shape
        self.poses_BDI = poses_BDI
        self._kernel_JDIE = kernel_JDIE
        self._target = target
        self._embed_constant = functools.partial(target.embed_constant, anchor=poses_BDI)
        self._fan_in = self.child_dim * self.children
        group_count = math.ceil(self.parents * self._fan_in / _GROUP_VALUES)
        group_size = math.ceil(self.parents / min(group_count, _MAX_GROUP_COUNT))
        self._group_starts = list(range(group_size, self.parents, group_size))

    @functools.cached_property
    def _kernels_GKE(self) -> list[Tensor]:
        kernel_JKE = self._kernel_JDIE.reshape(self.parents, self._fan_in, self.parent_dim)
        return list(map(self._embed_constant, np.split(kernel_JKE, self._group_starts)))

    def total(self) -> Tensor:
        poses_1BK = ops.reshape(self.poses_BDI, (1, -1, self._fan_in))
        return ops.concatenate([ops.matmul(poses_1BK, kernel) for kernel in self._kernels_GKE])

    def weighted_sum(self, coupling_JBI: Tensor) -> Tensor:
        def sum_group(coupling_GB1I: Tensor, kernel_GKE: Tensor) -> Tensor:
            shape = (kernel_GKE.shape[0], -1, self._fan_in)
            return ops.matmul(ops.reshape(coupling_GB1I * self.poses_BDI, shape), kernel_GKE)

        coupling_JB1I = ops.reshape(coupling_JBI, (self.parents, -1, 1, self.children))
        return self._map_groups(sum_group, coupling_JB1I)

    def agreement(self, parents_JBE: Tensor) -> Tensor:
        def project_group(parents_GBE: Tensor, kernel_GKE: Tensor) -> Tensor:
            projected_GBK = self._target.multiply_transposed(parents_GBE, kernel_GKE)
            shape = (kernel_GKE.shape[0], -1, self.child_dim, self.children)
            return ops.sum(ops.reshape(projected_GBK, shape) * self.poses_BDI, 2)

        return self._map_groups(project_group, parents_JBE)

    def materialize(self) -> Tensor:
        kernel_IFD = self._kernel_JDIE.transpose(2, 0, 3, 1).reshape(
            self.children, -1, self.child_dim
        )
        votes = ops.matmul(self._embed_constant(kernel_IFD), ops.transpose(self.poses_BDI))
        return ops.reshape(votes, (self.children, self.parents, self.parent_dim, -1))

    def _map_groups(self, function: Callable[[Tensor, Tensor], Tensor], x_J: Tensor) -> Tensor:
        if not self._group_starts:
            return function(x_J, self._kernels_GKE[0])
        groups = ops.split(x_J, self._group_starts)
        return ops.concatenate(
            [function(*pair) for pair in zip(groups, self._kernels_GKE, strict=True)]
        )
