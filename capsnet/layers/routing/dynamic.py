"""Routing by agreement (Sabour, Frosst and Hinton, 2017)."""

from typing import Any

from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import serializable
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.votes import Votes
from capsnet.layers.vectors import squash


@serializable
class DynamicRouting(Routing):
    """A child's coupling to a parent grows with the agreement between its vote and that parent.

    Args:
        *args: `iterations`, `use_bias` and `coupling_quantizer`, as for `Routing`.
        leaky: Whether a child may also couple to no parent.
        stop_gradient: Whether the couplings are constants in backpropagation, so that only the
            last iteration has a gradient.
        **kwargs: The arguments of `Routing`.

    Example:
        >>> from capsnet.layers import ClassCapsules
        >>> tuple(ClassCapsules(3, 4, DynamicRouting(iterations=3))(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    options = ("leaky", "stop_gradient")

    def __init__(
        self, *args: Any, leaky: bool = False, stop_gradient: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.leaky = leaky
        self.stop_gradient = stop_gradient

    def route(self, votes: Votes) -> tuple[Tensor, list[Tensor]]:
        # Logits start at zero, so the first couplings are all equal.
        logit_count = votes.parents + self.leaky
        couplings = [votes.uniform_couplings() * (votes.parents / logit_count)]
        parents_JBE = squash(self.add_bias(votes.total() / logit_count))
        # A logit is the sum of agreements with past parents, which is the agreement with their sum.
        parent_sum_JBE = ops.zeros_like(parents_JBE)
        for _ in range(self.iterations - 1):
            parent_sum_JBE += parents_JBE
            coupling_JBI = self.couple(votes.agreement(parent_sum_JBE), self.leaky)
            couplings.append(
                ops.stop_gradient(coupling_JBI) if self.stop_gradient else coupling_JBI
            )
            parents_JBE = squash(self.add_bias(votes.weighted_sum(couplings[-1])))
        return parents_JBE, couplings
