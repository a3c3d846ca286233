"""Observing the layers of any Keras model, however it is nested, while it runs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from capsnet.backend.kernels import Tensor
from capsnet.layers.window import Window
from capsnet.models.variable_keys import walk_layers

_KERAS_WINDOW_LAYERS = (
    *(keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.SeparableConv2D),
    *(keras.layers.MaxPooling2D, keras.layers.AveragePooling2D),
)

#: Takes a layer, its first input, its outputs and whether it called no other layer. Returns the
#: outputs to use instead.
type Hook = Callable[[keras.Layer, Tensor, Any, bool], Any]


class LayerCall(NamedTuple):
    """One call of a layer. The shapes are those of its first input and output, without batch."""

    layer: keras.Layer
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    is_leaf: bool

    @property
    def grid_shape(self) -> tuple[int, ...] | None:
        """The height and width of the output, if it is a feature map or a map of capsules."""
        is_map = len(self.output_shape) in (3, 4) and len(self.input_shape) > 2
        return self.output_shape[:2] if is_map else None


@contextlib.contextmanager
def intercept_calls(model: keras.Layer, hook: Hook) -> Iterator[None]:
    """Pass the outputs of each sublayer of `model` through `hook`, when that sublayer returns.

    A capsule layer's routing counts as a part of that layer.
    """
    call_count = 0

    def wrap_call(layer: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        def run_with_hook(*args: Any, **kwargs: Any) -> Any:
            nonlocal call_count
            call_count = index = call_count + 1
            outputs = call(*args, **kwargs)
            inputs = keras.tree.flatten(args or list(kwargs.values()))[0]
            return hook(layer, inputs, outputs, call_count == index)

        return run_with_hook

    sublayers = walk_layers(model)
    routings = filter(None, (getattr(layer, "routing", None) for layer in sublayers))
    skipped_ids = {id(layer) for routing in routings for layer in (routing, *walk_layers(routing))}
    originals = [(x, vars(x).get("call")) for x in sublayers if id(x) not in skipped_ids]
    try:
        for layer, _ in originals:
            vars(layer)["call"] = wrap_call(layer, layer.call)
        yield
    finally:
        for layer, call in originals:
            vars(layer).pop("call", None)
            if call:
                vars(layer)["call"] = call


def trace_layer_calls(model: keras.Model) -> list[LayerCall]:
    """Return the layer calls of one inference pass of `model`, in the order in which they return.

    The model is traced symbolically, so nothing is computed.
    """
    calls = []

    def record_call(layer: keras.Layer, inputs: Tensor, outputs: Any, is_leaf: bool) -> Any:
        shapes = (tuple(x.shape)[1:] for x in (inputs, keras.tree.flatten(outputs)[0]))
        calls.append(LayerCall(layer, next(shapes), next(shapes), is_leaf))
        return outputs

    class Tracer(keras.Operation):
        def call(self, x: Tensor) -> Tensor:
            calls.clear()  # a backend may trace more than once
            return model(x, training=False)

    with intercept_calls(model, record_call):
        Tracer()(keras.KerasTensor((2, *model.input_shape[1:]), "float32"))
    return calls


def compute_grid_extent(
    calls: Sequence[LayerCall], image_shape: Sequence[int], grid_shape: Sequence[int]
) -> np.ndarray:
    """Return where a feature map lies in the input: [[top, bottom], [left, right]], in pixels.

    Each cell is placed at the center of its receptive field. Unpadded windows and cropping
    shrink the extent, so stretching such a map over the whole image would misplace it.

    Args:
        calls: The calls up to and including the one that computes the map.
        image_shape: The model's input shape.
        grid_shape: The map's height and width.
    """
    whole = np.array([[0.0, image_shape[0]], [0.0, image_shape[1]]])
    extents = {tuple(image_shape[:2]): whole}
    for call in calls:
        before, after = call.input_shape[:2], call.grid_shape or get_window_grid(call)
        if call.is_leaf and after and before != after and before in extents:
            extents[after] = _transform_extent(call, extents[before], np.array(after))
    return extents.get(tuple(grid_shape), whole)


def get_window_grid(call: LayerCall) -> tuple[int, ...] | None:
    """Return the rows and columns of windows that a layer reads; None if it has no window."""
    window = _get_window(call)
    return window.get_output_size(call.input_shape[:2]) if window else None


def _get_window(call: LayerCall) -> Window | None:
    layer = call.layer
    if isinstance(getattr(layer, "window", None), Window):
        return layer.window
    if not isinstance(layer, _KERAS_WINDOW_LAYERS):
        return None
    size = getattr(layer, "kernel_size", None) or layer.pool_size
    return Window.from_arguments(
        size, layer.strides, layer.padding, getattr(layer, "dilation_rate", 1)
    )


def _transform_extent(call: LayerCall, extent: np.ndarray, grid_shape: np.ndarray) -> np.ndarray:
    layer = call.layer
    cell = np.diff(extent)[:, 0] / call.input_shape[:2]
    if isinstance(layer, keras.layers.Cropping2D):
        return extent + np.multiply(layer.cropping, [1, -1]) * cell[:, None]
    if isinstance(layer, keras.layers.ZeroPadding2D):
        return extent - np.multiply(layer.padding, [1, -1]) * cell[:, None]
    if not (window := _get_window(call)):
        return extent
    padding = np.array(window.get_padding(call.input_shape[:2]))[:, 0]
    start = extent[:, 0] + (np.subtract(window.extent, window.strides) / 2 - padding) * cell
    return np.stack([start, start + grid_shape * window.strides * cell], axis=1)


def find_child_grid(
    calls: Sequence[LayerCall], image_shape: Sequence[int]
) -> tuple[tuple[int, ...], np.ndarray] | None:
    """Return the grid shape and extent of the class capsules' children; None if they have none."""
    routed = [index for index, call in enumerate(calls) if getattr(call.layer, "routing", None)]
    if not routed:
        return None
    child_size = np.prod(calls[routed[-1]].input_shape)
    for index in reversed(range(routed[-1])):
        call = calls[index]
        if np.prod(call.output_shape) != child_size:  # pooled, or joined from several grids
            return None
        if grid_shape := call.grid_shape or get_window_grid(call):
            extent = compute_grid_extent(calls[: index + 1], image_shape, grid_shape)
            return (grid_shape, extent) if np.prod(grid_shape) > 1 else None
    return None
