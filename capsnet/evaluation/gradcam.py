"""Grad-CAM (Selvaraju et al., 2017): the regions of an input that raise a class's score."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from capsnet.backend.functions import compute_input_gradient
from capsnet.backend.kernels import Tensor
from capsnet.errors import UserError
from capsnet.evaluation.layer_calls import compute_grid_extent, intercept_calls, trace_layer_calls
from capsnet.inference.predictor import Predictor
from capsnet.models import CapsuleModel

_MIN_POSITIONS = 16  # a coarser map, such as 2x2, localizes nothing


class GradCamTarget(NamedTuple):
    """The feature map that Grad-CAM weights.

    Attributes:
        layer: The layer that outputs it.
        extent: Where it lies in the input, as `compute_grid_extent` returns it.
        function: Computes the maps of a batch, for `Predictor.apply_function`.
    """

    layer: keras.Layer
    extent: np.ndarray
    function: Callable[..., dict[str, Tensor]]


# A predictor caches compiled functions by identity, so each model keeps one.
_TARGETS: weakref.WeakKeyDictionary[Any, GradCamTarget] = weakref.WeakKeyDictionary()


def find_gradcam_target(model: CapsuleModel) -> GradCamTarget:
    """Return the last feature map with at least 16 positions, or else with more than one.

    Raises:
        UserError: If the model has no classes, or no feature map after its first weights.
    """
    if not model.dataset_info.class_names:
        raise UserError("Grad-CAM explains a class's score, and this model has no classes.")
    if model in _TARGETS:
        return _TARGETS[model]
    calls = trace_layer_calls(model.encoder)
    has_weights = [bool(c.layer.weights) and c.layer is not model.preprocessing for c in calls]
    candidates = [
        (math.prod(call.grid_shape) >= _MIN_POSITIONS, index, call.grid_shape)
        for index, call in enumerate(calls)
        if call.grid_shape and math.prod(call.grid_shape) > 1 and any(has_weights[: index + 1])
    ]
    if not candidates:
        raise UserError("Grad-CAM needs a feature map with several positions. This model has none.")
    _, index, grid_shape = max(candidates)
    layer = calls[index].layer
    extent = compute_grid_extent(calls[: index + 1], model.dataset_info.image_shape, grid_shape)
    _TARGETS[model] = GradCamTarget(layer, extent, functools.partial(_compute_maps, layer))
    return _TARGETS[model]


def compute_gradcam(
    predictor: Predictor, images: Any, classes: np.ndarray | None = None
) -> np.ndarray:
    """Compute Grad-CAM heat maps for any model: nested backbones and signals too.

    The score that is differentiated is the logit if the model has one, else the capsule's length.

    Args:
        predictor: The model.
        images: As for `Predictor.predict`.
        classes: [count], the class to explain for each image. Default: its highest score.

    Returns:
        float32 [count, height, width] at the model's input size. Each map has a maximum of 1, or
        is all 0 if no region supports the class.

    Raises:
        UserError: If Grad-CAM does not apply to the model.
    """
    target = find_gradcam_target(predictor.model)
    if classes is None:
        classes = predictor.predict(images).argmax(axis=1)
    maps = predictor.apply_function(target.function, images, np.asarray(classes, "int32"))["maps"]
    rows, columns = (
        _create_interpolation_matrix(size, cell_count, *bounds)
        for size, cell_count, bounds in zip(
            predictor.dataset_info.image_shape[:2], maps.shape[1:], target.extent, strict=True
        )
    )
    maps = rows @ np.nan_to_num(maps) @ columns.T
    peaks = maps.max(axis=(1, 2), keepdims=True)
    return (maps / np.where(peaks > 0, peaks, 1)).astype("float32")


def _compute_maps(
    target: keras.Layer, model: CapsuleModel, images: Tensor, classes_B: Tensor
) -> dict[str, Tensor]:
    recorded: list[Tensor] = []

    def record_output(layer: keras.Layer, inputs: Tensor, outputs: Any, is_leaf: bool) -> Any:
        if layer is target:
            recorded.append(keras.tree.flatten(outputs)[0])
        return outputs

    def compute_score(features: Tensor) -> Tensor:
        remaining_calls = iter(range(len(recorded), 0, -1))  # a shared layer: its last call

        def replace_output(layer: keras.Layer, inputs: Tensor, outputs: Any, is_leaf: bool) -> Any:
            if layer is not target or next(remaining_calls) > 1:
                return outputs
            return keras.tree.pack_sequence_as(
                outputs, [features, *keras.tree.flatten(outputs)[1:]]
            )

        with intercept_calls(model.encoder, replace_output):
            activations = model.encode(images)
        scores_BJ: Tensor = activations.get("logits", activations["scores"])
        return ops.sum(scores_BJ * ops.one_hot(classes_B, scores_BJ.shape[1]))

    # Compilation drops what follows the target in this pass, and what precedes it in the next.
    with intercept_calls(model.encoder, record_output):
        model.encode(images)
    features: Tensor = recorded[-1]
    gradient = compute_input_gradient(compute_score, features)
    if gradient is None:
        raise UserError(f"Grad-CAM needs a gradient, and none reaches the layer {target.name}.")
    weighted = ops.mean(gradient, (1, 2), keepdims=True) * features
    return {"maps": ops.relu(ops.sum(weighted, tuple(range(3, ops.ndim(features)))))}


def _create_interpolation_matrix(size: int, cell_count: int, start: float, stop: float) -> Any:
    """Return [size, cell_count]: linear interpolation between the cells' centers."""
    centers = start + (np.arange(cell_count) + 0.5) * (stop - start) / cell_count
    pixels = np.arange(size) + 0.5
    weights = np.stack([np.interp(pixels, centers, unit) for unit in np.eye(cell_count)], axis=1)
    # No cell is centered beyond the extent, so the map fades out there over one cell.
    distances = np.maximum(start - pixels, pixels - stop).clip(0) * cell_count / (stop - start)
    return weights * (1 - distances).clip(0)[:, None]
