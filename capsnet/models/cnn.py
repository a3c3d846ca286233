"""The CNN baseline: `compact` with two dense layers in place of its capsules."""

import keras

from capsnet import layers
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.models import blocks
from capsnet.models.base import CapsuleModel
from capsnet.models.compact import apply_feature_extractor


def build_cnn(config: Config, info: DatasetInfo) -> CapsuleModel:
    """Return the features of `compact`, average pooling, and a head with as many weights."""
    pixels, x = blocks.create_preprocessed_input(config, info)
    x = apply_feature_extractor(config, info, x)
    _, height, width, channels = x.shape
    class_count = blocks.get_class_capsule_count(config, info)
    capsule_weight_count = channels * (height * width + class_count * config.class_dim)
    units = max(1, capsule_weight_count // (channels + class_count))
    x = keras.layers.GlobalAveragePooling2D(keepdims=True, name="average")(x)
    x = blocks.quantize_activations(config, x, signed=False)
    # As 1x1 convolutions, the dense layers take a quantizer like any other.
    hidden = blocks.apply_conv_relu(config, x, "hidden", units, 1)
    options = blocks.get_kernel_options(config, "classes")
    logits = layers.Convolution(class_count, 1, dtype="float32", **options)(hidden)
    logits = keras.layers.Flatten(dtype="float32", name="logits")(logits)
    if info.is_multilabel:
        to_scores = keras.layers.Activation("sigmoid", dtype="float32", name="scores")
    else:
        to_scores = keras.layers.Softmax(dtype="float32", name="scores")
    activations = {
        "features": keras.layers.Flatten(name="features")(hidden),
        "logits": logits,
        "scores": to_scores(logits),
    }
    return blocks.build_capsule_model(config, info, pixels, activations)
