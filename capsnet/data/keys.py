"""What identifies each example of a split: its id, its content hashes and its group."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from capsnet.data.labels import get_class_key, is_missing_value

#: The group of an example that belongs to none.
NO_GROUP = 0
_CHUNK_BYTES = 1 << 20


class ExampleKeys(NamedTuple):
    """One entry per example in each array.

    Attributes:
        ids: Its file, as a string or as bytes, or its index as stored.
        source_hashes: uint64 hashes of the bytes as stored. They depend on no setting and no file
            name, so they order the examples when a split is drawn.
        pixel_hashes: uint64 hashes of the decoded pixels. Duplicates have equal ones.
        groups: uint64 hashes of its patient or source, or `NO_GROUP`.
    """

    ids: np.ndarray
    source_hashes: np.ndarray
    pixel_hashes: np.ndarray
    groups: np.ndarray

    def select(self, indices: np.ndarray) -> ExampleKeys:
        """Return the keys of the examples at `indices`."""
        return ExampleKeys(*(column[indices] for column in self))


class SeenExamples(NamedTuple):
    """The hashes of the examples that a run or its ancestors trained on, and validated on."""

    trained: np.ndarray
    validated: np.ndarray

    def merge(self, other: SeenExamples) -> SeenExamples:
        """Return the union with `other`."""
        return SeenExamples(*map(np.union1d, self, other, strict=True))


def list_hashes(keys: ExampleKeys) -> np.ndarray:
    """Return the distinct source and pixel hashes of `keys`."""
    return np.union1d(keys.source_hashes, keys.pixel_hashes)


def match_hashes(keys: ExampleKeys, hashes: np.ndarray) -> np.ndarray:
    """Return a mask of the examples whose source hash or pixel hash is in `hashes`."""
    return np.isin(keys.source_hashes, hashes) | np.isin(keys.pixel_hashes, hashes)


def hash_bytes(data: Any) -> bytes:
    """Return a 64-bit hash of the buffer `data`."""
    return hashlib.sha256(data).digest()[:8]


def join_hashes(hashes: Iterable[bytes]) -> np.ndarray:
    """Return results of `hash_bytes` as a uint64 array."""
    return np.fromiter(hashes, "S8").view("<u8")


def hash_images(images: Any) -> np.ndarray:
    """Return the uint64 hash of each example in `images` [N, ...]."""
    count = images.shape[0]
    step = max(1, _CHUNK_BYTES // max(1, int(np.prod(images.shape[1:]))))
    hashes = np.empty(count, np.uint64)
    for start in range(0, count, step):
        indices = np.arange(start, min(start + step, count))
        hashes[indices] = join_hashes(map(hash_bytes, np.ascontiguousarray(images[indices])))
    return hashes


def hash_groups(groups: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Return the uint64 hash of each group name. None and missing values become `NO_GROUP`."""
    names = groups.tolist() if isinstance(groups, np.ndarray) else groups
    hashes = {}
    for name in set(names):
        text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
        is_missing = name is None or is_missing_value(text)
        hashes[name] = bytes(8) if is_missing else hash_bytes(ascii(get_class_key(text)).encode())
    return join_hashes(hashes[name] for name in names)


def create_keys(
    source_hashes: np.ndarray,
    pixel_hashes: np.ndarray,
    ids: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> ExampleKeys:
    """Return `ExampleKeys` in which `ids` defaults to the indices, and `groups` to none."""
    count = len(source_hashes)
    return ExampleKeys(
        np.arange(count) if ids is None else ids,
        source_hashes,
        pixel_hashes,
        np.full(count, NO_GROUP, np.uint64) if groups is None else groups,
    )
