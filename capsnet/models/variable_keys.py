"""Checkpoint keys for the variables of any Keras model.

A key is `<layer>/<weight>`. If that is ambiguous, as in a nested model, it also holds the names
of the sublayers. A name that Keras generated (`dense_7`) depends on what the process built
before, so it is renumbered among its siblings. Keys are part of the stored format.
"""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

import keras


def list_sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layers that `layer` holds directly, in a deterministic order."""
    return layer._flatten_layers(include_self=False, recursive=False)  # which has no public form


def walk_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return every layer inside `layer`, once each, depth first."""
    nested = (each for child in list_sublayers(layer) for each in (child, *walk_layers(child)))
    return list({id(each): each for each in nested}.values())


def name_weights(
    layers: Iterable[keras.Layer], weights: Iterable[keras.Variable] = ()
) -> dict[str, keras.Variable]:
    """Give every weight a unique key that is the same in every process.

    Args:
        layers: Sibling layers, whose names start the keys of their weights.
        weights: Further weights. Those outside `layers` are keyed by their own names.

    Returns:
        The weights by key. A shared weight appears once.
    """
    named: dict[int, tuple[str, keras.Variable]] = {}
    for prefix, layer in _assign_names(layer for layer in layers if layer.weights):
        for key, weight in _name_layer_weights(layer).items():
            named.setdefault(id(weight), (f"{prefix}/{key}", weight))
    remaining = [weight for weight in weights if id(weight) not in named]
    return dict([*named.values(), *_assign_names(remaining)])


def _name_layer_weights(layer: keras.Layer) -> dict[str, keras.Variable]:
    by_name = {weight.name: weight for weight in layer.weights}
    if len(by_name) == len(layer.weights) and not any(map(_get_generated_stem, layer.weights)):
        return by_name
    return name_weights(list_sublayers(layer), layer.weights)


def _get_generated_stem(item: Any) -> str | None:
    """Return `dense` if a Dense `item` has a name such as `dense_7`, and None for other names."""
    stem = re.sub(r"_\d+$", "", item.name)
    letters = re.compile(r"[\W_]")
    is_generated = letters.sub("", stem) == letters.sub("", type(item).__name__).lower()
    return stem if is_generated else None


def _assign_names(siblings: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    counts: collections.Counter[str] = collections.Counter()
    used: set[str] = set()
    for item in siblings:
        name = stem = _get_generated_stem(item) or item.name
        while name in used:
            counts[stem] += 1
            name = f"{stem}_{counts[stem]}"
        used.add(name)
        yield name, item
