"""Tracing a model's encoder into standard Keras layers and ops.

Called on a symbolic tensor, each capsnet layer emits standard ops by itself. Only the
products with large kernels are replaced here, by forms that suit the export's runtime.
"""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from capsnet import layers
from capsnet.backend.kernels import Tensor
from capsnet.exporters.graph.target import ExportTarget
from capsnet.exporters.graph.votes import ExportedVotes
from capsnet.layers.capsules import to_batch_first
from capsnet.layers.matrix import MatrixLayer
from capsnet.models import CapsuleModel

#: The name of every export's input.
INPUT_NAME = "pixels"
_NATIVE_CONVOLUTIONS = (
    keras.layers.Conv1D,
    keras.layers.Conv2D,
    keras.layers.SeparableConv2D,
    keras.layers.DepthwiseConv2D,
)


def build_standard_model(model: CapsuleModel, target: ExportTarget) -> keras.Model:
    """Return a model that maps float32 raw values [B, H, W, C] to the scores of `model`.

    Args:
        model: The model to trace, which is not modified.
        target: How to trace convolutions and large constants.
    """
    encoder = keras.Model(model.encoder.input, model.encoder.output["scores"])
    traced = _trace_model(encoder, target)
    inputs = keras.Input(encoder.input_shape[1:], name=INPUT_NAME)
    return keras.Model(inputs, traced(inputs), name=model.name)


def wrap_with_batch_padding(model: keras.Model) -> keras.Model:
    """Append one padding example to each batch, if `model` has a native convolution.

    With AVX2, oneDNN's convolution is over 100 times slower at batch size 1 than at 2.
    """
    if not any(isinstance(layer, _NATIVE_CONVOLUTIONS) for layer in _iterate_layers(model)):
        return model
    inputs = keras.Input(model.input_shape[1:], name=INPUT_NAME)
    scores = model(ops.concatenate([inputs, inputs[:1, ...]]))
    return keras.Model(inputs, scores[:-1, ...], name=model.name)


def list_custom_layers(model: keras.Model) -> list[str]:
    """Return the class names of the layers in `model`, nested ones too, that Keras lacks."""
    classes = {type(layer) for layer in _iterate_layers(model)}
    return sorted(cls.__name__ for cls in classes if not cls.__module__.startswith("keras."))


def _iterate_layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield layer
        if isinstance(layer, keras.Model):
            yield from _iterate_layers(layer)


def _trace_model(model: keras.Model, target: ExportTarget) -> keras.Model:
    if isinstance(model, keras.Sequential):  # which `clone_model` does not trace
        model = keras.Model(model.inputs[0], model.outputs[0])
    call_counts: collections.Counter[int] = collections.Counter()

    def trace_call(layer: keras.Operation, *args: Any, **kwargs: Any) -> Tensor:
        if _is_graph_model(layer):
            return _trace_model(layer, target)(*args)
        if not _is_capsnet_layer(layer):
            return layer(*args, **kwargs)
        call_counts[id(layer)] += 1
        if call_counts[id(layer)] == 1:
            return _trace_layer(layer, args[0], target)
        # A shared layer emits the same layer names at each call, so they need their own scope.
        inputs = keras.Input(batch_shape=args[0].shape)
        return keras.Model(inputs, _trace_layer(layer, inputs, target))(*args)

    traced = keras.models.clone_model(
        model, clone_function=lambda layer: layer, call_function=trace_call
    )
    # A composite layer leaves its sublayers in the graph.
    has_sublayers = any(map(_is_capsnet_layer, traced.layers))
    return _trace_model(traced, target) if has_sublayers else traced


def _trace_layer(layer: keras.Layer, x: Tensor, target: ExportTarget) -> Tensor:
    if type(layer).call is layers.Convolution.call:
        return layer.call_with(functools.partial(target.trace_convolution, layer), x)
    if type(layer).call is layers.ClassCapsules.call:
        votes = ExportedVotes(
            ops.transpose(x, (0, 2, 1)),
            ops.convert_to_numpy(layer.get_effective_kernel()),
            target,
        )
        outputs = to_batch_first(*layer.routing.route(votes))
        return outputs if layer.return_couplings else outputs[0]
    if type(layer).call is MatrixLayer.call:
        kernel = target.embed_constant(ops.convert_to_numpy(layer.get_effective_kernel()), x)
        return layer.route_with(functools.partial(ops.matmul, kernel), x)
    return layer.call(x)


def _is_graph_model(layer: keras.Operation) -> bool:
    return isinstance(layer, keras.Function | keras.Sequential)


def _is_capsnet_layer(layer: keras.Operation) -> bool:
    """A plugin's subclass counts only if it does not override `call`."""
    return type(layer).call.__module__.startswith("capsnet.layers.")
