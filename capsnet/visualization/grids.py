"""Batches of images as grids and thumbnails."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL.PngImagePlugin import PngInfo

from capsnet.data.images.resizing import resize_image
from capsnet.utils import atomic
from capsnet.visualization.previews import reduce_channels

#: The `Software` text of every PNG file, by which dataset readers know capsnet's own output.
SOFTWARE_TAG = "capsnet"

type GridSize = int | tuple[int, int] | None


def image_grid(images: Any, size: GridSize = None) -> np.ndarray:
    """Lay images out row by row.

    Args:
        images: [count, height, width], the same with channels, or one flattened square image per
            row. Floats range from 0 to 1 and integers from 0 to 255. Contrast is not stretched.
        size: (rows, columns), or only the rows. Default: about square. Unused cells are black.

    Returns:
        uint8 [height, width, 1 or 3].
    """
    images = _to_displayable(_to_image_batch(np.asarray(images)))
    count, height, width, channels = images.shape
    if size is None:
        size = math.isqrt(count)
    rows, columns = size if isinstance(size, tuple | list) else (size, -(-count // max(size, 1)))
    if rows < 1 or rows * columns < count:
        raise ValueError(f"{count} images do not fit in {rows} rows and {columns} columns.")
    cells = np.zeros((rows * columns, height, width, channels), np.uint8)
    cells[:count] = images
    by_row = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return by_row.reshape(rows * height, columns * width, channels)


def save_image_grid(images: Any, path: str | os.PathLike[str], size: GridSize = None) -> None:
    """Write `image_grid(images, size)` to `path`, in the format that its suffix names."""
    encoded = encode_image(image_grid(images, size), Path(path).suffix)
    with atomic.replace_file(Path(path)) as partial:
        partial.write_bytes(encoded)


def encode_image(image: np.ndarray, suffix: str = ".png") -> bytes:
    """Return the contents of an image file for uint8 `image` [height, width, 1 or 3]."""
    import imageio.v3 as imageio

    chunks = PngInfo()
    chunks.add_text("Software", SOFTWARE_TAG)
    pixels = image[..., 0] if image.shape[2] == 1 else image
    return imageio.imwrite(
        "<bytes>", pixels, plugin="pillow", pnginfo=chunks, extension=suffix.lower()
    )


def create_thumbnails(images: np.ndarray, max_side: int) -> np.ndarray:
    """Downsample rendered `images` (see `previews`) so that no side exceeds `max_side`."""
    _, height, width, channels = images.shape
    if (factor := max(height, width) / max_side) <= 1:
        return images
    shape = (max(1, round(height / factor)), max(1, round(width / factor)), channels)
    return np.stack([resize_image(image, shape, "stretch") for image in images])


def _to_image_batch(images: np.ndarray) -> np.ndarray:
    if images.ndim not in (2, 3, 4) or images.size == 0:
        raise ValueError(f"Expected a batch of images, not shape {images.shape}.")
    if images.ndim == 2:
        for channels in (1, 3):
            side = math.isqrt(images.shape[1] // channels)
            if side * side * channels == images.shape[1]:
                return images.reshape(-1, side, side, channels)
        raise ValueError(f"Rows of {images.shape[1]} values are not square images.")
    return images[..., None] if images.ndim == 3 else images


def _to_displayable(images: np.ndarray) -> np.ndarray:
    if images.dtype.kind in "fb":
        images = np.rint(images * (1.0 if images.max() > 2 else 255.0))
    return reduce_channels(images.clip(0, 255).astype(np.uint8))
