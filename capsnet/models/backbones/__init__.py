"""Pretrained feature extractors, by the name that `--backbone` takes.

A model is built with random backbone weights, from stored settings alone. Only a new run reads
the pretrained weights, so a stored run opens offline.
"""

import math

import keras

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.errors import UserError, create_unknown_name_error
from capsnet.models.backbones import timm_files
from capsnet.models.backbones.base import Backbone
from capsnet.models.backbones.resnet import ResNet
from capsnet.models.base import CapsuleModel, list_backbone_layers
from capsnet.models.blocks import quantize_activations
from capsnet.models.variable_keys import walk_layers

BACKBONES: dict[str, Backbone] = {
    "resnet18": ResNet((2, 2, 2, 2), has_bottlenecks=False),
    "resnet34": ResNet((3, 4, 6, 3), has_bottlenecks=False),
    "resnet50": ResNet((3, 4, 6, 3), has_bottlenecks=True),
}


def resolve_backbone(config: Config) -> Config:
    """Return the config of a new run, with what is needed to rebuild its backbone offline.

    That is `backbone_architecture`, unless the name of the backbone implies it.
    """
    source = config.backbone
    if not source:
        return config
    if timm_files.is_directory(source):
        architecture = timm_files.read_config(source)["architecture"]
    elif _get_implied_architecture(source):
        architecture = None
    else:
        architecture = _get_architecture(config)
    if architecture == config.backbone_architecture:
        return config
    return config.replace(backbone_architecture=architecture)


def _get_implied_architecture(source: str) -> str | None:
    """Return the registered name in `source`, as in `resnet18` and `timm/resnet18.a1_in1k`."""
    names = (source, source.removeprefix("timm/").partition(".")[0])
    return next((name for name in names if name in BACKBONES), None)


def _get_architecture(config: Config) -> str:
    source = str(config.backbone)
    architecture = config.backbone_architecture or _get_implied_architecture(source)
    if not architecture and "/" not in source and not timm_files.is_directory(source):
        raise create_unknown_name_error("--backbone", source, BACKBONES)
    architecture = architecture or timm_files.read_config(source)["architecture"]
    if architecture not in BACKBONES:
        raise UserError(
            f"--backbone {source} has the architecture '{architecture}', which is not one of "
            f"{', '.join(BACKBONES)}. Add it with --plugin and `register_backbone`."
        )
    return architecture


def apply_backbone(config: Config, info: DatasetInfo, x: Tensor) -> Tensor:
    """Return the batch-normalized feature maps of `config.backbone`, [B, H, W, C].

    Args:
        config: The run's settings.
        info: The data that the model is for.
        x: The preprocessed input, from `create_preprocessed_input`.
    """
    if info.is_signal:
        raise UserError("--backbone takes images, and this dataset holds 1-D signals. Omit it.")
    if config.standardize or config.zca or config.pixel_range != "unit":
        raise UserError(
            "A --backbone applies its own input normalization. "
            "Use it with --standardize=False, --zca=False and --pixel_range unit."
        )
    scale = config.backbone_size / math.sqrt(x.shape[1] * x.shape[2])
    height, width = (max(1, round(side * scale)) for side in x.shape[1:3])
    features = BACKBONES[_get_architecture(config)].apply_layers(config, x, (height, width))
    _freeze_layers(config, keras.Model(x, features))
    return quantize_activations(config, layers.BatchNormalization(name="head_norm")(features))


def _freeze_layers(config: Config, extractor: keras.Model) -> None:
    if config.freeze_backbone:
        # Without a trainable weight below them, training computes no gradient for these layers.
        # There is no stop_gradient, because attacks and saliency need the input's gradient.
        for layer in list_backbone_layers(extractor):
            layer.trainable = False
    elif config.freeze_backbone_norm:
        # The statistics of upsampled or medical images would rescale every pretrained feature.
        for layer in walk_layers(extractor):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = False


def load_pretrained_weights(model: CapsuleModel, config: Config) -> None:
    """Assign the pretrained weights of `config.backbone` to `model`, if it has a backbone.

    Raises:
        UserError: If they cannot be downloaded or read, or do not fit the architecture.
    """
    if config.backbone:
        BACKBONES[_get_architecture(config)].load_weights(config, model.encoder)
