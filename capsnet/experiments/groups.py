"""Finding finished runs, and grouping those that differ only in their seed or fold."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from capsnet.config.schema import RESULT_SETTINGS, Config
from capsnet.errors import UserError
from capsnet.runs.directory import RunDirectory
from capsnet.runs.lookup import locate_run
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.naming import get_dataset_name
from capsnet.runs.resolution import get_changed_settings
from capsnet.runs.results import read_final_metrics
from capsnet.utils import progress

_REPEAT_SETTINGS = ("seed", "fold")
# Shown whenever they differ. Another setting is shown only if a flag changed it in some run.
_IDENTIFYING_COLUMNS = ("dataset", "model", "preset", "steps", "history")


class FinishedRun(NamedTuple):
    """A run and the contents of its `metrics.json`."""

    directory: RunDirectory
    metadata: RunMetadata
    metrics: dict[str, Any]

    @property
    def config(self) -> Config:
        return self.metadata.config

    def get_settings(self) -> dict[str, Any]:
        """Return everything that determines the result, except the seed and the fold."""
        config, history = self.config, self.metadata.history
        return (
            {"dataset": config.dataset, "model": config.model, "preset": config.preset or None}
            | {name: getattr(config, name, None) for name in _list_compared_settings()}
            # The planned length, which early stopping does not change.
            | {"steps": history[-1]["steps"] if history else self.metrics["steps"]}
            | {"history": format_history(self.metadata)}
        )

    def get_group_key(self) -> tuple[Any, ...]:
        """Return a value that the runs of one row share."""
        settings, config = self.get_settings(), self.config
        if config.folds:  # folds differ in size, and so in the steps that one command gives them
            is_default = self.metadata.has_default_length
            settings["steps"] = None if is_default else (config.steps, config.steps or config.epoch)
            settings["history"] = len(self.metadata.history)
        return (*settings.values(), self.metadata.data_fingerprint)


type RunGroup = list[FinishedRun]


def format_history(metadata: RunMetadata) -> str | None:
    """Return the schedules of a continued run as text; None if it had only one."""
    if len(metadata.history) < 2:
        return None
    has_intervals = len({segment["val_sum_freq"] for segment in metadata.history}) > 1
    return ", ".join(
        f"from step {segment['step']}: " * (index > 0)
        + f"{segment['steps']} steps"
        + f" (val_sum_freq {segment['val_sum_freq']})" * has_intervals
        for index, segment in enumerate(metadata.history)
    )


def find_run_groups(
    paths: Iterable[str | os.PathLike[str]], logdir: str | os.PathLike[str]
) -> list[RunGroup]:
    """Return the finished runs at `paths`, grouped and sorted by seed and fold.

    Unfinished runs and exact repeats are skipped with a warning.

    Raises:
        UserError: If no run has finished, or only some have classes.
    """
    directories = {
        directory.path.resolve(): directory
        for path in list(paths) or [os.path.abspath(os.path.expanduser(logdir))]
        for directory in _list_run_directories(os.fspath(path), os.fspath(logdir))
    }
    runs = list(_read_finished_runs(directories.values()))
    if not runs:
        raise UserError("None of these runs has finished.")
    if len({bool(run.metadata.dataset_info.class_names) for run in runs}) > 1:
        raise UserError("Classifiers cannot be compared with runs that have no labels.")

    groups: dict[tuple[Any, ...], dict[tuple[int, int], FinishedRun]] = {}
    for run in runs:
        repeat = (run.config.seed, run.config.fold)
        original = groups.setdefault(run.get_group_key(), {}).setdefault(repeat, run)
        if original is run:
            continue
        is_history_known = run.metadata.history and original.metadata.history
        if is_history_known or _get_outcome(run) == _get_outcome(original):
            progress.log_warning(
                f"{run.directory.path} repeats {original.directory.path}, so it is skipped."
            )
        else:  # formats 1 and 2 do not record whether a run was continued
            groups[(run.directory.path,)] = {repeat: run}
    return [[group[repeat] for repeat in sorted(group)] for group in groups.values()]


def label_groups(groups: list[RunGroup]) -> list[dict[str, Any]]:
    """Return the settings that distinguish `groups`, except those that a model implies."""
    runs = [group[0] for group in groups]
    rows = [run.get_settings() for run in runs]
    datasets = {row["dataset"] for row in rows}
    has_unique_names = len(set(map(get_dataset_name, datasets))) == len(datasets)
    for row, run in zip(rows, runs, strict=True):
        row["dataset"] = get_dataset_name(row["dataset"]) if has_unique_names else row["dataset"]
        row |= dict.fromkeys(run.metadata.unused_settings)
    changed = {
        n for run in runs for n in get_changed_settings(run.config, _list_compared_settings())
    }

    def is_varied(name: str) -> bool:
        pairs = zip(rows, runs, strict=True)
        return (
            len({row[name] for row, run in pairs if name not in run.metadata.unused_settings}) > 1
        )

    def count_labels(names: list[str]) -> int:
        return len({tuple(row[name] for name in names) for row in rows})

    names = [n for n in rows[0] if n in (*_IDENTIFYING_COLUMNS, *changed) and is_varied(n)]
    for row, run in zip(rows, runs, strict=True):
        row |= {"data": run.metadata.data_fingerprint[:6], "run": str(run.directory.path)}
    for name in ("data", "run"):  # the files changed between runs, or nothing stored differs
        if count_labels([*names, name]) > count_labels(names):
            names.append(name)
    return [{name: row[name] for name in names or ["model"]} for row in rows]


def _list_compared_settings() -> list[str]:
    """Plugins extend `RESULT_SETTINGS`. The validation interval affects checkpoint selection."""
    return [name for name in (*RESULT_SETTINGS, "val_sum_freq") if name not in _REPEAT_SETTINGS]


def _get_outcome(run: FinishedRun) -> list[Any]:
    names = ("accuracy", "reconstruction_error")
    return [run.metrics.get(f"{split}_{name}") for split in ("val", "test") for name in names]


def _list_run_directories(path: str, logdir: str) -> list[RunDirectory]:
    run = locate_run(Config(run=path, logdir=logdir))
    if run.exists():
        return [run]
    for parent in (Path(path).expanduser(), run.path):
        if config_paths := sorted(parent.glob("*/config.json")):
            return [RunDirectory(config_path.parent) for config_path in config_paths]
    raise UserError(f"There is no run in {run.path}, nor in its subdirectories.")


def _read_finished_runs(directories: Iterable[RunDirectory]) -> Iterator[FinishedRun]:
    for directory in directories:
        try:
            metadata = directory.read_metadata()
            metrics = read_final_metrics(directory, metadata)
        except UserError as error:
            progress.log_warning(f"{directory.path} is skipped. {error}")
            continue
        if metrics:
            yield FinishedRun(directory, metadata, metrics)
        else:
            progress.log_warning(f"{directory.path} has not finished, so it is skipped.")
