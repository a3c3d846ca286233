"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.models import blocks
from capsnet.models.base import CapsuleModel
from capsnet.models.sizing import count_downsampling_stages, get_kernel_size, to_spatial_size

_MIN_UNPADDED_SIDE = 16


def build_efficient(config: Config, info: DatasetInfo) -> CapsuleModel:
    """Return four convolutions, global primary capsules and class capsules."""
    pixels, x = blocks.create_preprocessed_input(config, info)
    x = _apply_convolutions(config, info, x)
    primary = blocks.apply_global_capsules(config, x, start_as_average=info.is_signal)
    activations = blocks.apply_class_capsules(config, info, primary)
    return blocks.build_capsule_model(config, info, pixels, activations)


def _apply_convolutions(config: Config, info: DatasetInfo, x: Tensor) -> Tensor:
    x = blocks.apply_strided_stem(config, info, x, count_downsampling_stages(info) - 1)
    padding = "same" if min(x.shape[1:3]) < _MIN_UNPADDED_SIDE else "valid"
    specifications = [
        (config.filters, 5, 1),
        (2 * config.filters, 3, 1),
        (2 * config.filters, 3, 1),
        (blocks.round_to_capsules(config, 4 * config.filters), 3, 2),
    ]
    for index, (filters, size, stride) in enumerate(specifications, 1):
        name = f"conv{index}"
        kernel_size, strides = get_kernel_size(info, size), to_spatial_size(info, stride)
        options = blocks.get_kernel_options(config, name)
        x = layers.Convolution(filters, kernel_size, strides, padding, "relu", **options)(x)
        x = blocks.quantize_activations(config, layers.BatchNormalization(name=f"{name}_norm")(x))
    return x
