"""Initializing a model from another run's weights."""

import collections
from typing import Any

from capsnet.errors import UserError
from capsnet.models import CapsuleModel
from capsnet.runs.checkpoints import open_checkpoint
from capsnet.runs.directory import RunDirectory
from capsnet.runs.metadata import RunMetadata
from capsnet.utils import progress


def has_same_backbone(parent: RunMetadata, child: RunMetadata) -> bool:
    """Return whether `copy_weights` gives `child` every weight of its backbone."""
    first, second = (
        (run.config.backbone, run.config.backbone_stages, run.dataset_info.image_shape[-1])
        for run in (parent, child)
    )
    return first == second


def copy_weights(parent: RunDirectory, model: CapsuleModel) -> None:
    """Copy each layer whose shapes match. With other classes, class-specific layers are kept new.

    Raises:
        UserError: If no layer of the classifier matches.
    """
    kernel_layers = model.get_kernel_layers()
    excluded = set()
    if parent.read_metadata().dataset_info.class_names != model.dataset_info.class_names:
        excluded = set(map(id, [*kernel_layers[-1].weights, *model.decoder.layers[0].weights]))
    layers: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, weight in model.get_named_weights().items():
        layers[name.rpartition("/")[0]][name] = weight

    copied, reinitialized = set(), []
    with open_checkpoint(parent.find_checkpoint("best")) as (stored, _):
        for layer_name, weights in layers.items():
            values = {name: stored[name] for name in weights if name in stored}
            matches = all(value.shape == weights[name].shape for name, value in values.items())
            if values and matches and excluded.isdisjoint(map(id, weights.values())):
                for name, value in values.items():
                    weights[name].assign(value)
                    copied.add(id(weights[name]))
            else:
                reinitialized.append(layer_name)
    if copied.isdisjoint(id(layer.kernel) for layer in kernel_layers):
        raise UserError(
            f"No classifier layer of {parent.path} fits this model. "
            "Give the same model settings and --image_size as that run."
        )
    others = f" Newly initialized: {', '.join(reinitialized)}." if reinitialized else ""
    progress.log_info(f"Warm start from the weights of {parent.path}.{others}")
