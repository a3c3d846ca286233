"""Inverted dot-product attention routing (Tsai, Srivastava, Goh and Salakhutdinov, 2020)."""

import math

from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import read_weight, serializable
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.votes import Votes
from capsnet.layers.vectors import rescale_vectors, standardize_vectors


@serializable
class InvertedRouting(Routing):
    """Agreement is not accumulated, and poses are layer-normalized instead of squashed.

    A linear readout that all parents share gives each a logit, whose sigmoid becomes the
    parent's length. It takes the arguments of `Routing`.

    Example:
        >>> from capsnet.layers import ClassCapsules
        >>> tuple(ClassCapsules(3, 4, InvertedRouting(iterations=2))(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    child_normalization = "layer_norm"

    def add_weights(self, parents: int, children: int, dim: int) -> None:
        self.gamma = self.add_weight((dim,), "ones", name="gamma")
        self.beta = self.add_weight((dim,), "zeros", name="beta")
        self.readout = self.add_weight((dim,), "glorot_uniform", name="readout")
        self.readout_bias = self.add_weight((1,), "zeros", name="readout_bias")

    def route(self, votes: Votes) -> tuple[Tensor, list[Tensor]]:
        couplings = [votes.uniform_couplings()]
        poses_JBE = self._normalize_poses(votes.total() / votes.parents)
        for _ in range(self.iterations - 1):
            couplings.append(self.couple(votes.agreement(poses_JBE / math.sqrt(votes.parent_dim))))
            poses_JBE = self._normalize_poses(votes.weighted_sum(couplings[-1]))
        logits = ops.sum(poses_JBE * read_weight(self.readout, poses_JBE), -1, keepdims=True)
        activations = ops.sigmoid(logits + read_weight(self.readout_bias, logits))
        return rescale_vectors(poses_JBE, activations), couplings

    def _normalize_poses(self, totals_JBE: Tensor) -> Tensor:
        x = standardize_vectors(self.add_bias(totals_JBE))
        return x * read_weight(self.gamma, x) + read_weight(self.beta, x)
