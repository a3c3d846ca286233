"""Reconstructions as a text dump, and as an image grid with their originals."""

import math
from pathlib import Path

import numpy as np

from capsnet.data.dataset import Split
from capsnet.data.info import DatasetInfo
from capsnet.utils import atomic
from capsnet.visualization.grids import image_grid, save_image_grid
from capsnet.visualization.previews import render_pairs

_MAX_IMAGES = 50
_MAX_VALUES = 600_000  # a dump takes about 7 bytes per value


def get_sample_count(image_shape: tuple[int, ...]) -> int:
    """Return how many examples of `image_shape` a dump holds."""
    return min(_MAX_IMAGES, max(2, _MAX_VALUES // math.prod(image_shape)))


def sample_images(split: Split) -> np.ndarray:
    """Return the evenly spaced raw examples of `split` that are reconstructed for a dump."""
    return split.sample_evenly(get_sample_count(split.image_shape)).arrays()[0]


def format_image_dump(images: np.ndarray) -> str:
    """Return one flattened image per line, as `[0.0, 0.123, …]`."""
    rows = images.reshape(len(images), -1).tolist()
    return "".join(f"[{', '.join(map('{:.3}'.format, row))}]\n" for row in rows)


def save_reconstructions(
    directory: Path,
    step: int,
    examples: np.ndarray,
    reconstructions: np.ndarray,
    info: DatasetInfo,
) -> np.ndarray:
    """Write `step-<step>.txt` and `step-<step>.png` in `directory`.

    Args:
        directory: Created if it does not exist.
        step: The training step.
        examples: Raw examples [count, H, W, C].
        reconstructions: The decoder's output for them, on a scale of 0 to 1.
        info: The dataset's specification.

    Returns:
        The image that was written, uint8 [height, width, 1 or 3].
    """
    atomic.write_text(directory / f"step-{step}.txt", format_image_dump(reconstructions))
    pairs = render_pairs(examples, reconstructions, info)
    # A pair is about twice as wide as it is high.
    grid = image_grid(pairs, min(len(pairs), math.isqrt(2 * len(pairs))))
    save_image_grid(grid[None], directory / f"step-{step}.png")
    return grid
