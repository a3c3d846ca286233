"""Variational Bayes routing (Ribeiro, Leontidis and Kollias, 2020).

N runs over examples and positions.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import initializers, ops

from capsnet.backend.kernels import Tensor, is_symbolic
from capsnet.layers.common import serializable
from capsnet.layers.normalization import BatchNormalization
from capsnet.layers.routing.em import GaussianRouting
from capsnet.layers.routing.moments import evaluate_quadratic, sum_moments

_DIGAMMA_SHIFT = 3
_MIN_CHILDREN_PER_PARENT = 4


def compute_digamma(x: Tensor) -> Tensor:
    """Return the digamma function of `x` >= 1 to 1e-6, from operations that every export has."""
    shifted = x + _DIGAMMA_SHIFT
    inverse = 1 / shifted
    series = ops.log(shifted) - inverse * (1 / 2 + inverse * (1 / 12 - ops.square(inverse) / 120))
    return series - sum(1 / (x + offset) for offset in range(_DIGAMMA_SHIFT))


@serializable
class VariationalBayesRouting(GaussianRouting):
    """Fits a Gaussian mixture with Dirichlet and Gaussian-Wishart priors to the votes.

    The priors prevent the variance collapse of EM routing. A parent's activation falls with its
    expected mixing weight times its entropy. That product is batch-normalized per parent type,
    and the learned scale and offset follow the normalization, which would otherwise cancel them.
    It takes the arguments of `Routing`.

    Example:
        >>> from capsnet.layers import ClassCapsules
        >>> tuple(ClassCapsules(3, 4, VariationalBayesRouting())(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation_norm = BatchNormalization(
            epsilon=1e-5,
            beta_initializer=initializers.Constant(-1),
            dtype="float32",
            name="activation_norm",
        )

    def add_weights(self, parents: int, children: int, dim: int) -> None:
        if not self.activation_norm.built:
            # With few children per parent, the priors keep the entropy positive, so a parent that
            # wins children would become less active. The learned scale then starts negative.
            sign = -1 if children < _MIN_CHILDREN_PER_PARENT * parents else 1
            self.activation_norm.gamma_initializer = initializers.Constant(sign)
            self.activation_norm.build((None, parents))

    def cluster_votes(
        self,
        votes_IJEN: Tensor,
        activations_IN: Tensor,
        merge_windows: Callable[[Tensor], Tensor] | None = None,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        votes_IJEN = ops.cast(votes_IJEN, "float32")
        _, parents, dim, _ = votes_IJEN.shape
        activations_I1N = ops.expand_dims(ops.cast(activations_IN, "float32"), 1)
        half_offsets_E1 = np.arange(dim, dtype="float32")[:, None] / 2
        logits_IJN = ops.tile(ops.zeros_like(activations_I1N), (1, parents, 1))
        couplings = []
        for iteration in range(1, self.iterations + 1):
            couplings.append(self.normalize_logits(logits_IJN, merge_windows))

            # The posterior, from priors with mean 0, count 1, scatter 1 and dim + 1 degrees of
            # freedom. The scatter includes the prior mean's term, which cancels every 1 / count.
            weights_IJN = couplings[-1] * activations_I1N
            counts_J1N = 1 + ops.expand_dims(ops.sum(weights_IJN, 0), 1)
            degrees_J1N = counts_J1N + dim
            sums_JEN, squares_JEN = ops.unstack(sum_moments(votes_IJEN, weights_IJN), 2)
            means_JEN = sums_JEN / counts_J1N
            scatter_JEN = 1 + ops.relu(squares_JEN - sums_JEN * means_JEN)

            total_11N = ops.sum(counts_J1N, 0, keepdims=True)
            log_mixing_JN = ops.squeeze(compute_digamma(counts_J1N) - compute_digamma(total_11N), 1)
            log_precisions_JEN = compute_digamma(degrees_J1N / 2 - half_offsets_E1)
            log_determinant_JN = ops.sum(log_precisions_JEN + ops.log(2 / scatter_JEN), 1)

            if iteration < self.iterations:
                precisions_JEN = degrees_J1N / scatter_JEN
                linear_JEN = precisions_JEN * means_JEN
                constant_JN = ops.sum(linear_JEN * means_JEN + 1 / counts_J1N, 1)
                factors = ops.stack([linear_JEN, -0.5 * precisions_JEN])
                logits_IJN = evaluate_quadratic(votes_IJEN, factors)
                logits_IJN += log_mixing_JN + 0.5 * (log_determinant_JN - constant_JN)

        entropy_JN = 0.5 * (dim * math.log(2 * math.pi * math.e) - log_determinant_JN)
        # The constant factor keeps the normalization's epsilon negligible for any layer size.
        evidence_NJ = ops.transpose(-parents / dim * ops.exp(log_mixing_JN) * entropy_JN)
        normalize = self.activation_norm.call if is_symbolic(evidence_NJ) else self.activation_norm
        return means_JEN, ops.transpose(ops.sigmoid(normalize(evidence_NJ))), couplings
