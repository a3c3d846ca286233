"""CapsNet, from "Dynamic Routing Between Capsules" (Sabour, Frosst and Hinton, 2017)."""

from typing import Any

import keras
from keras import initializers

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.models import blocks
from capsnet.models.backbones import apply_backbone
from capsnet.models.base import CapsuleModel
from capsnet.models.decoders import get_paper_initializers
from capsnet.models.sizing import count_downsampling_stages, get_spatial_sizes, to_spatial_size

_KERNEL_SIZE = 9
_BACKBONE_KERNEL_SIZE = 3


def build_capsnet(config: Config, info: DatasetInfo) -> CapsuleModel:
    """Return a convolution, primary capsules and class capsules, sized for `info`."""
    pixels, x = blocks.create_preprocessed_input(config, info)
    if config.backbone:
        x = apply_backbone(config, info, x)
        kernel_size = min(_BACKBONE_KERNEL_SIZE, *x.shape[1:3])
    elif stage_count := count_downsampling_stages(info):
        x = blocks.apply_strided_stem(config, info, x, stage_count, "conv")
        kernel_size = min(_KERNEL_SIZE, *get_spatial_sizes(info, x.shape))
    else:
        kernel_size = max(1, min(_KERNEL_SIZE, min(get_spatial_sizes(info, x.shape)) // 3))
        x = _apply_first_convolution(config, info, x, kernel_size)
    primary = _apply_primary_capsules(config, info, x, kernel_size)
    activations = blocks.apply_class_capsules(config, info, primary)
    return blocks.build_capsule_model(config, info, pixels, activations)


def _apply_first_convolution(config: Config, info: DatasetInfo, x: Tensor, size: int) -> Tensor:
    # At stride 2, the primary capsules never read the last row or column of an even side.
    unread = [(0, (side + 1) % 2) for side in x.shape[1:3]]
    x = keras.layers.Cropping2D(unread, name="read_part")(x)
    options: dict[str, Any] = {}
    if config.initializer == "localized":
        options["kernel_initializer"] = layers.LocalizedFilters()
    kernel_size = to_spatial_size(info, size)
    return blocks.apply_conv_relu(config, x, "conv1", config.filters, kernel_size, **options)


def _apply_primary_capsules(config: Config, info: DatasetInfo, x: Tensor, size: int) -> Tensor:
    options: dict[str, Any] = {"kernel_initializer": initializers.VarianceScaling(0.1)}
    if config.initializer == "paper":
        options = get_paper_initializers(0.1) | {"gain": 1 / (config.primary_types + config.leaky)}
    layer = layers.PrimaryCapsules(
        config.primary_types,
        config.primary_dim,
        to_spatial_size(info, size),
        to_spatial_size(info, 2),
        blocks.get_primary_normalization(config),
        **options,
        **blocks.get_kernel_options(config, "primary_capsules"),
    )
    return blocks.quantize_activations(config, layer(x))
