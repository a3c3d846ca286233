"""Convolution of a padded input as one matrix product over copied patches (im2col).

Axes: B batch; H, W positions; C channels; F filters.
"""

import numpy as np
from keras import ops

from capsnet.backend.kernels import Tensor
from capsnet.layers.window import Window

_TENSOR_CORE_ALIGNMENT = 8


def convolve_few_channels(x_BHWC: Tensor, kernel: Tensor, window: Window) -> Tensor:
    """Return [H * W * B, F]. The copies run along the batch axis, which suits few channels."""
    _, height, width, channels = x_BHWC.shape
    windows = window.get_indices((height, width)).reshape(-1, window.area).T
    indices = windows[:, None] * channels + np.arange(channels, dtype="int32")[:, None]
    values = ops.transpose(ops.reshape(x_BHWC, (-1, height * width * channels)))
    patches = ops.reshape(ops.take(values, indices.ravel(), axis=0), (window.area * channels, -1))
    return ops.matmul(ops.transpose(patches), ops.reshape(kernel, (-1, kernel.shape[-1])))


def convolve_few_images(x_BHWC: Tensor, kernel: Tensor, window: Window) -> Tensor:
    """Return [H * W * B, F]. The copies run along the channel axis, which suits small batches."""
    batch_size, height, width, channels = x_BHWC.shape
    windows = window.get_indices((height, width))[:, :, None]
    indices = windows + np.arange(batch_size, dtype="int32")[:, None] * height * width
    patches = ops.take(ops.reshape(x_BHWC, (-1, channels)), indices.ravel(), axis=0)
    patches = ops.reshape(patches, (-1, window.area * channels))
    return ops.matmul(patches, ops.reshape(kernel, (-1, kernel.shape[-1])))


def convolve_padded_matmul(x_BHWC: Tensor, kernel: Tensor, window: Window) -> Tensor:
    """Return [B, H, W, F], with the contracted axis zero-padded to suit a GPU's tensor cores.

    The patches are concatenated slices, which XLA fuses into one copy.
    """
    patches = x_BHWC
    for axis in (2, 1):  # columns first, so that a patch has the kernel's element order
        step, dilation = window.strides[axis - 1], window.dilation[axis - 1]
        start_count = patches.shape[axis] - window.extent[axis - 1] + 1
        slices = [
            patches[(slice(None),) * axis + (slice(start, start + start_count, step),)]
            for start in range(0, window.extent[axis - 1], dilation)
        ]
        patches = ops.concatenate(slices, -1)
    zero_count = -patches.shape[-1] % _TENSOR_CORE_ALIGNMENT
    patches = ops.pad(patches, [(0, 0)] * 3 + [(0, zero_count)])
    matrix = ops.pad(ops.reshape(kernel, (-1, kernel.shape[-1])), [(0, zero_count), (0, 0)])
    return ops.matmul(patches, matrix)
