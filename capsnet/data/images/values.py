"""Value ranges and dtypes. Every rule about what a pixel value means is here."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from capsnet.data.info import UINT8_RANGE

type ValueRange = tuple[float, float]

UNIT_RANGE = (0.0, 1.0)
UINT16_RANGE = (0.0, 65535.0)
#: The dtypes in which images are kept. Any other becomes float32.
STORAGE_DTYPES = ("uint8", "uint16", "int16", "float32")
#: Values up to this are fractions of 1. It allows for the overshoot of bicubic resizing.
MAX_FRACTION = 1.5

_NOMINAL_RANGES = (UNIT_RANGE, (-1.0, 1.0), UINT8_RANGE, UINT16_RANGE)
_SAMPLE_VALUES = 1 << 22
_MIN_SAMPLE_IMAGES = 32
_CHUNK_VALUES = 1 << 22
_TAIL_FRACTION = 0.001
_OUTLIER_MARGIN = 0.5  # as a fraction of the range without the tails
_SENTINEL_GAP = 20  # as a multiple of the range of the other values


def fit_value_range(images: Any) -> ValueRange:
    """Return the values of `images` [N, H, W, C] that should map to 0 and 1.

    For uint8 that is 0 and 255. Otherwise it is the minimum and maximum of an evenly spaced
    sample, without outliers and no-data values, or a nominal range that they nearly fill.
    """
    if images[np.arange(1)].dtype == np.uint8:
        return UINT8_RANGE
    values = _drop_sentinels(np.sort(_sample_values(images)).astype(float))
    tail = math.ceil(_TAIL_FRACTION * len(values)) if len(values) > 100 else 0
    low, high = values[tail], values[-1 - tail]
    if margin := _OUTLIER_MARGIN * (high - low):
        values = values[(values >= low - margin) & (values <= high + margin)]
    fitted = float(values[0]), float(values[-1] if values[-1] > values[0] else values[0] + 1)
    return _find_nominal_range(fitted, overshoot=0, min_coverage=0.75) or fitted


def _sample_values(images: Any) -> np.ndarray:
    count, size = images.shape[0], math.prod(images.shape[1:])
    sample_count = min(count, max(_MIN_SAMPLE_IMAGES, _SAMPLE_VALUES // size))
    indices = np.arange(sample_count) * count // sample_count
    # Whole pixels, so that every channel is sampled.
    stride = max(1, sample_count * size // _SAMPLE_VALUES)
    chunks = np.array_split(indices, min(sample_count, _MIN_SAMPLE_IMAGES))
    pixels = [images[chunk].reshape(-1, images.shape[-1])[::stride].copy() for chunk in chunks]
    return np.concatenate(pixels).ravel()


def _drop_sentinels(values: np.ndarray) -> np.ndarray:
    """Drop a no-data value, such as -9999 or 65535, from either end of the sorted `values`."""
    inner = values[(values > values[0]) & (values < values[-1])]
    if len(inner) < len(values) / 10 or inner[0] == inner[-1]:
        return values
    max_gap = _SENTINEL_GAP * (inner[-1] - inner[0])
    return values[(values >= inner[0] - max_gap) & (values <= inner[-1] + max_gap)]


def infer_nominal_range(value_range: ValueRange) -> ValueRange | None:
    """Return the conventional scale, such as 0 to 1, that data with `value_range` is on, if any."""
    return _find_nominal_range(value_range, overshoot=0.25, min_coverage=0.25)


def get_display_range(value_range: ValueRange) -> ValueRange:
    """Return the values that correspond to 0 and 255 in an 8-bit image."""
    return infer_nominal_range(value_range) or value_range


def _find_nominal_range(
    value_range: ValueRange, overshoot: float, min_coverage: float
) -> ValueRange | None:
    min_value, max_value = value_range
    for low, high in _NOMINAL_RANGES:
        margin = overshoot * (high - low)
        is_contained = low - margin <= min_value and max_value <= high + margin
        if is_contained and max_value - min_value >= min_coverage * (high - low):
            return low, high
    return None


def rescale_values(
    images: np.ndarray, source: ValueRange, target: ValueRange, dtype: Any
) -> np.ndarray:
    """Map `source` linearly to `target`, and return the result as `dtype`."""
    scale = (target[1] - target[0]) / (source[1] - source[0])
    rescaled = np.empty(images.shape, dtype)
    for chunk in _iter_chunks(images):
        shifted = images[chunk].astype("float32") - source[0]
        rescaled[chunk] = cast_values(shifted * scale + target[0], dtype)
    return rescaled


def cast_values(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Return float `values` as `dtype`, rounded and clipped if that is an integer type."""
    if np.dtype(dtype).kind in "iu":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


def to_storage_dtype(images: np.ndarray) -> np.ndarray:
    """Return `images` in native byte order, as float32 unless its dtype is a storage dtype."""
    name = images.dtype.name
    return images.astype(name if name in STORAGE_DTYPES else "float32", copy=False)


def has_integer_values(images: np.ndarray) -> bool:
    """Return whether every value of `images` is an integer, whatever its dtype."""
    if images.dtype.kind != "f":
        return True
    return all((images[chunk] == np.rint(images[chunk])).all() for chunk in _iter_chunks(images))


def get_file_range(image: np.ndarray) -> ValueRange:
    """Return the values that a viewer shows as black and white in a decoded image file."""
    if image.dtype.kind == "f":
        return UNIT_RANGE if image.max() <= MAX_FRACTION else UINT8_RANGE
    return UINT8_RANGE if image.dtype == np.uint8 else UINT16_RANGE


def _iter_chunks(images: np.ndarray) -> Iterator[slice]:
    """Yield slices of the first axis that keep temporary arrays small."""
    step = max(1, _CHUNK_VALUES // max(1, math.prod(images.shape[1:])))
    return (slice(start, start + step) for start in range(0, len(images), step))
