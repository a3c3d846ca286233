"""Kernel initializers."""

import random
from typing import Any

import keras
import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.common import Shape, serializable

_MEAN_REMOVAL = 0.99  # not 1, which would leave a filter of one weight at zero


@serializable
class LocalizedFilters(keras.initializers.Initializer):
    """Random high-pass filters, each under a Gaussian window at a random position in the kernel.

    A large random kernel on raw pixels responds mostly to brightness, and needs many epochs to
    become an edge or texture detector. These filters start as such detectors.

    Args:
        radius: The window's standard deviation, in pixels.
        norm: The Euclidean norm of each filter.
        seed: The random seed. Default: drawn from Python's generator.

    Example:
        >>> kernel = np.asarray(LocalizedFilters(norm=3)((9, 9, 1, 2)))
        >>> np.sum(kernel**2, (0, 1, 2)).round(3).tolist()
        [9.0, 9.0]
    """

    def __init__(self, radius: float = 1.0, norm: float = 3.0, seed: int | None = None) -> None:
        self.radius, self.norm = radius, norm
        self.seed = random.getrandbits(31) if seed is None else seed

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        """Return a kernel of `shape`, which is (height, width, channels, filters)."""
        generator = np.random.default_rng(self.seed)
        window = np.ones(shape)
        for axis, size in enumerate(shape[:2]):
            positions = np.arange(size).reshape([-1 if n == axis else 1 for n in range(4)])
            margin = min(self.radius, (size - 1) / 2)
            centers = generator.uniform(margin, size - 1 - margin, shape[3])
            window *= np.exp(-0.5 * np.square((positions - centers) / self.radius))
        kernel = window * generator.standard_normal(shape)
        kernel -= _MEAN_REMOVAL * window * kernel.sum((0, 1, 2)) / window.sum((0, 1, 2))
        kernel *= self.norm / np.sqrt(np.square(kernel).sum((0, 1, 2)))
        return ops.convert_to_tensor(kernel, dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {"radius": self.radius, "norm": self.norm, "seed": self.seed}
