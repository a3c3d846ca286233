"""Inferring what the axes of an array mean, and converting it to [N, H, W, C]."""

import math

import numpy as np

from capsnet.data.images.values import MAX_FRACTION, has_integer_values, infer_nominal_range
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape, format_shape

#: The layout of flattened images. The other layouts are the values of `--layout`.
FLAT = "flat"
MAX_COLOR_CHANNELS = 4
_MAX_SIGNAL_CHANNELS = 16
_SAMPLE_ROWS = 500
_MIN_SIDE_FOR_STATISTICS = 6


def infer_flat_shape(value_count: int, given: ImageShape | None) -> ImageShape | None:
    """Return the shape of a flattened image: `given` if it fits, or else square and gray."""
    if given:
        return given if math.prod(given) == value_count else None
    side = math.isqrt(value_count)
    return (side, side, 1) if side > 1 and side * side == value_count else None


def apply_layout(
    array: np.ndarray, layout: str, origin: object, row_shape: ImageShape | None = None
) -> np.ndarray:
    """Return a view [N, H, W, C] of `array`. A signal becomes [N, 1, length, C].

    Args:
        array: The examples, on the first axis.
        layout: A value of `--layout`, or `FLAT`.
        origin: The array's location, for error messages.
        row_shape: For `FLAT`: the shape of an image, if it is not square and gray.
    """
    if layout == FLAT and array.ndim == 2:
        if shape := infer_flat_shape(array.shape[1], row_shape):
            return array.reshape(-1, *shape)
        expected = format_shape(row_shape) if row_shape else "a square"
        raise UserError(
            f"The rows of {origin} have {array.shape[1]:,} values, which is not {expected}. "
            "Give the image shape as --record_shape HxWxC."
        )
    if len(layout) != array.ndim:
        raise UserError(
            f"{origin} has the shape {format_shape(array.shape)}, unlike --layout {layout}."
        )
    axes = layout.replace("l", "w")
    absent = "".join(axis for axis in "nhwc" if axis not in axes)
    expanded = array.reshape(*array.shape, *[1] * len(absent))
    return expanded.transpose([(axes + absent).index(axis) for axis in "nhwc"])


def infer_layout(array: np.ndarray, origin: object, row_shape: ImageShape | None = None) -> str:
    """Return the layout of `array`, with the arguments of `apply_layout`.

    Raises:
        UserError: If the layout is ambiguous. The message names the flags.
    """
    if array.ndim == 2:
        return FLAT if row_shape else _infer_row_layout(array, origin)
    if array.ndim == 3:
        return _infer_signal_layout(array) or "nhw"
    if array.ndim == 4 and (layout := _infer_channel_axis(*array.shape[1:])):
        return layout
    advice = "Give --layout nhwc if the channels are last, or --layout nchw if they are first."
    if array.ndim != 4:
        advice = "Expected images or signals, with the examples on the first of 2 to 4 axes."
    raise UserError(f"{origin} has the shape {format_shape(array.shape)}. {advice}")


def _infer_channel_axis(first: int, middle: int, last: int) -> str | None:
    few_first, few_last = first <= MAX_COLOR_CHANNELS, last <= MAX_COLOR_CHANNELS
    if first == middle == last:
        return "nhwc" if few_last else None
    if first == middle:
        return "nhwc"
    if middle == last:  # 103x3x3 is bands first, but 5x3x3 is RGB
        return "nhwc" if few_last and first <= 4 * middle else "nchw"
    if few_last or (first == 1 and 4 * last <= middle):  # the second is a signal
        return "nhwc"
    return "nchw" if few_first and last <= 8 * middle else None


def _infer_signal_layout(array: np.ndarray) -> str | None:
    """Return "nlc" or "ncl" if the examples of a 3-D array are too narrow to be images."""
    channels, length = sorted(array.shape[1:])
    max_channels = 3 if _has_8_bit_values(array[:_SAMPLE_ROWS]) else _MAX_SIGNAL_CHANNELS
    if channels > max_channels or length < max(8, 4 * channels):
        return None
    return "nlc" if array.shape[1] == length else "ncl"


def _infer_row_layout(array: np.ndarray, origin: object) -> str:
    """Tell flattened images from signals. Rows are folded only on evidence that they are images."""
    rows = array[:: 1 + len(array) // _SAMPLE_ROWS].astype(float)
    length = rows.shape[1]
    is_8_bit = _has_8_bit_values(rows)
    has_pixel_scale = infer_nominal_range((rows.min(), rows.max())) is not None
    if not infer_flat_shape(length, None):
        is_rgb_size = length >= 3 * 8 * 8 and length == 3 * math.isqrt(length // 3) ** 2
        if not (is_8_bit or (is_rgb_size and has_pixel_scale)):
            return "nl"
    else:
        structure = _detect_row_structure(rows)
        if (is_8_bit and structure != "1d") or (has_pixel_scale and structure == "2d"):
            return FLAT
        if not is_8_bit and (structure == "1d" or not (has_pixel_scale or structure)):
            return "nl"
    raise UserError(
        f"Cannot tell whether the rows of {origin}, of {length:,} values each, are images or "
        "signals. Give --record_shape HxWxC for images, or --layout nl for signals."
    )


def _has_8_bit_values(values: np.ndarray) -> bool:
    """Return whether `values` are integers from 0 to 255, or those scaled to 0..1 or -1..1."""
    min_value, max_value = values.min(), values.max()
    if min_value >= -1 and max_value <= MAX_FRACTION:
        levels = (values + 1.0) * 127.5 if min_value < 0 else values * 255.0
        return bool(np.abs(levels - np.rint(levels)).max() < 0.15)  # three decimals in a CSV
    return min_value >= 0 and max_value <= 255 and has_integer_values(values)


def _detect_row_structure(rows: np.ndarray) -> str | None:
    """Return "2d" if `rows` are correlated as square images are, "1d" if as signals, else None.

    In a flattened image, a value resembles the one a whole side away more than the one half a side
    away, and the step from one image row to the next is unlike other steps.
    """
    side = math.isqrt(rows.shape[1])
    if side < _MIN_SIDE_FOR_STATISTICS:
        return None

    def compute_differences(lag: int) -> np.ndarray:
        return np.abs(rows[:, lag:] - rows[:, :-lag]).mean(axis=0)

    steps = compute_differences(1)
    step, row_step = steps.mean(), steps[side - 1 :: side].mean()
    half_side, whole_side = (compute_differences(lag).mean() for lag in (side // 2, side))
    has_row_boundaries = not 0.7 * step < row_step < 1.4 * step
    if has_row_boundaries:
        return "2d" if whole_side < 0.85 * half_side else None
    return "1d" if step < 0.8 * max(half_side, whole_side) else None
