"""Architectures, by the name that `--model` takes, and the blocks from which to build another."""

from collections.abc import Callable

import keras

from capsnet.backend.kernels import enforce_ordered_sums
from capsnet.config.bit_widths import parse_layer_bits
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.errors import create_unknown_name_error
from capsnet.layers.routing import ROUTINGS
from capsnet.models.backbones import (
    BACKBONES,
    apply_backbone,
    load_pretrained_weights,
    resolve_backbone,
)
from capsnet.models.base import CapsuleModel
from capsnet.models.blocks import (
    apply_class_capsules,
    apply_conv_norm_relu,
    apply_conv_relu,
    apply_global_capsules,
    apply_strided_stem,
    build_capsule_model,
    create_preprocessed_input,
    create_routing,
    get_capsule_options,
    get_kernel_options,
    quantize_activations,
)
from capsnet.models.capsnet import build_capsnet
from capsnet.models.cnn import build_cnn
from capsnet.models.compact import apply_feature_extractor, build_compact
from capsnet.models.deepcaps import build_deepcaps
from capsnet.models.efficient import build_efficient
from capsnet.models.matrix import build_matrix
from capsnet.models.sizing import count_downsampling_stages

MODELS: dict[str, Callable[[Config, DatasetInfo], CapsuleModel]] = {
    "capsnet": build_capsnet,
    "matrix": build_matrix,
    "efficient": build_efficient,
    "compact": build_compact,
    "cnn": build_cnn,
    "deepcaps": build_deepcaps,
}

__all__ = [
    "BACKBONES",
    "MODELS",
    "CapsuleModel",
    "DatasetInfo",
    "apply_backbone",
    "apply_class_capsules",
    "apply_conv_norm_relu",
    "apply_conv_relu",
    "apply_feature_extractor",
    "apply_global_capsules",
    "apply_strided_stem",
    "build_capsule_model",
    "build_model",
    "count_downsampling_stages",
    "create_preprocessed_input",
    "create_routing",
    "get_capsule_options",
    "get_kernel_options",
    "load_pretrained_weights",
    "quantize_activations",
    "resolve_backbone",
    "validate_model_names",
]


def validate_model_names(config: Config) -> None:
    """Raise a `UserError` unless `config.model` and `config.routing` are registered."""
    if config.model not in MODELS:
        raise create_unknown_name_error("--model", config.model, MODELS)
    if config.routing not in ROUTINGS:
        raise create_unknown_name_error("--routing", config.routing, ROUTINGS)


def build_model(config: Config, info: DatasetInfo, precision: str = "float32") -> CapsuleModel:
    """Return a randomly initialized `config.model`.

    Args:
        config: The run's settings.
        info: The data that the model is sized for.
        precision: The compute dtype: float32, bfloat16 or float16. Weights are always float32.

    Raises:
        UserError: If the settings do not describe a model for this data.
    """
    validate_model_names(config)
    enforce_ordered_sums()
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        model = MODELS[config.model](config, info)
    finally:
        keras.config.set_dtype_policy(previous_policy)
    names = [layer.name for layer in model.get_kernel_layers()]
    if unknown := parse_layer_bits(config.layer_bits).keys() - names:
        raise create_unknown_name_error("layer in --layer_bits:", min(unknown), names)
    return model
