"""`compact`: a 3x3 convolution stack under global capsules, designed for accuracy per second."""

import keras

from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.config.stack import parse_stack
from capsnet.data.info import DatasetInfo
from capsnet.models import blocks
from capsnet.models.backbones import apply_backbone
from capsnet.models.base import CapsuleModel
from capsnet.models.blocks import apply_conv_norm_relu
from capsnet.models.sizing import count_downsampling_stages


def build_compact(config: Config, info: DatasetInfo) -> CapsuleModel:
    """Return `apply_feature_extractor`, global primary capsules and class capsules."""
    pixels, x = blocks.create_preprocessed_input(config, info)
    x = apply_feature_extractor(config, info, x)
    primary = blocks.apply_global_capsules(config, x, bool(config.backbone) or info.is_signal)
    activations = blocks.apply_class_capsules(config, info, primary)
    return blocks.build_capsule_model(config, info, pixels, activations)


def apply_feature_extractor(config: Config, info: DatasetInfo, x: Tensor) -> Tensor:
    """Return the feature maps of `compact` for the preprocessed input `x`.

    The default is three stages, each with twice the channels and half the side of the last.
    `config.stack` or `config.backbone` replaces them.
    """
    if config.backbone:
        return apply_backbone(config, info, x)
    x = blocks.apply_strided_stem(config, info, x, count_downsampling_stages(info) - 1)
    if config.stack:
        return _apply_stack(config, info, x, config.stack)
    x = apply_conv_norm_relu(config, info, x, "conv1", config.filters, is_pooled=True)
    x = _apply_stage(config, info, x, "conv2", 2 * config.filters, is_pooled=True)
    filters = blocks.round_to_capsules(config, 4 * config.filters)
    return _apply_stage(config, info, x, "conv3", filters, is_pooled=False)


def _apply_stage(
    config: Config, info: DatasetInfo, x: Tensor, name: str, filters: int, is_pooled: bool
) -> Tensor:
    """Apply up to two convolutions at the input's size. Any further ones are residual."""
    plain_count = min(2, config.depth)
    for index in range(1, plain_count + 1):
        pools = is_pooled and index == plain_count
        x = apply_conv_norm_relu(config, info, x, f"{name}_{index}", filters, is_pooled=pools)
    for index in range(plain_count + 1, config.depth + 1):
        branch = apply_conv_norm_relu(config, info, x, f"{name}_{index}", filters)
        x = _add_residual(config, x, branch, f"{name}_{index}")
    return x


def _apply_stack(config: Config, info: DatasetInfo, x: Tensor, stack: str) -> Tensor:
    entries = parse_stack(stack)
    top_index = max(index for index, entry in enumerate(entries, 1) if entry.width)
    for index, (width, kernel_size, is_pooled, stride) in enumerate(entries, 1):
        name = f"conv{index}"
        if width is None:
            branch = apply_conv_norm_relu(config, info, x, f"{name}_1", x.shape[-1])
            branch = apply_conv_norm_relu(config, info, branch, f"{name}_2", x.shape[-1])
            x = _add_residual(config, x, branch, name)
            continue
        filters = max(1, round(width * config.filters))
        filters = blocks.round_to_capsules(config, filters) if index == top_index else filters
        x = apply_conv_norm_relu(config, info, x, name, filters, kernel_size, stride, is_pooled)
    return x


def _add_residual(config: Config, x: Tensor, branch: Tensor, name: str) -> Tensor:
    total = keras.layers.Add(name=f"{name}_sum")([x, branch])
    return blocks.quantize_activations(config, total, signed=False)
