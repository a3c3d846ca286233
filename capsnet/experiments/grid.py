"""The grid of a sweep: parsing `--vary`, and expanding it to the settings of each run."""

import csv
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from capsnet.backend.startup import initialize_backend
from capsnet.config.fields import parse_value
from capsnet.config.schema import FIELDS, RESULT_SETTINGS, Config
from capsnet.errors import UserError, create_unknown_name_error
from capsnet.runs.directory import RunDirectory
from capsnet.runs.lookup import load_warm_start_config, locate_run
from capsnet.runs.naming import sanitize_file_name
from capsnet.runs.resolution import resolve_dataset_defaults, resolve_per_device_settings

_MAX_RUNS = 10_000
# These are not part of a default run name, so runs that differ in them need explicit names.
_SCHEDULE_SETTINGS = ("epoch", "steps", "val_sum_freq")
_SETTINGS_WITH_NONE_VALUE = ("group_column", "label_column")  # unset means automatic
_UNSET_VALUES = ("none", "float")

type Settings = dict[str, Any]


def parse_grid(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Parse `--vary` values such as `bits=2,8,float`. A value with commas is in double quotes."""
    grid: dict[str, list[Any]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        name = name.strip().lstrip("-")
        cells = [
            cell.strip() for row in csv.reader([listed], skipinitialspace=True) for cell in row
        ]
        if not any(cells):
            raise UserError(f"--vary takes NAME=A,B as in iter_routing=1,3, not '{text}'.")
        field = FIELDS.get(name)
        if field is None:
            raise create_unknown_name_error("setting in --vary:", name, FIELDS)
        is_optional = field.default is None and name not in _SETTINGS_WITH_NONE_VALUE
        grid.setdefault(name, []).extend(
            None if is_optional and cell.lower() in _UNSET_VALUES else parse_value(field, cell)
            for cell in filter(None, cells)
        )
    return grid


def plan_runs(config: Config, vary: Mapping[str, Sequence[Any]], seeds: int) -> list[Settings]:
    """Return each run's keywords for `Config`.

    Seeds and folds change slowest, so that early results cover the whole grid.

    Raises:
        UserError: If the grid or any of its points is invalid.
    """
    if config.run or config.results:
        raise UserError("A sweep names its runs and keeps results in them. Give only --logdir.")
    variable = {*RESULT_SETTINGS, *_SCHEDULE_SETTINGS, "preset", "batch_size_per_gpu"}
    if fixed := vary.keys() - variable:
        raise UserError(f"A sweep varies what changes the result, and --{min(fixed)} does not.")
    if "seed" in vary and seeds > 1:
        raise UserError("Give --seeds or --vary seed=…, not both.")
    if "folds" in vary:
        raise UserError("--folds takes one value per sweep, which then runs every fold.")
    grid: dict[str, Sequence[Any]] = {"seed": range(config.seed, config.seed + seeds)}
    if config.folds and "fold" not in config.user_overrides:
        grid["fold"] = range(config.folds)
    grid |= vary
    if (run_count := math.prod(map(len, grid.values()))) > _MAX_RUNS:
        raise UserError(f"That is {run_count:,} runs, and a sweep takes up to {_MAX_RUNS:,}.")

    base = config.user_overrides
    if "epoch" in vary:
        base.pop("steps", None)
    planned = {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        settings = {name: value for name, value in (base | point).items() if value is not None}
        if suffixes := [f"{name}={point[name]}" for name in vary if name in _SCHEDULE_SETTINGS]:
            default_name = locate_planned_run(Config(**settings)).path.name
            settings["run"] = sanitize_file_name("-".join([default_name, *suffixes]))
        planned[resolve_dataset_defaults(Config(**settings))] = settings
    return list(planned.values())


def locate_planned_run(config: Config) -> RunDirectory:
    """Return the directory that `train` uses for `config`."""
    if config.batch_size_per_gpu:  # the run's name then depends on the number of GPUs
        initialize_backend(config.backend)
        from capsnet.backend.devices import count_gpus

        config = resolve_per_device_settings(config, count_gpus(config))
    return locate_run(load_warm_start_config(config))
