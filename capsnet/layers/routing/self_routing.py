"""Self-routing (Hahn, Pyeon and Kim, 2019)."""

from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic
from capsnet.layers.common import read_weight, serializable
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.votes import Votes, multiply_small_matrices
from capsnet.layers.vectors import EPSILON, length, rescale_vectors


@serializable
class SelfRouting(Routing):
    """One pass, in which each child computes its couplings from its own pose, as a learned gate.

    A child's length is its activation. A parent's activation, which becomes its length, is the
    fraction of all child activation that is routed to it. It takes the arguments of `Routing`.

    Example:
        >>> from capsnet.layers import ClassCapsules
        >>> tuple(ClassCapsules(3, 4, SelfRouting())(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    iterative = False
    has_exclusive_parents = True

    def add_weights(self, parents: int, children: int, dim: int) -> None:
        self.gate = self.add_weight((parents, self.child_dim, children), "zeros", name="gate")
        self.gate_bias = self.add_weight((parents, 1, children), "zeros", name="gate_bias")

    def route(self, votes: Votes) -> tuple[Tensor, list[Tensor]]:
        poses_BDI = votes.poses_BDI
        gate_IJD = ops.transpose(self.gate, (2, 0, 1))
        gate_IJD = ops.convert_to_numpy(gate_IJD) if is_symbolic(poses_BDI) else gate_IJD
        logits_IJB = multiply_small_matrices(gate_IJD, ops.transpose(poses_BDI))
        logits_JBI = ops.transpose(logits_IJB, (1, 2, 0)) + read_weight(self.gate_bias, poses_BDI)
        coupling_JBI = self.couple(logits_JBI)

        activations_BI = length(poses_BDI, axis=1)
        weights_JBI = ops.cast(coupling_JBI, "float32") * activations_BI
        totals_JB1 = ops.sum(weights_JBI, 2, keepdims=True)
        sums_JBE = votes.weighted_sum(ops.cast(weights_JBI, poses_BDI.dtype))
        means_JBE = ops.cast(ops.cast(sums_JBE, "float32") / (totals_JB1 + EPSILON), sums_JBE.dtype)
        activations_JB1 = totals_JB1 / ops.sum(activations_BI, 1, keepdims=True)
        return rescale_vectors(self.add_bias(means_JBE), activations_JB1), [coupling_JBI]
