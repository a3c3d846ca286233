"""DeepCaps (Rajasegaran et al., 2019)."""

import keras

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.models import blocks, sizing
from capsnet.models.base import CapsuleModel

_CELL_COUNT = 4
_STEM_REDUCTION = 2  # the cells downsample more than other models do: 64x64 needs no stem


def build_deepcaps(config: Config, info: DatasetInfo) -> CapsuleModel:
    """Return a convolution, four residual cells of convolutional capsules, and class capsules."""
    pixels, x = blocks.create_preprocessed_input(config, info)
    stage_count = sizing.count_downsampling_stages(info) - _STEM_REDUCTION
    x = blocks.apply_strided_stem(config, info, x, stage_count)
    size, options = sizing.get_kernel_size(info, 3), blocks.get_kernel_options(config, "conv1")
    x = layers.Convolution(config.filters, size, 1, "same", "relu", **options)(x)
    x = blocks.quantize_activations(config, layers.BatchNormalization(name="conv1_norm")(x))
    x = keras.layers.Reshape((*x.shape[1:], 1), name="scalar_capsules")(x)
    outputs = []
    for index in range(1, _CELL_COUNT + 1):
        x = _apply_cell(config, info, x, index)
        outputs.append(x)
    # The last two cells both vote for the classes.
    flattened = [
        keras.layers.Reshape((-1, config.primary_dim), dtype="float32")(output)
        for output in reversed(outputs[-2:])
    ]
    children = keras.layers.Concatenate(1, dtype="float32", name="primary_capsules")(flattened)
    activations = blocks.apply_class_capsules(config, info, children)
    return blocks.build_capsule_model(config, info, pixels, activations)


def _apply_cell(config: Config, info: DatasetInfo, x: Tensor, index: int) -> Tensor:
    """Downsample, then add a two-layer branch to a one-layer skip, which the last cell routes."""
    dim = max(1, config.primary_dim // 2) if index == 1 else config.primary_dim

    def apply_layer(
        x: Tensor, name: str, stride: int = 1, routing: layers.Routing | None = None
    ) -> Tensor:
        layer = layers.ConvolutionalCapsules(
            config.primary_types,
            dim,
            sizing.to_spatial_size(info, 3),
            sizing.to_spatial_size(info, stride),
            routing=routing,
            **blocks.get_kernel_options(config, f"cell{index}_{name}"),
        )
        return blocks.quantize_activations(config, layer(x))

    x = apply_layer(x, "down", stride=2)
    routing = blocks.create_routing(config, use_bias=True) if index == _CELL_COUNT else None
    skip = apply_layer(x, "skip", routing=routing)
    branch = apply_layer(apply_layer(x, "1"), "2")
    return blocks.quantize_activations(
        config, keras.layers.Add(name=f"cell{index}_sum")([branch, skip])
    )
