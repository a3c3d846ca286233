"""Uniform couplings: the ablation that shows what routing contributes."""

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import serializable
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.votes import Votes
from capsnet.layers.vectors import squash


@serializable
class UniformRouting(Routing):
    """Every coupling coefficient is 1 / parents.

    It takes the arguments of `Routing`.

    Example:
        >>> from keras import ops
        >>> from capsnet.layers import ClassCapsules
        >>> tuple(ClassCapsules(3, 4, UniformRouting())(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    iterative = False

    def route(self, votes: Votes) -> tuple[Tensor, list[Tensor]]:
        return squash(self.add_bias(votes.total() / votes.parents)), [votes.uniform_couplings()]
