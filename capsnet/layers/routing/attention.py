"""Self-attention routing, from Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

import math

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import read_weight, serializable
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.votes import Votes
from capsnet.layers.vectors import exponential_squash


@serializable
class AttentionRouting(Routing):
    """One pass, in which a vote's coupling grows with its similarity to the parent's other votes.

    It takes the arguments of `Routing`.

    Example:
        >>> from keras import ops
        >>> from capsnet.layers import ClassCapsules
        >>> tuple(ClassCapsules(3, 4, AttentionRouting())(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    iterative = False

    def add_weights(self, parents: int, children: int, dim: int) -> None:
        self.prior = self.add_weight((parents, 1, children), "zeros", name="prior")

    def route(self, votes: Votes) -> tuple[Tensor, list[Tensor]]:
        coupling_JBI = self.couple(votes.agreement(votes.total() / math.sqrt(votes.parent_dim)))
        totals_JBE = votes.weighted_sum(coupling_JBI + read_weight(self.prior, coupling_JBI))
        return exponential_squash(self.add_bias(totals_JBE)), [coupling_JBI]
