"""Choosing one shape for a dataset's images, and converting images to it."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from capsnet.config.options.data import ImageOptions
from capsnet.data.images.values import cast_values
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape, parse_size

_MAX_KEPT_SIDE = 256
_REDUCED_SIDE = 224
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], "float32")


def is_signal_shape(shape: ImageShape) -> bool:
    """Return whether `shape` is (1, length, channels)."""
    return shape[0] == 1 and shape[1] > 1


def get_median_shape(shapes: Sequence[ImageShape]) -> ImageShape:
    """Return the size of the image of median area, with the largest channel count of `shapes`."""
    height, width, _ = sorted(shapes, key=lambda shape: shape[0] * shape[1])[len(shapes) // 2]
    return height, width, max(channels for _, _, channels in shapes)


def get_target_shape(stored: ImageShape, options: ImageOptions) -> ImageShape:
    """Return the shape at which examples of the shape `stored` are used."""
    height, width, channels = stored
    if options.image_size:
        height, width = parse_size(options.image_size)
    elif height * width > _MAX_KEPT_SIDE**2 and not is_signal_shape(stored):
        factor = math.sqrt(height * width) / _REDUCED_SIDE
        height, width = max(1, round(height / factor)), max(1, round(width / factor))
    return 1 if is_signal_shape(stored) else height, width, 1 if options.grey else channels


def resize_image(image: np.ndarray, shape: ImageShape, mode: str | None) -> np.ndarray:
    """Convert one image to another size and channel count, with bicubic antialiasing.

    Args:
        image: [H, W, C]. A fourth uint8 channel is alpha if `shape` has 1 or 3 channels.
        shape: The (height, width, channels) of the result.
        mode: "crop" crops the center to the new aspect ratio; otherwise the image is stretched.

    Returns:
        An array of `shape`, with the dtype of `image`.
    """
    if image.shape == shape:
        return image
    height, width, channels = shape
    if image.shape[2] == 4 and channels in (1, 3) and image.dtype == np.uint8:
        opacity = image[..., 3:] / np.float32(255)
        image = cast_values(image[..., :3] * opacity + 255 * (1 - opacity), np.uint8)
    if image.shape[:2] != (height, width):
        cropped = _crop_center(image, height / width) if mode == "crop" else image
        image = _interpolate_bicubic(cropped, height, width)
    if image.shape[2] == channels:
        return image
    if image.shape[2] == 1 and channels <= 4:
        return np.repeat(image, channels, axis=2)
    if channels != 1:
        raise UserError(f"Cannot convert images of {image.shape[2]} channels to {channels}.")
    gray = image @ _LUMA_WEIGHTS if image.shape[2] == 3 else image.mean(axis=2)
    return cast_values(gray, image.dtype)[..., None]


def _crop_center(image: np.ndarray, aspect_ratio: float) -> np.ndarray:
    height, width, _ = image.shape
    crop_height = max(1, min(height, round(width * aspect_ratio)))
    crop_width = max(1, min(width, round(height / aspect_ratio)))
    top, left = (height - crop_height) // 2, (width - crop_width) // 2
    return image[top : top + crop_height, left : left + crop_width]


def _interpolate_bicubic(image: np.ndarray, height: int, width: int) -> np.ndarray:
    def resize_plane(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC))

    if image.dtype == np.uint8 and image.shape[2] == 3:
        return resize_plane(image)
    # One channel at a time, because Pillow would take a second or fourth one as alpha.
    planes = image.transpose(2, 0, 1)
    if image.dtype == np.uint8:
        return np.stack(list(map(resize_plane, planes)), axis=2)
    resized = np.stack([resize_plane(plane.astype("float32")) for plane in planes], axis=2)
    return cast_values(resized, image.dtype)
