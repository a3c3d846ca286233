"""Passes over materialized votes, for the routing algorithms that fit Gaussians to them.

Both steps of such an algorithm, and their gradients, are sums of votes and of squared votes, so
the differences from each mean are never stored. Votes are [I, J, E, N], where N runs over
examples and positions, so that every sum adds long contiguous rows.
"""

from keras import ops

from capsnet.backend.kernels import (
    Tensor,
    attach_gradient,
    fuse_with_xla,
    is_symbolic,
    is_tensorflow_cpu,
)

_MAX_UNROLLED_CHILDREN = 9


def _should_unroll(votes_IJEN: Tensor) -> bool:
    """Only on TensorFlow's CPU path. A GPU fuses reductions, and an export has no XLA."""
    return is_tensorflow_cpu() and not is_symbolic(votes_IJEN)


@fuse_with_xla
def _sum_moments_in_groups(votes_IJEN: Tensor, weights_IJN: Tensor) -> tuple[Tensor, Tensor]:
    """XLA's reductions are slow on a CPU, so it only adds small, unrolled groups of children."""
    children, parents, dim, _ = votes_IJEN.shape
    size = max(n for n in range(1, _MAX_UNROLLED_CHILDREN + 1) if children % n == 0)
    votes = ops.reshape(votes_IJEN, (children // size, size, parents, dim, -1))
    weights = ops.reshape(weights_IJN, (children // size, size, parents, 1, -1))
    pairs = [(votes[:, i], weights[:, i]) for i in range(size)]
    return sum(w * v for v, w in pairs), sum(w * v * v for v, w in pairs)


def _sum_moments(votes_IJEN: Tensor, weights_IJN: Tensor) -> Tensor:
    if not _should_unroll(votes_IJEN):
        weighted = ops.expand_dims(weights_IJN, 2) * votes_IJEN
        return ops.stack([ops.sum(weighted, 0), ops.sum(weighted * votes_IJEN, 0)])
    return ops.stack([ops.sum(part, 0) for part in _sum_moments_in_groups(votes_IJEN, weights_IJN)])


@fuse_with_xla
def _evaluate_quadratic(votes_IJEN: Tensor, factors_2JEN: Tensor) -> Tensor:
    if not _should_unroll(votes_IJEN):
        linear_JEN, quadratic_JEN = ops.unstack(factors_2JEN, 2)
        return ops.sum((linear_JEN + quadratic_JEN * votes_IJEN) * votes_IJEN, 2)
    return sum(
        (factors_2JEN[0, :, e] + factors_2JEN[1, :, e] * votes_IJEN[:, :, e]) * votes_IJEN[:, :, e]
        for e in range(votes_IJEN.shape[2])
    )


@fuse_with_xla
def _compute_vote_gradient(votes_IJEN: Tensor, weights_IJN: Tensor, factors_2JEN: Tensor) -> Tensor:
    return weights_IJN[:, :, None] * (factors_2JEN[0] + 2 * factors_2JEN[1] * votes_IJEN)


#: (votes, weights [I, J, N]) -> [2, J, E, N]: the weighted sums of votes and of squared votes.
sum_moments = attach_gradient(
    _sum_moments,
    lambda upstream, votes, weights: (
        _compute_vote_gradient(votes, weights, upstream),
        _evaluate_quadratic(votes, upstream),
    ),
)
#: (votes, factors [2, J, E, N]) -> [I, J, N]: the sum over E of factors · (vote, vote²).
evaluate_quadratic = attach_gradient(
    _evaluate_quadratic,
    lambda upstream, votes, factors: (
        _compute_vote_gradient(votes, upstream, factors),
        _sum_moments(votes, upstream),
    ),
)
