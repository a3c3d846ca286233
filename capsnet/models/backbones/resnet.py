"""timm's ResNets in this package's layers, so that quantization and every export apply.

The layer for timm's `layer2.0.conv1` is named `backbone_layer2_0_conv1`.
"""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.errors import UserError
from capsnet.layers.window import Pair
from capsnet.models.backbones import timm_files
from capsnet.models.backbones.base import (
    IMAGENET_MEAN,
    IMAGENET_STDDEV,
    INPUT_LAYER_NAME,
    create_color_matrix,
)
from capsnet.models.base import BACKBONE_NAME, list_backbone_layers
from capsnet.models.blocks import get_kernel_options, quantize_activations

_STEM_FILTERS = 64
_BOTTLENECK_EXPANSION = 4
_EPSILON = 1e-5
_TIMM_WEIGHT_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


@dataclass(frozen=True)
class ResNet:
    """A ResNet up to the stage `--backbone_stages`, without pooling or a classifier.

    Gray images are repeated to RGB. For any other band count, the first kernel has one input
    channel per band, initialized as if each third of the bands were averaged into one color.

    Attributes:
        block_counts: The number of residual blocks in each stage.
        has_bottlenecks: Whether a block has three convolutions, as in ResNet-50, or two.
    """

    block_counts: tuple[int, ...]
    has_bottlenecks: bool

    def apply_layers(self, config: Config, x: Tensor, size: Pair) -> Tensor:
        channels = 3 if x.shape[-1] == 1 else x.shape[-1]
        mean, stddev = (_map_to_bands(v, channels) for v in (IMAGENET_MEAN, IMAGENET_STDDEV))
        options = {"dtype": "float32", "name": INPUT_LAYER_NAME}
        x = layers.ResizeAndNormalize(size, mean.tolist(), stddev.tolist(), **options)(x)
        x = _apply_conv_norm(config, x, "conv1", "bn1", _STEM_FILTERS, 7, stride=2)
        x = _apply_relu(config, x, "act1")
        # After the ReLU, zeros pad as PyTorch's negative infinity does.
        x = keras.layers.ZeroPadding2D(1, name=f"{BACKBONE_NAME}_pad")(x)
        x = keras.layers.MaxPooling2D(3, 2, name=f"{BACKBONE_NAME}_maxpool")(x)
        for stage, block_count in enumerate(self.block_counts[: config.backbone_stages]):
            for index in range(block_count):
                stride = 2 if stage and not index else 1
                name = f"layer{stage + 1}_{index}"
                x = self._apply_block(config, x, name, _STEM_FILTERS << stage, stride)
        return x

    def _apply_block(self, config: Config, x: Tensor, name: str, width: int, stride: int) -> Tensor:
        if self.has_bottlenecks:
            convolutions = [
                (width, 1, 1),
                (width, 3, stride),
                (_BOTTLENECK_EXPANSION * width, 1, 1),
            ]
        else:
            convolutions = [(width, 3, stride), (width, 3, 1)]
        branch = x
        for index, arguments in enumerate(convolutions, 1):
            names = (f"{name}_conv{index}", f"{name}_bn{index}")
            branch = _apply_conv_norm(config, branch, *names, *arguments)
            if index < len(convolutions):
                branch = _apply_relu(config, branch, f"{name}_act{index}")
        if stride > 1 or x.shape[-1] != branch.shape[-1]:
            names = (f"{name}_downsample_0", f"{name}_downsample_1")
            x = _apply_conv_norm(config, x, *names, branch.shape[-1], 1, stride)
        total = keras.layers.Add(name=f"{BACKBONE_NAME}_{name}_sum")([x, branch])
        return _apply_relu(config, total, f"{name}_act{len(convolutions)}")

    def load_weights(self, config: Config, encoder: keras.Model) -> None:
        source = str(config.backbone)
        if "/" not in source and not timm_files.is_directory(source):
            source = f"timm/{source}" if "." in source else f"timm/{source}.a1_in1k"
        settings, arrays = timm_files.read_config(source), timm_files.read_weights(source)
        input_layer = encoder.get_layer(INPUT_LAYER_NAME)
        channels, statistics = input_layer.mean.shape[0], settings.get("pretrained_cfg", settings)
        input_layer.mean.assign(_map_to_bands(statistics.get("mean", IMAGENET_MEAN), channels))
        input_layer.stddev.assign(_map_to_bands(statistics.get("std", IMAGENET_STDDEV), channels))
        for layer in list_backbone_layers(encoder):
            module = layer.name.removeprefix(f"{BACKBONE_NAME}_").replace("_", ".")
            for weight in [] if layer is input_layer else layer.weights:
                key = f"{module}.{_TIMM_WEIGHT_NAMES[weight.name]}"
                weight.assign(_convert_array(source, key, arrays.get(key), tuple(weight.shape)))


def _convert_array(
    source: str, key: str, array: np.ndarray | None, shape: tuple[int, ...]
) -> np.ndarray:
    """Return timm's array `key` in Keras's layout, which must be `shape`."""
    problem = "is missing" if array is None else f"has the shape {array.shape}"
    if array is not None and array.ndim == 4:
        array = array.transpose(2, 3, 1, 0)
        if key == "conv1.weight" and array.shape[2] == 3:
            array = np.einsum("hwcf,bc->hwbf", array, create_color_matrix(shape[2]))
    if array is None or array.shape != shape:
        raise UserError(
            f"--backbone {source} is not a standard timm ResNet: its tensor {key} {problem}."
        )
    return array.astype("float32")


def _map_to_bands(rgb_values: Any, channels: int) -> np.ndarray:
    """Return for each band the statistic of the color, or colors, that it contributes to."""
    matrix = create_color_matrix(channels)
    return matrix @ np.asarray(rgb_values, "float32") / matrix.sum(1)


def _apply_conv_norm(
    config: Config, x: Tensor, name: str, norm_name: str, filters: int, size: int, stride: int
) -> Tensor:
    # PyTorch pads both sides equally, which at stride 2 differs from "same".
    options = get_kernel_options(config, f"{BACKBONE_NAME}_{name}")
    x = layers.Convolution(filters, size, stride, size // 2, use_bias=False, **options)(x)
    return layers.BatchNormalization(epsilon=_EPSILON, name=f"{BACKBONE_NAME}_{norm_name}")(x)


def _apply_relu(config: Config, x: Tensor, name: str) -> Tensor:
    x = keras.layers.ReLU(name=f"{BACKBONE_NAME}_{name}")(x)
    return quantize_activations(config, x, signed=False)
