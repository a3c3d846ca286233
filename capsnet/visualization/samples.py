"""A dataset's sample grid: a row of examples for each class, beside its name."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from capsnet.data.dataset import Dataset
from capsnet.utils import atomic
from capsnet.visualization.grids import encode_image, image_grid
from capsnet.visualization.previews import render_examples, stretch_false_colors

_COLUMN_COUNT = 10
_MAX_ROWS = 50
_ROW_HEIGHT = 64
_MAX_CAPTION_LENGTH = 32


def save_sample_grid(dataset: Dataset, path: Path) -> None:
    """Write examples of the first split of `dataset` to `path`, as PNG.

    Signals are drawn as line plots, and images of many bands in false color.
    """
    split = next(iter(dataset.splits.values()))
    if dataset.class_names:
        classes = np.flatnonzero(split.count_classes())[:_MAX_ROWS].tolist()
        members = [np.flatnonzero((split.labels == label).any(axis=1)) for label in classes]
        # Evenly spaced, because neighbors may be near-copies.
        rows = [m[:: max(1, len(m) // _COLUMN_COUNT)][:_COLUMN_COUNT] for m in members]
        names = {label: dataset.class_names[label] for label in classes}
        captions = [
            name if name == str(label) else f"{label}: {name}" for label, name in names.items()
        ]
    else:
        indices = np.arange(min(len(split), _COLUMN_COUNT**2))
        rows = np.split(indices, indices[_COLUMN_COUNT::_COLUMN_COUNT])
        captions = [""] * len(rows)
    captions = [" ".join(caption.split())[:_MAX_CAPTION_LENGTH] for caption in captions]

    rendered = [render_examples(split.images[row], dataset.info) for row in rows]
    reference = np.concatenate(rendered)
    strips = [_render_strip(stretch_false_colors(x, dataset.info, reference)) for x in rendered]
    font = ImageFont.load_default(16)
    margin = round(max(font.getlength(caption) for caption in captions)) + 16 * any(captions)
    size = (margin + max(strip.width for strip in strips), len(strips) * _ROW_HEIGHT)
    grid = Image.new("RGB", size, "white")
    for row, (strip, caption) in enumerate(zip(strips, captions, strict=True)):
        grid.paste(strip, (margin, row * _ROW_HEIGHT))
        ImageDraw.Draw(grid).text((8, (row + 0.5) * _ROW_HEIGHT), caption, "black", font, "lm")
    with atomic.replace_file(path) as partial:
        partial.write_bytes(encode_image(np.asarray(grid)))


def _render_strip(images: np.ndarray) -> Image.Image:
    """Return the uint8 `images` side by side, at the height of a row."""
    pixels = image_grid(images, 1)
    height, width, _ = pixels.shape
    # Small images keep their square pixels.
    resampling = Image.Resampling.NEAREST if height < _ROW_HEIGHT else Image.Resampling.BICUBIC
    strip = Image.fromarray(np.broadcast_to(pixels, (height, width, 3)))
    return strip.resize((max(1, width * _ROW_HEIGHT // height), _ROW_HEIGHT), resampling)
