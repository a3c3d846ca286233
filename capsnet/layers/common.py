"""Serialization and export helpers that all layers share."""

from typing import Any

import keras
from keras import ops

from capsnet.backend.kernels import Tensor, is_symbolic

type Shape = tuple[Any, ...]

#: A class decorator that lets `keras.saving.load_model` find the class.
serializable = keras.saving.register_keras_serializable(package="capsnet")


def read_weight(weight: keras.Variable, operand: Tensor) -> Tensor:
    """Return `weight` in a form that can be combined with the tensor `operand`.

    An export traces a layer on symbolic tensors, where a weight must be a NumPy constant.
    """
    return weight.numpy() if is_symbolic(operand) else weight


def apply_with_weights(layer: keras.Layer, x: Tensor, *weights: Tensor) -> Tensor:
    """Call the new `layer` on the symbolic tensor `x`, assign it `weights`, return its output."""
    y = layer(x)
    layer.set_weights([ops.convert_to_numpy(weight) for weight in weights])
    return y


def deserialize_if_config(argument: Any) -> Any:
    """Return the constructor argument `argument`, deserialized if it is a stored config."""
    if isinstance(argument, dict):
        return keras.saving.deserialize_keras_object(argument)
    return argument


def serialize_non_default(layer: keras.Layer, **defaults: Any) -> dict[str, Any]:
    """Return config entries for the attributes of `layer` that differ from `defaults`.

    A layer that uses none of these arguments keeps the config that earlier releases wrote.
    """
    values = {name: getattr(layer, name) for name in defaults}
    return {
        name: keras.saving.serialize_keras_object(value)
        for name, value in values.items()
        if value != defaults[name]
    }
