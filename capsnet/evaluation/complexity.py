"""A model's size and cost by layer: parameters, and FLOPs for one example."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras

from capsnet.evaluation.layer_calls import LayerCall


class LayerCost(NamedTuple):
    """One row of a layer table.

    Attributes:
        name: The layer's name.
        type: Its class's name.
        output_shape: Without the batch axis.
        parameters: Its trainable and frozen weights. A shared layer counts once.
        flops: Twice the multiply-accumulates of its direct formula, whatever implementation
            runs. Element-wise work counts as 0. None if the layer's formula is unknown.
    """

    name: str
    type: str
    output_shape: tuple[int, ...]
    parameters: int
    flops: int | None


def compute_layer_costs(calls: Sequence[LayerCall]) -> list[LayerCost]:
    """Return a row for each call of a layer that has weights or changes the size of its input."""
    rows, counted = [], set[int]()
    for call in calls:
        layer = call.layer
        # Sublayers return first, so a container is left with only its own weights.
        weights = [w for w in layer.weights if id(w) not in counted and not _is_statistic(w)]
        counted.update(map(id, weights))
        is_resized = math.prod(call.input_shape) != math.prod(call.output_shape)
        if weights or (call.is_leaf and (is_resized or layer.weights)):
            parameter_count = sum(math.prod(weight.shape) for weight in weights)
            products = _count_products(call)
            flops = None if products is None else 2 * products
            rows.append(
                LayerCost(
                    layer.name, type(layer).__name__, call.output_shape, parameter_count, flops
                )
            )
    return rows


def _is_statistic(weight: keras.Variable) -> bool:
    """Batch normalization and whitening estimate these from the data. No optimizer fits them."""
    return not weight.trainable and weight.name.endswith(
        ("mean", "variance", "stddev", "whitening")
    )


def _count_products(call: LayerCall) -> int | None:
    layer = call.layer
    kernel = getattr(layer, "kernel", None)
    if kernel is None:
        matrix_sizes = [math.prod(w.shape) for w in layer.weights if len(w.shape) > 1]
        if hasattr(layer, "whitening"):
            return sum(matrix_sizes)
        return None if matrix_sizes else 0
    kernel_size, output_size = math.prod(kernel.shape), math.prod(call.output_shape)
    if getattr(layer, "routing", None):
        return _count_capsule_products(call, kernel_size)
    if "Transpose" in type(layer).__name__:
        return kernel_size * math.prod(call.input_shape[:-1])
    if "Depthwise" in type(layer).__name__:
        return kernel_size * math.prod(call.output_shape[:-1])
    return kernel_size * output_size // kernel.shape[-1]


def _count_capsule_products(call: LayerCall, kernel_size: int) -> int:
    """Count the votes, then a weighted sum of them per iteration and an agreement between two."""
    child_dim = call.input_shape[-1]
    is_convolutional = len(call.output_shape) == 4
    position_count = math.prod(call.output_shape[:2]) if is_convolutional else 1
    if len(call.layer.kernel.shape) == 3:  # [I, 4 * J, 4]: each 4x4 matrix multiplies a 4x4 pose
        if not is_convolutional:  # the class layer shares its matrices over positions
            position_count = math.prod(call.input_shape[:2])
        vote_values = kernel_size * position_count
        vote_products = 4 * vote_values
    elif is_convolutional:  # each child type votes through one shared convolution
        vote_values = call.input_shape[2] * math.prod(call.output_shape)
        vote_products = kernel_size * position_count * call.input_shape[2]
    else:
        vote_values, vote_products = kernel_size // child_dim, kernel_size
    routing = call.layer.routing
    return vote_products + (2 * routing.iterations - 1) * vote_values
