"""`Dataset` and `Split`: the one form that every reader gives."""

import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from capsnet.data.images.values import fit_value_range
from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.data.keys import ExampleKeys, SeenExamples, create_keys, hash_images
from capsnet.utils.shapes import ImageShape

type Batch = tuple[np.ndarray, np.ndarray | None]
#: Generates the examples at some indices: their parts [B, parts, H, W, C], and their labels.
type ExampleGenerator = Callable[[np.ndarray, np.random.RandomState], tuple[np.ndarray, np.ndarray]]


def merge_parts(parts: np.ndarray) -> np.ndarray:
    """Sum `parts` [B, parts, H, W, C] to images, saturating at 255 (uint8) or at 1 (float)."""
    if parts.dtype != np.uint8:
        return parts.sum(axis=1).clip(max=1)
    return parts.sum(axis=1, dtype=np.uint16).clip(max=255).astype(np.uint8)


def get_epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    """Return the permutation of `count` indices that `seed` gives for `epoch`."""
    return np.random.default_rng([seed, epoch, 0]).permutation(count)


class Images(Protocol):
    """An array [count, height, width, channels] that an array of indices can be read from."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, indices: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class _ImageSubset:
    """A view of `images` at `indices`."""

    images: Images
    indices: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.indices), *self.images.shape[1:])

    def __getitem__(self, indices: Any) -> np.ndarray:
        return self.images[self.indices[indices]]


@dataclass(frozen=True)
class _ImageConcatenation:
    """A view of `first`, followed by `second`."""

    first: Images
    second: Images

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.first.shape[0] + self.second.shape[0], *self.first.shape[1:])

    def __getitem__(self, indices: Any) -> np.ndarray:
        flat = np.ravel(indices)
        is_first = flat < self.first.shape[0]
        head = self.first[flat[is_first]]
        images = np.empty((len(flat), *head.shape[1:]), head.dtype)
        images[is_first] = head
        images[~is_first] = self.second[flat[~is_first] - self.first.shape[0]]
        return images.reshape(*np.shape(indices), *head.shape[1:])


@dataclass(frozen=True)
class Split:
    """Examples and their labels.

    Attributes:
        images: [N, H, W, C], in the data's own dtype and units.
        labels: int32 [N, labels per image], padded with `NO_LABEL`. Unlabeled data has no columns.
        class_count: The number of classes of the dataset.
        streamed: Whether the images are too large for memory, and are read from disk.
        generator: Generates new training examples at each step, for a derived dataset.
        stored_keys: See `keys`.
    """

    images: Images
    labels: np.ndarray
    class_count: int
    streamed: bool = False
    generator: ExampleGenerator | None = None
    stored_keys: ExampleKeys | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def image_shape(self) -> ImageShape:
        """(height, width, channels)."""
        _, height, width, channels = self.images.shape
        return height, width, channels

    @functools.cached_property
    def keys(self) -> ExampleKeys:
        """What identifies each example: as the reader gave it, or else hashed from `images`."""
        if self.stored_keys is not None:
            return self.stored_keys
        hashes = hash_images(self.images)
        return create_keys(hashes, hashes)

    @property
    def ids(self) -> list[str]:
        """One string per example: its file, or its index as stored."""
        ids = self.keys.ids
        return list(map(os.fsdecode if ids.dtype.kind == "S" else str, ids.tolist()))

    def subset(self, indices: np.ndarray) -> Split:
        """Return the examples at `indices`, without copying their images."""
        images, keys = _ImageSubset(self.images, indices), self.keys.select(indices)
        return Split(images, self.labels[indices], self.class_count, self.streamed, None, keys)

    def concatenate(self, other: Split) -> Split:
        """Return these examples followed by those of `other`, without copying their images."""
        ids = np.array([*self.ids, *other.ids], object)
        hashes = map(np.concatenate, zip(self.keys[1:], other.keys[1:], strict=True))
        return Split(
            _ImageConcatenation(self.images, other.images),
            np.concatenate([self.labels, other.labels]),
            self.class_count,
            self.streamed or other.streamed,
            stored_keys=ExampleKeys(ids, *hashes),
        )

    def count_classes(self) -> np.ndarray:
        """Return the number of examples of each class."""
        return np.bincount(self.labels[self.labels != NO_LABEL], minlength=self.class_count)

    def sample_evenly(self, count: int) -> Split:
        """Return up to `count` evenly spaced examples, as a split may be sorted by class."""
        count = min(count, len(self))
        return self.subset(np.arange(count) * len(self) // count)

    def arrays(self, one_hot: bool = False) -> Batch:
        """Return all images and labels. The labels are [count], one-hot on request, or None."""
        return self._read_batch(np.arange(len(self)), one_hot)

    def batches(self, size: int, one_hot: bool = False) -> Iterator[Batch]:
        """Yield every example once, in order, as `arrays` does. The last batch may be smaller."""
        for start in range(0, len(self), size):
            yield self._read_batch(np.arange(start, min(start + size, len(self))), one_hot)

    def endless_batches(self, size: int, seed: int = 0, one_hot: bool = False) -> Iterator[Batch]:
        """Yield batches that are reshuffled each epoch. A batch may span two epochs."""
        orders = (get_epoch_order(len(self), seed, epoch) for epoch in itertools.count())
        indices = itertools.chain.from_iterable(orders)
        while True:
            yield self._read_batch(np.fromiter(indices, np.int64, size), one_hot)

    def _read_batch(self, indices: np.ndarray, one_hot: bool) -> Batch:
        images, labels = self.images[indices], self.labels[indices]
        if labels.shape[1] == 0:
            return images, None
        if one_hot:
            indicators = np.zeros((len(indices), self.class_count), "float32")
            rows, columns = np.nonzero(labels != NO_LABEL)
            indicators[rows, labels[rows, columns]] = 1
            return images, indicators
        return images, labels[:, 0] if labels.shape[1] == 1 else labels


@dataclass(frozen=True)
class Dataset:
    """Splits that share their classes, shape and value range.

    Attributes:
        splits: By name: train, valid, test or another.
        class_names: One name per class; empty if the data has no labels.
        stored_shape: The shape of a typical image, before any resizing.
        label_numbers: The stored number of each class, if the files hold no names.
        value_range: The values that map to 0 and 1. If None, `info` fits them to the train split.
        is_multilabel: Whether an example has any number of labels.
        is_signal: Whether the examples are 1-D series.
        is_patch: Whether the examples are patches of one scene. Their ids are "row:column".
        is_benchmark: Whether it is built in, so that its official splits must stay as they are.
        validates_on_tail: Whether by convention the last 5,000 training images validate.
        default_settings: Settings that suit this data, and that only flags override.
        protocol: How a scene was split, to be stated beside the results.
        excluded_ids: The examples that are in no split, because they would leak.
        seen_examples: For a new run: what it and its ancestors train and validate on.
    """

    splits: dict[str, Split]
    class_names: tuple[str, ...]
    stored_shape: ImageShape
    label_numbers: tuple[int, ...] | None = None
    value_range: tuple[float, float] | None = None
    is_multilabel: bool = False
    is_signal: bool = False
    is_patch: bool = False
    is_benchmark: bool = False
    validates_on_tail: bool = False
    default_settings: Mapping[str, Any] = field(default_factory=dict)
    protocol: str | None = None
    excluded_ids: Sequence[str] = ()
    seen_examples: SeenExamples | None = None

    @functools.cached_property
    def info(self) -> DatasetInfo:
        """The specification of a model for this dataset."""
        split = self.splits["train" if "train" in self.splits else next(iter(self.splits))]
        return DatasetInfo(
            split.image_shape,
            self.class_names,
            split.labels.shape[1],
            self.value_range or fit_value_range(split.images),
            self.is_multilabel,
            self.is_signal,
            split.images[np.arange(1)].dtype.name,
            self.is_patch,
        )

    def compute_fingerprint(self) -> str:
        """Return a hash of every image, label and group."""
        digest = hashlib.sha256()
        for name, split in sorted(self.splits.items()):
            digest.update(f"{name}{split.image_shape}".encode())
            for column in (split.labels, split.keys.pixel_hashes, split.keys.groups):
                digest.update(column.astype("<u8").tobytes())
        return digest.hexdigest()
