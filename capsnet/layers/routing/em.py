"""Routing by expectation-maximization (Hinton, Sabour and Frosst, 2018).

N runs over examples and positions.
"""

import math
from collections.abc import Callable
from typing import Any

from keras import initializers, ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import read_weight, serializable, serialize_non_default
from capsnet.layers.routing.base import Routing
from capsnet.layers.routing.moments import evaluate_quadratic, sum_moments
from capsnet.layers.routing.votes import Votes
from capsnet.layers.vectors import EPSILON, compute_logsumexp, length, rescale_vectors

_MEAN_ASSIGNMENT = 100  # costs are scaled as if this many children were assigned to a parent
_BETA_A_UNIT = 1000  # about the temperature, which would otherwise keep beta_a from learning


class GaussianRouting(Routing):
    """The base class of algorithms that cluster votes, and give each parent an activation.

    A subclass implements `cluster_votes`, and can then also route matrix capsules. Among vector
    capsules, the length is the activation, of children and of parents.
    """

    #: A matrix capsule layer sets this before it builds the routing.
    routes_matrices = False

    def estimate_workspace_size(self, vote_count: int, child_dim: int, dim: int) -> int:
        return vote_count * (2 * self.iterations + 1) * (dim + 4)

    def route(self, votes: Votes) -> tuple[Tensor, list[Tensor]]:
        activations_IB = ops.transpose(length(votes.poses_BDI, axis=1))
        return self.to_vectors(*self.cluster_votes(votes.materialize(), activations_IB))

    def to_vectors(
        self, means_JEB: Tensor, activations_JB: Tensor, couplings: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Convert the result of `cluster_votes` to that of `route`."""
        means_JBE = ops.cast(ops.transpose(means_JEB, (0, 2, 1)), self.compute_dtype)
        parents_JBE = rescale_vectors(self.add_bias(means_JBE), ops.expand_dims(activations_JB, 2))
        return parents_JBE, [ops.transpose(coupling, (1, 2, 0)) for coupling in couplings]

    def cluster_votes(
        self,
        votes_IJEN: Tensor,
        activations_IN: Tensor,
        merge_windows: Callable[[Tensor], Tensor] | None = None,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Fit one Gaussian per parent to its votes, in float32.

        Args:
            votes_IJEN: The votes.
            activations_IN: The children's activations.
            merge_windows: Where parents at several positions share a child, this maps the
                child's log normalizer in each window, [I, N], to that over all windows.

        Returns:
            The parents' poses [J, E, N], their activations [J, N], and the couplings [I, J, N]
            of each iteration.
        """
        raise NotImplementedError

    def normalize_logits(
        self, logits_IJN: Tensor, merge_windows: Callable[[Tensor], Tensor] | None
    ) -> Tensor:
        """Return the couplings [I, J, N]: a softmax over all parents that see each child."""
        normalizer_IN = compute_logsumexp(logits_IJN, 1)
        normalizer_IN = merge_windows(normalizer_IN) if merge_windows else normalizer_IN
        coupling_IJN = ops.exp(logits_IJN - ops.expand_dims(normalizer_IN, 1))
        return self.quantize_couplings(coupling_IJN, (0, 1))


@serializable
class EMRouting(GaussianRouting):
    """Each parent fits a Gaussian to its votes, and is active if they are tightly clustered.

    Args:
        *args: `iterations`, `use_bias` and `coupling_quantizer`, as for `Routing`.
        variance_floor: Added to each variance. The authors' 5e-4 needs many children: with few,
            a parent collapses onto one vote and learning stops.
        max_cost_parents: Costs are scaled by parents / children. If this is not 0, it limits the
            parent count in that ratio, so that a parent which wins many children among very
            many parents does not saturate.
        **kwargs: The arguments of `Routing`.

    Example:
        >>> from capsnet.layers import ClassCapsules
        >>> tuple(ClassCapsules(3, 4, EMRouting(iterations=2))(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    options = ("variance_floor",)

    def __init__(
        self, *args: Any, variance_floor: float = 0.3, max_cost_parents: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.variance_floor = variance_floor
        self.max_cost_parents = max_cost_parents

    def add_weights(self, parents: int, children: int, dim: int) -> None:
        # With many classes, each parent is assigned little, and training would stall. So per
        # decade above ten, parents start less active, and more sensitive to their assignment.
        decades = 0 if self.routes_matrices else max(0, math.log10(parents / 10))
        beta_a, beta_u = (
            initializers.Constant(-1 - 2 * decades),
            initializers.Constant(-5 * decades),
        )
        self.beta_a = self.add_weight((parents, 1), beta_a, autocast=False, name="beta_a")
        self.beta_u = self.add_weight((parents, 1, 1), beta_u, autocast=False, name="beta_u")

    def cluster_votes(
        self,
        votes_IJEN: Tensor,
        activations_IN: Tensor,
        merge_windows: Callable[[Tensor], Tensor] | None = None,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        votes_IJEN = ops.cast(votes_IJEN, "float32")
        children, parents = votes_IJEN.shape[:2]
        activations_I1N = ops.expand_dims(ops.cast(activations_IN, "float32"), 1)
        beta_a = _BETA_A_UNIT * read_weight(self.beta_a, votes_IJEN)
        # With more parents than children, a larger scale would saturate any parent that wins one.
        cost_parents = min(parents, self.max_cost_parents or parents)
        cost_scale = _MEAN_ASSIGNMENT * min(1, cost_parents / children)
        logits_IJN = ops.tile(ops.zeros_like(activations_I1N), (1, parents, 1))
        couplings = []
        for iteration in range(1, self.iterations + 1):
            couplings.append(self.normalize_logits(logits_IJN, merge_windows))

            weights_IJN = couplings[-1] * activations_I1N
            counts_JN = ops.sum(weights_IJN, 0)
            moments = sum_moments(votes_IJEN, weights_IJN)
            moments = moments / (ops.expand_dims(counts_JN, 1) + EPSILON)
            means_JEN, squares_JEN = ops.unstack(moments, 2)
            variances_JEN = ops.relu(squares_JEN - ops.square(means_JEN)) + self.variance_floor
            log_stddevs_JEN = 0.5 * ops.log(variances_JEN)
            unit_costs_JN = ops.sum(log_stddevs_JEN + read_weight(self.beta_u, votes_IJEN), 1)
            costs_JN = cost_scale * counts_JN * unit_costs_JN
            activations_JN = ops.sigmoid(0.01 * (1 - 0.95**iteration) * (-costs_JN + beta_a))

            if iteration < self.iterations:
                linear_JEN = means_JEN / variances_JEN
                constant_JN = ops.sum(0.5 * linear_JEN * means_JEN + log_stddevs_JEN, 1)
                factors = ops.stack([linear_JEN, -0.5 / variances_JEN])
                logits_IJN = evaluate_quadratic(votes_IJEN, factors)
                logits_IJN += ops.log(activations_JN + EPSILON) - constant_JN
        return means_JEN, activations_JN, couplings

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | serialize_non_default(self, max_cost_parents=0)
