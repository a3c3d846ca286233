"""Reading data as capsnet 0.1 and 0.2 did, for the runs that they stored (formats 1 and 2).

Such a run keeps its 8-bit conversion, its class numbering and its splits. Readers ask
`options.is_legacy` where they now read more. The run's fingerprint verifies the result.
"""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from capsnet.config.options.data import DataOptions
from capsnet.data.dataset import Dataset
from capsnet.data.images.layout import FLAT, MAX_COLOR_CHANNELS
from capsnet.data.images.values import UINT16_RANGE, UNIT_RANGE, ValueRange, rescale_values
from capsnet.data.info import UINT8_RANGE
from capsnet.data.io.files import DatasetFile
from capsnet.data.splits.assignments import TEST, TRAIN, VALID, Assignments, get_stored_roles
from capsnet.data.splits.by_index import draw_by_index, select_validation_by_index
from capsnet.errors import UserError

_FINGERPRINT_BYTES = 256 << 20
_NEWER_SUFFIXES = (
    *(".dcm", ".dicom", ".ima", ".npy", ".h5", ".hdf5", ".hdf", ".ts", ".parquet"),
    *(".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LegacyDataOptions(DataOptions):
    """`DataOptions` under which the readers behave as in 0.2."""

    is_legacy: ClassVar[bool] = True


def to_legacy_options(options: DataOptions) -> LegacyDataOptions:
    """Return `options` as `LegacyDataOptions`."""
    return LegacyDataOptions(**dataclasses.asdict(options))


def drop_newer_formats(files: list[DatasetFile]) -> list[DatasetFile]:
    """Return `files` without those that 0.2 ignored."""
    return [file for file in files if not file.name.endswith(_NEWER_SUFFIXES)]


def infer_legacy_layout(array: np.ndarray) -> str:
    """Return the layout of `array`, taking every row as a square image."""
    if array.ndim == 4:
        return "nhwc" if array.shape[3] <= MAX_COLOR_CHANNELS else "nchw"
    return FLAT if array.ndim == 2 else "nhw"


def convert_to_uint8(arrays: Mapping[str, np.ndarray], origin: object) -> dict[str, np.ndarray]:
    """Convert each split on the range of all, unless only some were saved as fractions."""
    shared = _infer_range(list(arrays.values()), origin)
    converted = {}
    for name, images in arrays.items():
        has_own_range = shared[1] > 1 and images.dtype.kind == "f"
        source = _infer_range([images], origin) if has_own_range else shared
        if images.dtype == np.uint8 and source == UINT8_RANGE:
            converted[name] = np.ascontiguousarray(images)
        else:
            converted[name] = rescale_values(images, source, UINT8_RANGE, np.uint8)
    return converted


def _infer_range(arrays: list[np.ndarray], origin: object) -> ValueRange:
    min_value = min(float(images.min()) for images in arrays)
    max_value = max(float(images.max()) for images in arrays)
    if max_value <= 1.5 and min_value >= -1.5:
        return UNIT_RANGE if min_value > -0.3 else (-1.0, 1.0)
    if max_value <= 320 and min_value >= (-64 if max_value > 128 else 0):
        return UINT8_RANGE
    if all(images.dtype == np.uint16 for images in arrays):
        return UINT16_RANGE
    raise UserError(
        f"The pixels in {origin} run from {min_value:g} to {max_value:g}, unlike the run's data."
    )


def assign_legacy_splits(dataset: Dataset) -> Assignments:
    """Draw the missing splits of `dataset` by index, regardless of duplicates and groups."""
    roles = get_stored_roles(dataset)
    assignments = {
        name: np.full(len(dataset.splits[name]), role, np.uint8) for name, role in roles.items()
    }
    pool = next(name for name, role in roles.items() if role == TRAIN)
    labels, codes = dataset.splits[pool].labels, assignments[pool]
    if TEST not in roles.values():
        codes[draw_by_index(labels, TEST)] = TEST
    if VALID not in roles.values():
        remaining = np.flatnonzero(codes == TRAIN)
        is_held_out = select_validation_by_index(labels[remaining], dataset.validates_on_tail)
        codes[remaining[is_held_out]] = VALID
    return assignments


def compute_legacy_fingerprint(dataset: Dataset) -> str:
    """Return the hash of all labels, and of all images or an even sample of a large split."""
    digest = hashlib.sha256()
    for name, split in sorted(dataset.splits.items()):
        digest.update(f"{name}{split.image_shape}".encode())
        digest.update(split.labels.astype("<i4").tobytes())
        stride = 1 + len(split) * math.prod(split.image_shape) // _FINGERPRINT_BYTES
        for images, _ in split.subset(np.arange(0, len(split), stride)).batches(256):
            digest.update(images.tobytes())
    return digest.hexdigest()
