"""Decoders, which map a model's top layer to an image with values in 0..1."""

import math
from typing import Any

import keras
from keras import initializers

from capsnet import layers
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.models.sizing import count_downsampling_stages, get_input_size, to_spatial_size
from capsnet.utils.shapes import ImageShape

_MAX_IMAGE_UPSAMPLINGS = 2  # a capsule's few values hold no finer detail
_SPECTRAL_RANK = 16
# DeepCaps' decoder: the channels and largest side of its first grid, then its layers' channels.
_GRID_CHANNELS, _MAX_GRID_SIDE, _MAX_GRID_LENGTH = 16, 8, 64
_MAX_FILTERS, _MIN_FILTERS = 64, 8


def build_decoder(config: Config, info: DatasetInfo, input_size: int) -> keras.Model:
    """Return the decoder that `config.decoder` selects, for vectors of `input_size` values."""
    if config.decoder == "class_independent":
        stack = _create_class_independent_layers(info)
    else:
        units, stage_count = config.decoder_units, count_downsampling_stages(info)
        stack = [_create_dense(config, units, "relu", "decoder_1")]
        has_many_bands = info.image_shape[2] > 2 * _SPECTRAL_RANK
        if stage_count:
            stack += _create_upsampling_layers(info, units, stage_count)
        elif has_many_bands and config.decoder == "auto":
            stack += _create_low_rank_layers(config, info.image_shape)
        else:
            stack += _create_dense_layers(config, info.image_shape)
    return keras.Sequential([keras.Input((input_size,)), *stack], name="decoder")


def get_paper_initializers(stddev: float) -> dict[str, Any]:
    """Return the initializer arguments of Sabour et al.'s code, for a kernel with `stddev`."""
    return {
        "kernel_initializer": initializers.TruncatedNormal(stddev=stddev),
        "bias_initializer": initializers.Constant(0.1),
    }


def _create_dense(config: Config, units: int, activation: str, name: str) -> keras.Layer:
    options = get_paper_initializers(0.1) if config.initializer == "paper" else {}
    return keras.layers.Dense(units, activation, name=name, **options)


def _create_dense_layers(config: Config, image_shape: ImageShape) -> list[keras.Layer]:
    return [
        _create_dense(config, 2 * config.decoder_units, "relu", "decoder_2"),
        _create_dense(config, math.prod(image_shape), "sigmoid", "decoder_pixels"),
        keras.layers.Reshape(image_shape, name="decoder_image"),
    ]


def _create_low_rank_layers(config: Config, image_shape: ImageShape) -> list[keras.Layer]:
    """Each pixel's spectrum is a combination of a few learned ones, which saves most weights."""
    height, width, channels = image_shape
    return [
        _create_dense(config, height * width * _SPECTRAL_RANK, "leaky_relu", "decoder_2"),
        keras.layers.Reshape((height, width, _SPECTRAL_RANK), name="decoder_grid"),
        _create_dense(config, channels, "sigmoid", "decoder_pixels"),
    ]


def _create_upsampling_layers(info: DatasetInfo, units: int, stage_count: int) -> list[keras.Layer]:
    """Decode to a grid as small as the encoder's reduced input, then upsample."""
    height, width, channels = info.image_shape
    grid = _get_grid_size(info, stage_count)
    filters = max(16, units // 16)
    upsampling_count = stage_count if info.is_signal else min(stage_count, _MAX_IMAGE_UPSAMPLINGS)
    # With so few channels, plain ReLU units die, and colors are lost with them.
    return [
        keras.layers.Dense(math.prod(grid) * filters, "leaky_relu", name="decoder_2"),
        keras.layers.Reshape((*grid, filters), name="decoder_grid"),
        *(
            _create_transposed_convolution(info, filters, 4, 2, f"decoder_{n + 2}", "leaky_relu")
            for n in range(1, upsampling_count)
        ),
        _create_transposed_convolution(info, channels, 4, 2, "decoder_pixels", "sigmoid"),
        _create_cropping(info, stage_count)
        if info.is_signal
        else keras.layers.Resizing(height, width, dtype="float32", name="decoder_image"),
    ]


def _create_class_independent_layers(info: DatasetInfo) -> list[keras.Layer]:
    """The decoder of DeepCaps, with a sigmoid output in place of its unbounded ReLU."""
    max_grid_size = _MAX_GRID_LENGTH if info.is_signal else _MAX_GRID_SIDE
    stage_count = max(2, math.ceil(math.log2(get_input_size(info) / max_grid_size)))
    grid = _get_grid_size(info, stage_count)
    return [
        keras.layers.Dense(math.prod(grid) * _GRID_CHANNELS, "relu", name="decoder_1"),
        keras.layers.Reshape((*grid, _GRID_CHANNELS), name="decoder_grid"),
        layers.BatchNormalization(name="decoder_norm"),
        *(
            _create_transposed_convolution(
                info, max(_MIN_FILTERS, _MAX_FILTERS >> n), 3, 2 if n else 1, f"decoder_{n + 2}"
            )
            for n in range(stage_count + 1)
        ),
        _create_transposed_convolution(
            info, info.image_shape[2], 3, 1, "decoder_pixels", "sigmoid"
        ),
        _create_cropping(info, stage_count),
    ]


def _get_grid_size(info: DatasetInfo, stage_count: int) -> list[int]:
    return [math.ceil(size / 2**stage_count) for size in info.image_shape[:2]]


def _create_transposed_convolution(
    info: DatasetInfo,
    filters: int,
    size: int,
    stride: int,
    name: str,
    activation: str | None = None,
) -> keras.Layer:
    kernel_size, strides = to_spatial_size(info, size), to_spatial_size(info, stride)
    return keras.layers.Conv2DTranspose(
        filters, kernel_size, strides, "same", activation=activation, name=name
    )


def _create_cropping(info: DatasetInfo, stage_count: int) -> keras.Layer:
    """Return the layer that crops the grid, upsampled `stage_count` times, to the input's size."""
    rows, columns = (-size % 2**stage_count for size in info.image_shape[:2])
    cropping = ((0, 0 if info.is_signal else rows), (0, columns))
    return keras.layers.Cropping2D(cropping, name="decoder_image")
