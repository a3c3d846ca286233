"""The matrix operations of Muon (Jordan et al., 2024), and its restriction to smooth kernels."""

import collections
import math
from collections.abc import Mapping

import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor, uses_accelerator

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 4
_ADAM_UPDATE_RMS = 0.2
_RETAINED_FREQUENCY_FRACTION = 4 / 9


def create_low_pass_basis(size: int) -> np.ndarray:
    """Return the low spatial frequencies of a kernel's axis, as a matrix [frequencies, size].

    The rows are orthonormal DCT-II vectors, attenuated as by a Gaussian blur of one position.
    """
    frequencies = np.pi * np.arange(math.ceil(size * _RETAINED_FREQUENCY_FRACTION))[:, None] / size
    cosines = np.cos(frequencies * (np.arange(size) + 0.5))
    gains = np.exp(-np.square(frequencies) / 2)
    return gains * cosines / np.linalg.norm(cosines, axis=1, keepdims=True)


def orthogonalize_updates(updates: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Bring the singular values of each update, as a matrix [fan-in, filters], close to 1.

    The Newton-Schulz iteration runs on the smaller Gram matrix. The results are scaled to the
    typical size of Adam's updates, so that one learning rate serves both.
    """
    matrices, groups = {}, collections.defaultdict(dict)  # type: ignore[var-annotated]
    for name, update in updates.items():
        x = ops.reshape(update, (-1, update.shape[-1]))
        matrices[name] = x = x * ops.rsqrt(ops.sum(ops.square(x)) + 1e-30)
        gram = ops.transpose(x) @ x if x.shape[0] >= x.shape[1] else x @ ops.transpose(x)
        # On a GPU, the number of kernel launches matters more than the padding.
        groups[0 if uses_accelerator() else gram.shape[0]][name] = gram

    results = {}
    for grams in groups.values():
        size = max(gram.shape[0] for gram in grams.values())
        padded = [ops.pad(gram, [(0, size - gram.shape[0])] * 2) for gram in grams.values()]
        factors = ops.unstack(_iterate_newton_schulz(ops.stack(padded)))
        for name, factor in zip(grams, factors, strict=True):
            x = matrices[name]
            factor = factor[: min(x.shape), : min(x.shape)]
            factor *= _ADAM_UPDATE_RMS * math.sqrt(max(x.shape))
            orthogonal = x @ factor if x.shape[0] >= x.shape[1] else factor @ x
            results[name] = ops.reshape(orthogonal, updates[name].shape)
    return results


def _iterate_newton_schulz(grams: Tensor) -> Tensor:
    """Return the approximate inverse square roots of a batch of Gram matrices."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    scaled_identity = a * np.eye(grams.shape[1], dtype="float32")
    product = None
    for _ in range(_NEWTON_SCHULZ_STEPS):
        factor = b * grams + c * (grams @ grams) + scaled_identity
        grams, product = factor @ grams @ factor, factor if product is None else factor @ product
    return product
