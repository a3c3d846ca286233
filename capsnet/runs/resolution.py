"""Config resolution: every stage that turns a requested `Config` into the one that is used.

Precedence, from weakest to strongest:

1. The field defaults, in `capsnet.config.options`.
2. The dataset's defaults (`resolve_dataset_defaults`).
3. The model's defaults, `MODEL_DEFAULTS`.
4. The non-default settings of the `--init_from` run (`inherit_parent_settings`).
5. Presets, from left to right.
6. Defaults that depend on the data's size and kind (`resolve_data_dependent_settings`).
7. Flags, or the keywords of `Config`.

`Config` itself applies 1, 3, 5 and 7, which need no file. An existing run then replaces 1 to 6
with its stored settings (`merge_resume_config`, `merge_inference_config`).

A parameter named `requested` is the user's config, before any stage. `stored` is a run's own.
"""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from capsnet.config.options.data import DataOptions
from capsnet.config.options.model import ModelOptions, PreprocessingOptions
from capsnet.config.options.training import AugmentationOptions, LossOptions
from capsnet.config.presets import (
    MODEL_DEFAULTS,
    PRESETS,
    SCALED_PRESETS,
    SMALL_DATA_PRESETS,
    SMALL_EXAMPLE_COUNT,
)
from capsnet.config.schema import FIELDS, RESULT_SETTINGS, Config, get_result_settings
from capsnet.data.info import DatasetInfo
from capsnet.data.loading import get_dataset_defaults, normalize_dataset_name
from capsnet.errors import UserError

#: What a warm start inherits always, and what it inherits on the same dataset.
INHERITED_MODEL_GROUPS = (ModelOptions, LossOptions, PreprocessingOptions)
INHERITED_DATA_GROUPS = (DataOptions, AugmentationOptions)
_GENERIC_DATASET_DEFAULTS = {"flip": False, "rotation": 0.0, "zoom": 0.0, "resize": "stretch"}
_LENGTH_SETTINGS = ("epoch", "steps")
_MIN_SCALED_STEPS = 300
_PAPER_WEIGHT_PER_VALUE = 0.0005  # Sabour et al. weight the sum of the squared errors


def resolve_per_device_settings(config: Config, gpu_count: int, worker_count: int = 1) -> Config:
    """Convert `batch_size_per_gpu` and `thread_per_gpu` to totals.

    An explicit `num_gpu` counts even if fewer are present, so that a command gives the same
    result on any machine.

    Args:
        config: The requested config.
        gpu_count: The number of GPUs that this process uses.
        worker_count: The number of processes that train together.
    """
    device_count = max(1, config.num_gpu or gpu_count)
    totals: dict[str, int | None] = {}
    for per_device, total, factor in (
        ("batch_size_per_gpu", "batch_size", device_count * worker_count),
        ("thread_per_gpu", "num_threads", device_count),
    ):
        if getattr(config, per_device):
            totals |= {total: getattr(config, per_device) * factor, per_device: None}
    return config.replace(**totals)


def resolve_dataset_defaults(config: Config) -> Config:
    """Apply the dataset's defaults, and make its paths absolute."""
    dataset = normalize_dataset_name(config.dataset)
    defaults = _GENERIC_DATASET_DEFAULTS | get_dataset_defaults(dataset)
    if config.margin_reduction == "half_mean":  # which already favors the decoder as much
        defaults.pop("regularization_scale", None)
    stronger = MODEL_DEFAULTS.get(config.model, {}) | config.explicit_values
    # For the generic settings None means unset. For others it is a value, as in a stored run.
    changes = {
        name: value
        for name, value in defaults.items()
        if name not in stronger or (name in _GENERIC_DATASET_DEFAULTS and stronger[name] is None)
    }
    data_dir = os.path.abspath(os.path.expanduser(config.data_dir))
    return config.replace(**changes, dataset=dataset, data_dir=data_dir)


def inherit_parent_settings(requested: Config, parent: Config) -> Config:
    """Default to the model and data of `parent`, the stored config of the `init_from` run."""
    groups: list[type] = [*INHERITED_MODEL_GROUPS]
    explicit = requested.explicit_values
    if "dataset" not in explicit or normalize_dataset_name(requested.dataset) == parent.dataset:
        groups += INHERITED_DATA_GROUPS
    default = get_default_config(parent.replace(preset=""))
    inherited = {
        name: getattr(parent, name)
        for name in get_result_settings(*groups)
        if name not in (*explicit, "class_weight")  # which suits only the parent's classes
        and (name in ("dataset", "model") or getattr(parent, name) != getattr(default, name))
    }
    return requested.replace(**inherited)


def resolve_data_dependent_settings(
    config: Config, info: DatasetInfo, example_count: int, data_defaults: Mapping[str, Any]
) -> Config:
    """Apply the defaults that are known only once a new run's data has been read.

    Args:
        config: The requested config.
        info: The dataset's specification.
        example_count: The size of the training split.
        data_defaults: The settings that suit this kind of data. Only flags take precedence.
    """
    changes = {
        name: value for name, value in data_defaults.items() if name not in config.user_overrides
    }
    if "paper" in config.presets and "regularization_scale" not in config.user_overrides:
        changes["regularization_scale"] = _PAPER_WEIGHT_PER_VALUE * math.prod(info.image_shape)
    if info.is_multilabel and config.loss == "spread" and "loss" not in config.user_overrides:
        changes["loss"] = "margin"  # the spread loss only ranks classes, so it sets no threshold
    changes |= _scale_preset_length(config, example_count)
    if example_count < SMALL_EXAMPLE_COUNT:
        for name in config.presets:
            changes |= {
                setting: value
                for setting, value in SMALL_DATA_PRESETS.get(name, {}).items()
                if setting not in config.user_overrides
            }
    return config.replace(**changes)


def _scale_preset_length(requested: Config, example_count: int) -> dict[str, int]:
    presets = [name for name in requested.presets if "steps" in PRESETS[name]]
    if not (presets and presets[-1] in SCALED_PRESETS and has_default_length(requested)):
        return {}
    factor = min(1.0, math.sqrt(example_count / SCALED_PRESETS[presets[-1]]))
    return {"steps": int(max(_MIN_SCALED_STEPS, round(factor * PRESETS[presets[-1]]["steps"], -2)))}


def resolve_resumed_length(
    merged: Config, requested: Config, keep_length: bool, example_count: int
) -> Config:
    """Scale the default length that `merge_resume_config` may have taken from a preset."""
    if requested.run or keep_length:
        return merged
    return merged.replace(**_scale_preset_length(requested, example_count))


def has_default_length(requested: Config) -> bool:
    """Return whether no flag gives the run's length."""
    return not any(requested.user_overrides.get(name) for name in _LENGTH_SETTINGS)


def merge_resume_config(
    stored: Config, requested: Config, run_path: Path, keep_length: bool = False
) -> Config:
    """Return the stored settings, with the flags that do not change the result.

    Defaults and presets may have changed since the run was stored, so only flags are compared.

    Args:
        stored: The run's settings.
        requested: The command's settings.
        run_path: The run's directory, for the error message.
        keep_length: Whether the stored length was a default. If not, a command that finds the
            run by its settings, and gives no length, extends it to the default length.

    Raises:
        UserError: If a flag gives another value for a setting that changes the result.
    """
    is_other_preset = requested.presets != stored.presets
    flags = requested.explicit_values if is_other_preset else requested.user_overrides
    conflicts = [
        f"--{name} is {getattr(stored, name)}, not {value}"
        for name, value in flags.items()
        if name in RESULT_SETTINGS
        and name != "dataset"  # compared by content, because a path may have moved
        and value not in (None, getattr(stored, name))
    ]
    if conflicts:
        raise UserError(
            f"In the run {run_path}, {'; '.join(conflicts)}. "
            "Omit those flags, or start a new run with another --run."
        )
    changes = {n: v for n, v in flags.items() if n == "dataset" or n not in RESULT_SETTINGS}
    # These describe where the command runs, so their stored values may be stale.
    local = ["run", "logdir", "results", "backend"]
    if requested.run is None:
        local += ["dataset", "data_dir", "tfds_data_dir", "cache_dir", "num_threads", "num_gpu"]
        if has_default_length(requested) and not keep_length:
            local += _LENGTH_SETTINGS
    elif not Path(stored.data_dir).is_dir():
        local += ["data_dir"]
    return stored.replace(**changes | {name: getattr(requested, name) for name in local})


def merge_inference_config(
    stored: Config, requested: Config, run_path: Path, is_packed: bool
) -> Config:
    """Like `merge_resume_config`, but the data and post-training quantization may differ too."""
    adjustable = ["batch_size"]
    if has_other_dataset(requested):
        adjustable += get_result_settings(DataOptions)
    if not (is_packed or stored.bits or stored.layer_bits):
        adjustable += ["bits", "layer_bits"]
    if not stored.activation_bits:
        adjustable += ["activation_bits"]
    changes = {n: value for n, value in requested.explicit_values.items() if n in adjustable}
    return merge_resume_config(stored.replace(**changes), requested, run_path)


def has_other_dataset(requested: Config) -> bool:
    """Return whether `dataset` is data to evaluate on, not a setting that identifies the run."""
    return requested.run is not None and "dataset" in requested.explicit_values


def get_default_config(config: Config) -> Config:
    """Return what the dataset, model and presets of `config` resolve to without other flags."""
    return resolve_dataset_defaults(
        Config(dataset=config.dataset, model=config.model, preset=config.preset)
    )


def get_changed_settings(config: Config, names: Iterable[str] = RESULT_SETTINGS) -> dict[str, Any]:
    """Return those of the settings `names` that differ from `get_default_config(config)`."""
    return _find_differences(resolve_dataset_defaults(config), get_default_config(config), names)


def minimize_config(config: Config) -> Config:
    """Return an equal config whose `user_overrides` are the fewest flags that reproduce it."""
    config = resolve_dataset_defaults(config)
    minimal = Config(dataset=config.dataset, **({"preset": config.preset} if config.preset else {}))
    # The model and the optimizer change the defaults of other settings.
    for names in (["model"], ["optimizer"], FIELDS):
        differences = _find_differences(config, resolve_dataset_defaults(minimal), names)
        minimal = minimal.replace(**differences)
    if "steps" in minimal.explicit_values and not minimal.steps:
        return minimal.replace(epoch=config.epoch)
    return minimal


def _find_differences(config: Config, other: Config, names: Iterable[str]) -> dict[str, Any]:
    return {n: getattr(config, n) for n in names if getattr(config, n) != getattr(other, n)}
