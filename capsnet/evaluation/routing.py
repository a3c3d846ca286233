"""Statistics that show whether routing does anything. docs/analysis.md gives the formulas."""

import collections
import math
from collections.abc import Mapping

import numpy as np

_DEAD_THRESHOLD = 0.01
_MATRIX_CAPSULE_SIZE = 17  # a 4x4 pose, then the activation
_EPSILON = np.float32(1e-30)


def normalize_couplings(couplings: np.ndarray) -> np.ndarray:
    """Scale each child's `couplings` [..., parents] to sum to 1. Leaky or quantized ones do not."""
    return couplings / np.maximum(couplings.sum(-1, keepdims=True), _EPSILON)


class _RunningMoments:
    """The mean and standard deviation over examples, accumulated by batch."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: np.ndarray = np.zeros(())
        self._squares: np.ndarray = np.zeros(())

    def add_batch(self, batch: np.ndarray) -> None:
        self._count += len(batch)
        self._sums = self._sums + batch.sum(0, dtype=float)
        self._squares = self._squares + np.einsum("b...,b...->...", batch, batch, dtype=float)

    @property
    def mean(self) -> np.ndarray:
        return self._sums / self._count

    @property
    def std(self) -> np.ndarray:
        return np.sqrt((self._squares / self._count - self.mean**2).clip(0))


class RoutingStatistics:
    """Accumulates routing statistics over batches. A model without capsules has none."""

    def __init__(self) -> None:
        self._presences: dict[str, _RunningMoments] = collections.defaultdict(_RunningMoments)
        self._couplings = _RunningMoments()
        self._entropy = _RunningMoments()
        self._parent_count = 0

    def update(self, activations: Mapping[str, np.ndarray]) -> None:
        """Add one batch of named activations, as `Predictor.inspect` yields them."""
        for name, capsules in activations.items():
            if "capsules" in name:
                is_matrix = capsules.ndim == 5 and capsules.shape[-1] == _MATRIX_CAPSULE_SIZE
                presence = capsules[..., -1] if is_matrix else np.linalg.norm(capsules, axis=-1)
                self._presences[name].add_batch(presence)
        if "couplings" in activations:
            coupling_BRIJ = normalize_couplings(activations["couplings"])
            *_, child_count, self._parent_count = coupling_BRIJ.shape
            self._couplings.add_batch(coupling_BRIJ)
            terms = -coupling_BRIJ * np.log(np.maximum(coupling_BRIJ, _EPSILON))
            self._entropy.add_batch(terms.sum((2, 3), dtype=float) / child_count)

    def compute_dead_fractions(self) -> dict[str, float]:
        """Return the fraction of each layer's capsules that are never active, from the input up."""
        layers = sorted(
            self._presences.items(),
            key=lambda item: (item[0] == "class_capsules", "primary" not in item[0], item[0]),
        )
        return {
            name: float(np.mean(np.maximum(moments.mean, moments.std) < _DEAD_THRESHOLD))
            for name, moments in layers
        }

    def compute_entropy(self) -> list[float]:
        """Return a value per iteration: 1 for uniform couplings, 0 if each child has one parent."""
        if self._parent_count < 2:
            return []
        return (self._entropy.mean / math.log(self._parent_count)).tolist()

    def compute_dynamics(self) -> list[float]:
        """Return a value per iteration, which is 0 if the couplings ignore the input."""
        if self._parent_count < 2:
            return []
        max_std = math.sqrt(self._parent_count - 1) / self._parent_count
        return (self._couplings.std.mean((1, 2)) / max_std).tolist()
