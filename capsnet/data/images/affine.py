"""Affine transforms of image batches. The resampling uses `keras.ops`, so it runs on any device."""

from typing import Any

import numpy as np

from capsnet.backend.startup import initialize_backend


def compute_affine_matrices(
    shape: tuple[int, ...], degrees: Any = 0.0, scale: Any = 1.0, shift: Any = 0.0, shear: Any = 0.0
) -> np.ndarray:
    """Return the matrices that scale, shear and rotate about the center, then translate.

    Args:
        shape: The batch's shape, starting with (count, height, width).
        degrees: The counterclockwise rotation. Like the others, one value or one per image.
        scale: The zoom factor, or (horizontal, vertical) factors.
        shift: The translation in pixels, or (horizontal, vertical) translations.
        shear: The horizontal displacement per row.

    Returns:
        float32 [count, 2, 3], which maps an output pixel's (x, y, 1) to its input (x, y).
    """
    count, height, width = shape[:3]
    angle = np.broadcast_to(np.radians(degrees), count)
    cos, sin = np.cos(angle), np.sin(angle)
    forward = np.stack([cos, sin + shear * cos, -sin, cos - shear * sin], 1).reshape(count, 2, 2)
    inverse = np.linalg.inv(forward * np.broadcast_to(scale, (count, 2))[:, None])
    center = (np.array([width, height]) - 1) / 2
    offset = center[:, None] - inverse @ (center + np.broadcast_to(shift, (count, 2)))[..., None]
    return np.concatenate([inverse, offset], 2).astype("float32")


def gather_pixels(images_BHWC: Any, rows_BHW: Any, columns_BHW: Any, fill: float | None) -> Any:
    """Return the pixels at integer-valued coordinates, which broadcast against each other.

    A coordinate outside the image gives `fill`, or the nearest pixel if that is None.
    """
    from keras import ops

    count, height, width, channels = images_BHWC.shape
    rows, columns = ops.clip(rows_BHW, 0, height - 1), ops.clip(columns_BHW, 0, width - 1)
    starts = np.arange(count, dtype="int32")[:, None, None] * height
    indices = (ops.cast(rows, "int32") + starts) * width + ops.cast(columns, "int32")
    pixels = ops.take(ops.reshape(images_BHWC, (-1, channels)), indices, axis=0)
    if fill is None:
        return pixels
    is_inside = ops.logical_and(ops.equal(rows, rows_BHW), ops.equal(columns, columns_BHW))
    return ops.where(is_inside[..., None], pixels, fill)


def resample_bilinear(images_BHWC: Any, matrices_B23: Any, fill: float | None) -> Any:
    """Apply `compute_affine_matrices`' result to a float32 tensor, with `gather_pixels`' `fill`.

    Stored runs hash the pixels that this gives, so the order of operations must not change.
    """
    from keras import ops

    ys, xs = np.indices(images_BHWC.shape[1:3], "float32")
    x, y = (
        row[:, 0] * xs + row[:, 1] * ys + row[:, 2]
        for row in ops.unstack(matrices_B23[..., None, None], axis=1)
    )
    left, top = ops.floor(x), ops.floor(y)
    upper, lower = (
        (left + 1 - x)[..., None] * gather_pixels(images_BHWC, row, left, fill)
        + (x - left)[..., None] * gather_pixels(images_BHWC, row, left + 1, fill)
        for row in (top, top + 1)
    )
    return (top + 1 - y)[..., None] * upper + (y - top)[..., None] * lower


def apply_affine_transform(
    images: np.ndarray,
    degrees: Any = 0.0,
    scale: Any = 1.0,
    shift: Any = 0.0,
    shear: Any = 0.0,
    fill: float | None = 0.0,
) -> np.ndarray:
    """Transform an array [count, height, width, channels], keeping its dtype.

    The arguments are those of `compute_affine_matrices` and `gather_pixels`.
    """
    initialize_backend()
    from keras import ops

    matrices = compute_affine_matrices(images.shape, degrees, scale, shift, shear)
    tensors = map(ops.convert_to_tensor, (images.astype("float32"), matrices))
    resampled = ops.convert_to_numpy(resample_bilinear(*tensors, fill))  # type: ignore[call-arg]
    return (resampled if images.dtype.kind == "f" else np.rint(resampled)).astype(images.dtype)
