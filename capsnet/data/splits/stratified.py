"""Stratified draws and folds that keep duplicates and groups together.

A unit is a set of examples that must share a split. Units are ordered by a hash of their contents
or of their group's name, so renaming files changes nothing, and adding a file moves few others.
"""

import itertools
from typing import NamedTuple

import numpy as np

from capsnet.data.info import NO_LABEL
from capsnet.data.keys import NO_GROUP, ExampleKeys


class Units(NamedTuple):
    """The units of N examples, numbered in hash order.

    Attributes:
        members: The unit of each example, [N].
        sizes: The number of examples in each unit.
        strata: The rarest class in each unit, or `NO_LABEL`.
    """

    members: np.ndarray
    sizes: np.ndarray
    strata: np.ndarray

    def mark_units(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the units that have an example in `mask`."""
        return np.bincount(self.members[mask], minlength=len(self.sizes)) > 0


def create_units(keys: ExampleKeys, labels: np.ndarray) -> Units:
    """Join the examples that are identical or in one group. `labels` is [N, K]."""
    unit_hashes = np.where(keys.groups != NO_GROUP, keys.groups, keys.source_hashes)
    _, members, sizes = np.unique(
        _join_duplicates(unit_hashes, keys.pixel_hashes), return_inverse=True, return_counts=True
    )
    examples, columns = np.nonzero(labels != NO_LABEL)
    classes = labels[examples, columns]
    by_rarity = np.argsort(np.bincount(classes), kind="stable")
    ranks = np.full(len(sizes), len(by_rarity))
    np.minimum.at(ranks, members[examples], np.argsort(by_rarity)[classes])
    return Units(members, sizes, np.append(by_rarity, NO_LABEL)[ranks])


def _join_duplicates(unit_hashes: np.ndarray, pixel_hashes: np.ndarray) -> np.ndarray:
    """Give units that share an image their smallest hash, by union-find."""
    order = np.argsort(pixel_hashes)
    pixels, units = pixel_hashes[order], unit_hashes[order]
    links = np.flatnonzero((pixels[1:] == pixels[:-1]) & (units[1:] != units[:-1]))
    if not len(links):
        return unit_hashes
    parents: dict[int, int] = {}

    def find_root(node: int) -> int:
        while (parent := parents.get(node, node)) != node:
            parents[node] = parents.get(parent, parent)
            node = parent
        return node

    for first, second in zip(units[links].tolist(), units[links + 1].tolist(), strict=True):
        root, other = sorted((find_root(first), find_root(second)))
        parents[other] = root
    return np.array(list(map(find_root, unit_hashes.tolist())), np.uint64)


def _list_strata(units: Units, is_available: np.ndarray) -> list[np.ndarray]:
    """Return the available units of each stratum, in hash order."""
    indices = np.flatnonzero(is_available)
    indices = indices[np.argsort(units.strata[indices], kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(units.strata[indices])) + 1)


def draw_units(
    units: Units, is_available: np.ndarray, fraction: float, priority: np.ndarray
) -> np.ndarray:
    """Draw about `fraction` of each stratum's examples, and leave each at least one unit.

    Args:
        units: All units.
        is_available: A mask of the units that are still in the training split.
        fraction: Of the available examples.
        priority: For each unit: lower values are drawn first, and infinity never.

    Returns:
        A mask of the drawn units.
    """
    is_drawn = np.zeros(len(units.sizes), bool)
    for stratum in _list_strata(units, is_available):
        target = fraction * units.sizes[stratum].sum()
        candidates = stratum[np.isfinite(priority[stratum])]
        is_oversized = units.sizes[candidates] > max(1, 2 * target)
        candidates = candidates[np.lexsort((priority[candidates], is_oversized))]
        if len(candidates):
            count = 1 + int(np.abs(np.cumsum(units.sizes[candidates]) - target).argmin())
            is_drawn[candidates[: min(count, len(stratum) - 1)]] = True
    return is_drawn


def assign_folds(units: Units, fold_count: int) -> np.ndarray:
    """Return the fold of each unit. Each fold has about an equal part of each stratum."""
    folds = np.zeros(len(units.sizes), int)
    strata = _list_strata(units, np.ones(len(folds), bool))
    for stratum, offset in zip(strata, itertools.count()):
        sizes = units.sizes[stratum]
        parts = (fold_count * (np.cumsum(sizes) - sizes / 2) // sizes.sum()).astype(int)
        if len(np.unique(parts)) < min(fold_count, len(stratum)):  # the groups are uneven
            parts = np.arange(len(stratum)) * fold_count // len(stratum)
        # The offset spreads the strata's remainders over the folds.
        folds[stratum] = (parts + offset) % fold_count
    return folds
