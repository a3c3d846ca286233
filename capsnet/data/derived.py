"""Datasets derived from another: overlapping pairs, and padded images with affine tests."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from capsnet.data.dataset import Dataset, ExampleGenerator, Split, merge_parts
from capsnet.data.images.affine import apply_affine_transform
from capsnet.data.images.resizing import resize_image
from capsnet.data.images.values import UNIT_RANGE
from capsnet.data.info import normalize_values
from capsnet.data.splits.assignments import SPLIT_NAMES
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape

# As fractions of the side: 4 and 6 pixels of MNIST's 28, as in Sabour et al.
_OVERLAP_MARGIN = 4 / 28
_PADDING_MARGIN = 6 / 28
_MAX_DEGREES, _MAX_SHEAR, _MAX_SCALING = 20, 0.2, 0.2
_MAX_BYTES = 2 << 30
_CHUNK_SIZE = 1000

type GeneratorFactory = Callable[[Split], ExampleGenerator]


def derive_overlapped(base: Dataset) -> Dataset:
    """Overlay each image of `base` with one of another class from the same split."""
    if base.info.labels_per_image != 1:
        raise UserError("Only images with one label each can be overlapped.")
    return _generate_splits(base, _create_pair_generator)


def derive_padded(base: Dataset) -> Dataset:
    """Translate each image of `base` to a random position on a larger black canvas."""
    return _generate_splits(base, _create_translation_generator)


def derive_generated_affine(base: Dataset) -> Dataset:
    """Like `derive_padded`, but the test images are also rotated, sheared and scaled."""
    test = _generate_split(base.splits["test"], _create_affine_generator, "affine")
    return replace_test_split(derive_padded(base), test)


def replace_test_split(dataset: Dataset, test: Split) -> Dataset:
    """Return `dataset` with the split `test`. Its own test split is kept as "familiar"."""
    changes = {"familiar": dataset.splits["test"], "test": test}
    return dataclasses.replace(dataset, splits=dataset.splits | changes)


class Derivation(NamedTuple):
    """A function from a dataset with all its splits to another, and the settings that suit it."""

    derive: Callable[[Dataset], Dataset]
    defaults: Mapping[str, Any]


#: By the prefix before the colon, as in `overlapped:fashion-mnist`.
DERIVATIONS = {
    # The reconstruction loss has the weight that it has in Sabour et al.'s code.
    "overlapped": Derivation(
        derive_overlapped, {"shift": 0, "decode_separately": True, "regularization_scale": 13.0}
    ),
    "padded": Derivation(derive_padded, {"shift": 0}),
    "generated-affine": Derivation(derive_generated_affine, {"shift": 0}),
}


def parse_derived_name(dataset: str) -> tuple[str, str] | None:
    """Return the derivation's name and the base dataset, if `dataset` has that form."""
    name, _, base = dataset.partition(":")
    return (name.lower(), base) if base and name.lower() in DERIVATIONS else None


def derive_dataset(derivation: str, base: Dataset) -> Dataset:
    """Apply `derivation` to `base`, which is split already so that no image is in two splits."""
    info = base.info
    if info.is_signal or info.is_patch:
        raise UserError(f"{derivation}: takes images, not signals or the patches of a scene.")
    value_count = sum(map(len, base.splits.values())) * math.prod(info.image_shape)
    byte_count = value_count * (1 if info.dtype == "uint8" else 4)
    if byte_count > _MAX_BYTES:
        raise UserError(
            f"{derivation}: takes sets of up to {_MAX_BYTES / 1e9:.1f} GB, and this one has "
            f"{byte_count / 1e9:.1f} GB of pixels. Lower --image_size."
        )
    if info.dtype != "uint8":  # padding and adding need black to be 0
        base = _map_images(base, lambda x: normalize_values(x, info.value_range).clip(0, 1))
        base = dataclasses.replace(base, value_range=UNIT_RANGE)
    return DERIVATIONS[derivation].derive(base)


def resize_dataset(dataset: Dataset, shape: ImageShape, mode: str | None) -> Dataset:
    """Return `dataset` with images of `shape`, to evaluate a run that takes that shape."""
    return _map_images(dataset, lambda x: np.stack([resize_image(i, shape, mode) for i in x]))


def _map_images(dataset: Dataset, function: Callable[[np.ndarray], np.ndarray]) -> Dataset:
    splits = {
        name: Split(function(s.arrays()[0]), s.labels, s.class_count, stored_keys=s.keys)
        for name, s in dataset.splits.items()
    }
    return dataclasses.replace(dataset, splits=splits)


def _generate_splits(base: Dataset, create_generator: GeneratorFactory) -> Dataset:
    splits = {n: _generate_split(base.splits[n], create_generator, n) for n in SPLIT_NAMES}
    return dataclasses.replace(base, splits=splits, stored_shape=splits["train"].image_shape)


def _generate_split(split: Split, create_generator: GeneratorFactory, seed_name: str) -> Split:
    """Generate fixed examples, the same for every --seed. Training calls the generator itself."""
    generator = create_generator(split)
    random = np.random.RandomState(list(seed_name.encode()))  # whose stream NumPy never changes
    images, labels = [], []
    for start in range(0, len(split), _CHUNK_SIZE):
        indices = np.arange(start, min(start + _CHUNK_SIZE, len(split)))
        parts, chunk_labels = generator(indices, random)
        images.append(merge_parts(parts))
        labels.append(chunk_labels)
    arrays = np.concatenate(images), np.concatenate(labels)
    return Split(*arrays, split.class_count, generator=generator, stored_keys=split.keys)


def _create_pair_generator(split: Split) -> ExampleGenerator:
    classes = split.labels[:, 0]
    counts = np.bincount(classes)
    if counts.max() == len(split):
        raise UserError("Overlapping needs images of at least two classes in every split.")
    by_class, starts = np.argsort(classes, kind="stable"), np.cumsum(counts) - counts

    def generate_pairs(indices: np.ndarray, random: np.random.RandomState) -> tuple[Any, Any]:
        # An offset from the end of the example's own class, which wraps around to its start.
        own = classes[indices]
        positions = starts[own] + counts[own] + random.randint(0, len(split) - counts[own])
        pair = (indices, by_class[positions % len(split)])
        parts = [_translate_randomly(split.images[each], _OVERLAP_MARGIN, random) for each in pair]
        return np.stack(parts, 1), classes[np.stack(pair, 1)]

    return generate_pairs


def _create_translation_generator(split: Split) -> ExampleGenerator:
    def generate_translated(indices: np.ndarray, random: np.random.RandomState) -> tuple[Any, Any]:
        images = _translate_randomly(split.images[indices], _PADDING_MARGIN, random)
        return images[:, None], split.labels[indices]

    return generate_translated


def _create_affine_generator(split: Split) -> ExampleGenerator:
    def generate_transformed(indices: np.ndarray, random: np.random.RandomState) -> tuple[Any, Any]:
        sample_signed = partial(random.uniform, -1, 1)
        images, count = split.images[indices], len(indices)
        margin_y, margin_x = _get_margins(images, _PADDING_MARGIN)
        transformed = apply_affine_transform(
            np.pad(images, ((0,), (margin_y,), (margin_x,), (0,))),
            degrees=_MAX_DEGREES * sample_signed(count),
            scale=1 + _MAX_SCALING * sample_signed((count, 2)),
            shift=sample_signed((count, 2)) * np.array([margin_x, margin_y]),
            shear=_MAX_SHEAR * sample_signed(count),
        )
        return transformed[:, None], split.labels[indices]

    return generate_transformed


def _get_margins(images: np.ndarray, fraction: float) -> tuple[int, int]:
    return max(1, round(fraction * images.shape[1])), max(1, round(fraction * images.shape[2]))


def _translate_randomly(
    images: np.ndarray, margin_fraction: float, random: np.random.RandomState
) -> np.ndarray:
    """Put each image anywhere on a black canvas that is larger by a margin on every side."""
    count, height, width, channels = images.shape
    margin_y, margin_x = _get_margins(images, margin_fraction)
    canvas = np.zeros((count, height + 2 * margin_y, width + 2 * margin_x, channels), images.dtype)
    windows = np.lib.stride_tricks.sliding_window_view(
        canvas, images.shape[1:], axis=(1, 2, 3), writeable=True
    )
    top, left = (random.randint(0, 2 * margin + 1, count) for margin in (margin_y, margin_x))
    windows[np.arange(count), top, left, 0] = images
    return canvas
