"""Masking: selecting the class capsules that the decoder sees.

Axes: B batch; J class capsules; E their dimensions.
"""

from keras import ops

from capsnet.backend.kernels import Tensor


def mask_top_k(scores_BJ: Tensor, count: int = 1) -> Tensor:
    """Return a float mask [B, J] that is 1 at each example's `count` highest scores."""
    _, indices = ops.top_k(scores_BJ, count)
    return ops.sum(ops.one_hot(indices, scores_BJ.shape[1]), 1)


def mask(capsules_BJE: Tensor, keep_BJ: Tensor) -> Tensor:
    """Return the capsules concatenated, [B, J * E], with zeros where `keep_BJ` is 0."""
    _, capsule_count, dim = capsules_BJE.shape
    masked = capsules_BJE * ops.cast(keep_BJ, capsules_BJE.dtype)[..., None]
    return ops.reshape(masked, (-1, capsule_count * dim))


def select_capsules(capsules_BJE: Tensor, keep_BJ: Tensor) -> Tensor:
    """Return the sum, [B, E], of the capsules for which `keep_BJ` is 1."""
    return ops.sum(ops.reshape(mask(capsules_BJE, keep_BJ), (-1, *capsules_BJE.shape[1:])), 1)
