"""How architectures adapt their kernels, strides and depth to images and to 1-D signals."""

import math

from capsnet.data.info import DatasetInfo
from capsnet.layers.window import Pair

# For images, the geometric mean of the sides: the largest that the capsule papers use, and what
# a larger one is reduced to. For signals, lengths that give about as many primary capsules.
_IMAGE_SIZE_LIMITS = (48, 24)
_SIGNAL_SIZE_LIMITS = (192, 128)


def count_downsampling_stages(info: DatasetInfo) -> int:
    """Return how many stride-2 convolutions reduce the input to a size that capsules suit."""
    max_size, reduced_size = _SIGNAL_SIZE_LIMITS if info.is_signal else _IMAGE_SIZE_LIMITS
    size = get_input_size(info)
    return 0 if size <= max_size else math.ceil(math.log2(size / reduced_size))


def get_input_size(info: DatasetInfo) -> float:
    """Return the length of a signal, or the geometric mean of an image's sides."""
    height, width, _ = info.image_shape
    return width if info.is_signal else math.sqrt(height * width)


def get_spatial_sizes(info: DatasetInfo, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return (height, width) of the feature maps `shape` [B, H, W, ...], or a signal's (W,)."""
    return tuple(shape[2:3] if info.is_signal else shape[1:3])


def to_spatial_size(info: DatasetInfo, size: int) -> int | Pair:
    """Return the stride, pool size or exact kernel size `size`: (1, size) for a signal."""
    return (1, size) if info.is_signal else size


def get_kernel_size(info: DatasetInfo, size: int) -> int | Pair:
    """Return the counterpart of a `size` x `size` kernel: (1, 2 * size + 1) for a signal."""
    return (1, 2 * size + 1) if info.is_signal else size
