"""The network of "Matrix Capsules with EM Routing" (Hinton, Sabour and Frosst, 2018)."""

import keras
from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.errors import UserError
from capsnet.layers.matrix import CAPSULE_SIZE, POSE_SIZE
from capsnet.layers.routing.em import GaussianRouting
from capsnet.models import blocks, sizing
from capsnet.models.base import CapsuleModel

_MIN_STRIDED_SIDE = 21  # below it, stride 2 would leave the class capsules a single position


def build_matrix(config: Config, info: DatasetInfo) -> CapsuleModel:
    """Return a convolution, primary capsules, two capsule convolutions and class capsules."""
    supported = [
        name for name, kind in layers.ROUTINGS.items() if issubclass(kind, GaussianRouting)
    ]
    if config.routing not in supported:
        raise UserError(
            f"Matrix capsules route by {' or '.join(supported)}, not {config.routing}. "
            "For uniform couplings, use --iter_routing 1."
        )
    pixels, x = blocks.create_preprocessed_input(config, info)
    x = primary = _apply_primary_capsules(config, info, x)
    hidden = {}
    for name, stride in (("capsules1", 2), ("capsules2", 1)):
        size = min(3, *sizing.get_spatial_sizes(info, x.shape))
        layer = layers.MatrixCapsules(
            config.hidden_types,
            sizing.to_spatial_size(info, size),
            sizing.to_spatial_size(info, stride),
            routing=blocks.create_routing(config),
            **blocks.get_capsule_options(config, name),
        )
        x = hidden[name] = _quantize_capsules(config, layer(x))
    options = {"max_cost_parents": config.em_cost_classes} if config.routing == "em" else {}
    class_layer = layers.MatrixClassCapsules(
        blocks.get_class_capsule_count(config, info),
        blocks.create_routing(config, config.routing_bias, **options),
        **blocks.get_capsule_options(config, "class_capsules"),
    )
    activations = blocks.collect_activations(config, primary, *class_layer(x))
    return blocks.build_capsule_model(config, info, pixels, hidden | activations)


def _apply_primary_capsules(config: Config, info: DatasetInfo, x: Tensor) -> Tensor:
    x = blocks.apply_strided_stem(config, info, x, sizing.count_downsampling_stages(info) - 1)
    stride = 2 if min(sizing.get_spatial_sizes(info, x.shape)) >= _MIN_STRIDED_SIDE else 1
    size, strides = sizing.get_kernel_size(info, 5), sizing.to_spatial_size(info, stride)
    x = blocks.apply_conv_relu(
        config, x, "conv1", config.filters, size, strides=strides, padding="same"
    )
    options = blocks.get_capsule_options(config, "primary_capsules")
    x = layers.Convolution(config.primary_types * CAPSULE_SIZE, 1, **options)(x)
    return _quantize_capsules(config, layers.AsMatrixCapsules(dtype="float32", name="poses")(x))


def _quantize_capsules(config: Config, x: Tensor) -> Tensor:
    """Activations get their own scale. On that of the poses, they would have one or two levels."""
    if not config.activation_bits:
        return x
    poses, activations = ops.split(x, [POSE_SIZE], -1)
    poses = blocks.quantize_activations(config, poses)
    activations = blocks.quantize_activations(config, activations, signed=False)
    return keras.layers.Concatenate(dtype="float32")([poses, activations])
