"""The order of the training examples, as a function of the seed and the step."""

import functools
import math

import numpy as np

from capsnet.data.dataset import Split, get_epoch_order

# A streamed split is read in blocks of adjacent examples, which the system's read-ahead serves.
_BLOCK_BYTES = 256 << 10
_MAX_BLOCK_SIZE = 16
# Blocks are mixed within a window that the page cache can hold.
_WINDOW_BYTES = 256 << 20
_MAX_WINDOW_BATCHES = 64


class BatchSampler:
    """Gives each step's example indices. A batch that ends one epoch starts the next.

    Args:
        split: The training split.
        batch_size: The global batch size.
        seed: The run's seed.
    """

    def __init__(self, split: Split, batch_size: int, seed: int) -> None:
        self._split, self._batch_size, self._seed = split, batch_size, seed
        self._get_order = functools.lru_cache(3)(self._compute_order)

    def get_indices(self, step: int) -> np.ndarray:
        """Return the `batch_size` indices of `step`."""
        count = len(self._split)
        first_epoch, offset = divmod(step * self._batch_size, count)
        end = offset + self._batch_size
        return np.concatenate(
            [
                self._get_order(first_epoch + index)[max(0, offset - start) : end - start]
                for index, start in enumerate(range(0, end, count))
            ]
        )

    def _compute_order(self, epoch: int) -> np.ndarray:
        count = len(self._split)
        if not self._split.streamed:
            return get_epoch_order(count, self._seed, epoch)
        image_bytes = self._split.images[np.arange(1)].nbytes
        block_size = max(1, min(_MAX_BLOCK_SIZE, _BLOCK_BYTES // image_bytes))
        blocks = get_epoch_order(math.ceil(count / block_size), self._seed, epoch)
        order = (blocks[:, None] * block_size + np.arange(block_size)).ravel()
        order = order[order < count]
        window = max(2, min(_MAX_WINDOW_BATCHES * self._batch_size, _WINDOW_BYTES // image_bytes))
        random = np.random.default_rng([self._seed, epoch, 2])
        for start in range(0, count, window):
            random.shuffle(order[start : start + window])
        return order
