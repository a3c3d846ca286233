"""Spatially disjoint splits of a scene: patches of different splits share no pixel."""

import math

import numpy as np

_MAX_BLOCKS = 400
_MIN_KEPT_FRACTION = 0.4  # of each class, for training, after each draw


def mark_overlapping(centers: np.ndarray, is_source: np.ndarray, patch_size: int) -> np.ndarray:
    """Return a mask of the `centers` [N, 2] whose patch overlaps one in the mask `is_source`."""
    from scipy import ndimage  # slow to import

    grid = np.zeros(centers.max(axis=0) + 1, bool)
    grid[tuple(centers[is_source].T)] = True
    return ndimage.maximum_filter(grid, 2 * patch_size - 1, mode="constant")[tuple(centers.T)]


def draw_blocks(
    centers: np.ndarray,
    classes: np.ndarray,
    is_candidate: np.ndarray,
    fraction: float,
    patch_size: int,
) -> np.ndarray:
    """Hold out square blocks of the scene, until they have about `fraction` of each class.

    A held-out block also removes the training pixels within `patch_size` of it. The next block is
    the one that fills the classes' quotas most for the training pixels that it removes. A class
    that is too small to be on both sides of that buffer stays in training.

    Args:
        centers: The (row, column) of each labeled pixel, [N, 2].
        classes: Their classes, [N].
        is_candidate: A mask of the pixels that may be held out.
        fraction: The fraction of each class to hold out.
        patch_size: The side of a patch.

    Returns:
        A mask of the held-out pixels.
    """
    side = max(patch_size, math.ceil(math.sqrt(np.prod(centers.max(axis=0) + 1) / _MAX_BLOCKS)))
    _, blocks = np.unique(centers // side, axis=0, return_inverse=True)
    members = [
        np.flatnonzero((blocks == b) & is_candidate) for b in np.unique(blocks[is_candidate])
    ]
    buffers = [_list_neighbors(centers, indices, patch_size) for indices in members]
    totals = np.maximum(np.bincount(classes), 1)

    def count_classes(indices: np.ndarray) -> np.ndarray:
        return np.bincount(classes[indices], minlength=len(totals))

    quotas, sizes = fraction * totals, list(map(count_classes, members))
    floors = np.ceil(_MIN_KEPT_FRACTION * (1 - fraction) * np.bincount(classes))
    is_held_out, is_training = np.zeros(len(centers), bool), np.ones(len(centers), bool)
    remaining = set(range(len(members)))
    while remaining:
        deficits = (quotas - count_classes(np.flatnonzero(is_held_out))).clip(0)
        training_counts = count_classes(np.flatnonzero(is_training))
        scores = {}
        for block in sorted(remaining):
            losses = count_classes(buffers[block][is_training[buffers[block]]])
            gain = (np.minimum(sizes[block], deficits) / quotas).sum()
            if gain > 0 and (training_counts - losses >= floors).all():
                scores[block] = gain / ((losses / totals).sum() + 1e-9)
        if not scores:
            break
        best = max(scores, key=scores.__getitem__)
        is_held_out[members[best]], is_training[buffers[best]] = True, False
        remaining = scores.keys() - {best}
    return is_held_out


def _list_neighbors(centers: np.ndarray, indices: np.ndarray, patch_size: int) -> np.ndarray:
    """Return the indices of the `centers` within `patch_size` of the bounding box of `indices`."""
    top_left, bottom_right = centers[indices].min(axis=0), centers[indices].max(axis=0)
    is_near = (centers > top_left - patch_size) & (centers < bottom_right + patch_size)
    return np.flatnonzero(is_near.all(axis=1))
