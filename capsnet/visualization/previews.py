"""Examples and reconstructions as displayable images: uint8 [count, height, width, 1 or 3].

Every function takes and returns NumPy arrays, and is safe to call from any thread.
"""

import numpy as np

from capsnet.data.images.layout import MAX_COLOR_CHANNELS
from capsnet.data.info import DatasetInfo, normalize_values

_PLOT_HEIGHT, _PLOT_WIDTH = 64, 128
#: The line colors of a signal's first channels. Further channels are not plotted.
CHANNEL_COLORS = (
    *((31, 119, 180), (255, 127, 14), (44, 160, 44)),
    *((214, 39, 40), (148, 103, 189), (140, 86, 75)),
)
HEATMAP_COLORS = "turbo"
_ORIGINAL_COLOR, _BORDER_COLOR = 175, 220


def render_examples(examples: np.ndarray, info: DatasetInfo) -> np.ndarray:
    """Render raw `examples` [count, H, W, C], with `info.value_range` from black to white."""
    return render_normalized(normalize_values(np.asarray(examples), info.value_range), info)


def render_normalized(values: np.ndarray, info: DatasetInfo) -> np.ndarray:
    """Render `values` [count, H, W, C] on a scale of 0 to 1, such as reconstructions.

    A signal becomes a line plot. For images, see `reduce_channels`.
    """
    if info.is_signal:
        return _draw_signals(_create_canvas(len(values)), values)
    return reduce_channels(to_uint8(values))


def render_pairs(
    examples: np.ndarray, reconstructions: np.ndarray, info: DatasetInfo, axis: int = 2
) -> np.ndarray:
    """Render each raw example before its reconstruction along `axis`; a signal behind it."""
    if not info.is_signal:
        originals = render_examples(examples, info)
        pairs = np.concatenate([originals, render_normalized(reconstructions, info)], axis)
        return stretch_false_colors(pairs, info, originals)
    originals = normalize_values(np.asarray(examples), info.value_range)
    canvas = _draw_signals(_create_canvas(len(examples)), originals, _ORIGINAL_COLOR)
    return _draw_signals(canvas, reconstructions)


def render_segmentations(examples: np.ndarray, parts: np.ndarray, info: DatasetInfo) -> np.ndarray:
    """Render each raw example above its first three decoded parts, in red, green and blue.

    Args:
        examples: [count, H, W, C].
        parts: [count, parts, H, W, C], on a scale of 0 to 1.
        info: The dataset's specification.
    """
    originals = render_examples(examples, info)
    if info.is_signal:
        colored = render_normalized(parts.mean(4).transpose(0, 2, 3, 1), info)
    else:
        colored = np.zeros((*examples.shape[:3], 3), np.uint8)
        colored[..., : parts.shape[1]] = np.moveaxis(to_uint8(parts[:, :3].mean(4)), 1, 3)
    return np.concatenate([np.broadcast_to(originals, (*originals.shape[:3], 3)), colored], axis=1)


def render_heatmaps(examples: np.ndarray, heatmaps: np.ndarray, info: DatasetInfo) -> np.ndarray:
    """Render raw `examples` in gray under `heatmaps` [count, H, W], which range from 0 to 1.

    A signal's line is drawn over a background that is red where its heat map is high.
    """
    if info.is_signal:
        canvas = _create_canvas(len(examples))
        positions = np.linspace(0, heatmaps.shape[2] - 1, _PLOT_WIDTH - 2).round().astype(int)
        canvas[:, 1:-1, 1:-1, 1:] = to_uint8(1 - 0.7 * heatmaps[:, :, positions, None])
        return _draw_signals(canvas, normalize_values(np.asarray(examples), info.value_range))
    from matplotlib import colormaps

    gray = normalize_values(np.asarray(examples), info.value_range).clip(0, 1).mean(3)
    return to_uint8(0.5 * gray[..., None] + 0.5 * colormaps[HEATMAP_COLORS](heatmaps)[..., :3])


def stretch_false_colors(
    images: np.ndarray, info: DatasetInfo, reference: np.ndarray | None = None
) -> np.ndarray:
    """Stretch each color of the rendered `images` to its 1st and 99th percentile in `reference`.

    Bands fill little of the value range. Other data than many-band images is left unchanged.
    `reference` defaults to `images`.
    """
    if info.image_shape[2] <= MAX_COLOR_CHANNELS or info.is_signal:
        return images
    low, high = np.percentile(images if reference is None else reference, (1, 99), axis=(0, 1, 2))
    return to_uint8((images - low) / np.maximum(high - low, 1))


def to_uint8(values: np.ndarray) -> np.ndarray:
    """Quantize `values` from a scale of 0 to 1. Others are clipped, and NaN becomes 0."""
    return np.rint(_clip_to_unit_range(values) * 255).astype(np.uint8)


def reduce_channels(images: np.ndarray) -> np.ndarray:
    """Return uint8 `images` [count, H, W, C] with 1 or 3 channels.

    Two channels, such as a stereo pair, are stacked vertically. Of four, the first three are red,
    green and blue. More become a false-color composite: the means of the first, middle and last
    third of the bands are blue, green and red, as for bands in order of wavelength.
    """
    channel_count = images.shape[3]
    if channel_count == 2:
        return np.concatenate(np.split(images, 2, axis=3), axis=1)
    if channel_count <= MAX_COLOR_CHANNELS:
        return images[..., :3]
    means = [bands.mean(3) for bands in np.array_split(images, 3, axis=3)]
    return np.rint(np.stack(means[::-1], axis=3)).astype(np.uint8)


def _clip_to_unit_range(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.asarray(values, "float32").clip(0, 1))


def _create_canvas(count: int) -> np.ndarray:
    canvas = np.full((count, _PLOT_HEIGHT, _PLOT_WIDTH, 3), _BORDER_COLOR, np.uint8)
    canvas[:, 1:-1, 1:-1] = 255
    return canvas


def _draw_signals(canvas: np.ndarray, signals: np.ndarray, color: int | None = None) -> np.ndarray:
    """Fill each pixel column from the minimum to the maximum that the line has in it."""
    values_BLC = _clip_to_unit_range(signals[:, 0, :, : len(CHANNEL_COLORS)])
    rows_BLC = 2 + (1 - values_BLC) * (_PLOT_HEIGHT - 5)
    length = rows_BLC.shape[1]
    # The line's vertices are the samples and its crossings of the columns' edges.
    edges = np.linspace(0, length - 1, _PLOT_WIDTH - 1)
    positions = np.sort(np.concatenate([edges, np.arange(length)]))
    left = positions.astype(int)
    fractions = (positions - left)[:, None].astype("float32")
    right = np.minimum(left + 1, length - 1)
    vertices = rows_BLC[:, left] * (1 - fractions) + rows_BLC[:, right] * fractions
    starts = np.searchsorted(positions, edges)
    ends = vertices[:, starts[1:]]
    top = np.rint(np.minimum(np.minimum.reduceat(vertices, starts[:-1], axis=1), ends))
    bottom = np.rint(np.maximum(np.maximum.reduceat(vertices, starts[:-1], axis=1), ends))

    rows = np.arange(_PLOT_HEIGHT)[:, None]
    for channel in reversed(range(rows_BLC.shape[2])):
        is_line = (rows >= top[:, None, :, channel]) & (rows <= bottom[:, None, :, channel])
        canvas[:, :, 1:-1][is_line] = color or CHANNEL_COLORS[channel]
    return canvas
