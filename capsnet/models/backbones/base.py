"""The interface of a backbone, and the adapter that makes any Keras model one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import keras
import numpy as np

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.config.schema import Config
from capsnet.errors import UserError
from capsnet.layers.window import Pair
from capsnet.models.base import BACKBONE_NAME

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STDDEV = (0.229, 0.224, 0.225)
INPUT_LAYER_NAME = f"{BACKBONE_NAME}_input"


class Backbone(Protocol):
    """A feature extractor whose layers are named `backbone` or `backbone_<anything>`."""

    def apply_layers(self, config: Config, x: Tensor, size: Pair) -> Tensor:
        """Return feature maps [B, H, W, C] for the images `x` in 0..1, resized to `size`."""

    def load_weights(self, config: Config, encoder: keras.Model) -> None:
        """Assign the pretrained weights to those layers of `encoder`."""


def create_color_matrix(channels: int) -> np.ndarray:
    """Return [channels, 3] weights that average each third of the bands into one RGB channel."""
    band_edges, color_edges = np.linspace(0, 3, channels + 1)[:, None], np.arange(4)
    upper = np.minimum(band_edges[1:], color_edges[1:])
    return np.maximum(0, upper - np.maximum(band_edges[:-1], color_edges[:-1])).astype("float32")


@dataclass(frozen=True)
class KerasBackbone:
    """Any Keras model for RGB images, nested in the encoder. See `register_backbone`."""

    create_model: Callable[[tuple[int, int, int], bool], keras.Model]
    mean: tuple[float, ...]
    stddev: tuple[float, ...]

    def apply_layers(self, config: Config, x: Tensor, size: Pair) -> Tensor:
        if (channels := x.shape[-1]) not in (1, 3):
            initializer = keras.initializers.Constant(create_color_matrix(channels).tolist())
            name = f"{BACKBONE_NAME}_colors"
            x = keras.layers.Dense(3, use_bias=False, kernel_initializer=initializer, name=name)(x)
        options = {"dtype": "float32", "name": INPUT_LAYER_NAME}
        x = layers.ResizeAndNormalize(size, self.mean, self.stddev, **options)(x)
        inputs = keras.Input((*size, 3))
        features = self.create_model((*size, 3), False)(inputs)
        if not keras.backend.is_keras_tensor(features) or len(features.shape) not in (2, 4):
            raise UserError(
                f"--backbone {config.backbone} must output one tensor, [batch, height, width, "
                f"channels] or [batch, channels], not {features}."
            )
        if len(features.shape) == 2:
            features = keras.layers.Reshape((1, 1, -1))(features)
        return keras.Model(inputs, features, name=BACKBONE_NAME)(x)

    def load_weights(self, config: Config, encoder: keras.Model) -> None:
        wrapper = encoder.get_layer(BACKBONE_NAME)
        pretrained = self.create_model(tuple(wrapper.input_shape[1:]), True)
        if not pretrained.built:
            pretrained(keras.Input(wrapper.input_shape[1:]))
        wrapper.set_weights(pretrained.get_weights())
