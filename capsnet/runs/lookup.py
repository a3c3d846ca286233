"""Finding the run directory that a config refers to."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from capsnet.config.schema import RESULT_SETTINGS, Config, get_result_settings
from capsnet.data.loading import normalize_dataset_name
from capsnet.errors import UserError
from capsnet.runs.directory import RunDirectory
from capsnet.runs.naming import compute_short_hash, format_run_name, get_default_run_name
from capsnet.runs.resolution import (
    INHERITED_DATA_GROUPS,
    INHERITED_MODEL_GROUPS,
    get_changed_settings,
    inherit_parent_settings,
)

_RUN_MEMBERS = ("checkpoints", "model.keras", "config.json")
_SETTING_IN_NAME = re.compile(r"-(\w+)=")


def locate_run(config: Config) -> RunDirectory:
    """Return the directory of `config.run`, or else of the default name. It may not exist yet."""
    logdir = Path(config.logdir).expanduser()
    if config.run is None:
        return _locate_by_settings(config, logdir)

    path = Path(config.run).expanduser()
    if path.name in _RUN_MEMBERS and RunDirectory(path.parent).exists():
        return RunDirectory(path.parent)
    as_path, as_name = RunDirectory(path), RunDirectory(logdir / path)
    if os.sep in config.run or "/" in config.run or config.run in (".", ".."):
        return as_path
    return as_path if (as_path.exists() or path.is_file()) and not as_name.exists() else as_name


def get_disambiguated_run(config: Config) -> RunDirectory:
    """Return the directory to use when a dataset with the same file name has the default one."""
    suffix = compute_short_hash(normalize_dataset_name(config.dataset))
    return RunDirectory(
        Path(config.logdir).expanduser() / f"{get_default_run_name(config)}-{suffix}"
    )


def add_effective_flags_to_name(
    run: RunDirectory, requested: Config, resolve: Callable[[Config], Config]
) -> RunDirectory:
    """Return the directory of a new run, so that a command with fewer flags cannot find it.

    A default name omits a flag that equals the usual default, though the data or another flag
    may change that default.

    Args:
        run: The result of `locate_run`.
        requested: The command's settings.
        resolve: Applies all defaults, including those that depend on the data.
    """
    if requested.run or run.path.name != get_default_run_name(requested):
        return run
    named = get_changed_settings(requested)
    for name, value in _get_result_flags(requested).items():
        others = {n: v for n, v in requested.user_overrides.items() if n != name}
        if name not in named and getattr(resolve(Config(**others)), name) != value:
            named[name] = value
    return RunDirectory(run.path.with_name(format_run_name(requested, named)))


def locate_parent_run(config: Config) -> RunDirectory:
    """Return the directory of the `init_from` run."""
    return locate_run(Config(run=config.init_from, logdir=config.logdir))


def load_warm_start_config(requested: Config) -> Config:
    """Return `requested` with the settings that it inherits from its `init_from` run, if any."""
    if requested.init_from is None:
        return requested
    parent = locate_parent_run(requested)
    requested = requested.replace(init_from=os.path.abspath(parent.path))
    if requested.run is None and not parent.exists() and (child := _find_orphan(requested)):
        return requested.replace(run=os.path.abspath(child.path))
    if requested.run is not None and locate_run(requested).has_checkpoint():
        return requested
    return inherit_parent_settings(requested, parent.read_metadata().config)


def _locate_by_settings(config: Config, logdir: Path) -> RunDirectory:
    """A name holds the settings that were not defaults at the time, and defaults can change."""
    if (disambiguated := get_disambiguated_run(config)).exists():
        return disambiguated
    flags = _get_result_flags(config)
    nameable = flags | get_changed_settings(config)
    default = RunDirectory(logdir / get_default_run_name(config))
    for run in [default, *_list_runs(logdir)]:
        names = [name for name in _SETTING_IN_NAME.findall(run.path.name) if name in nameable]
        name = format_run_name(config, {name: nameable[name] for name in names})
        if (run is default or run.path.name == name) and _has_settings(run, flags):
            return run
    if not default.has_checkpoint():
        return default
    # That run has another value for a flag that is now the default, so name every flag.
    explicit = {name: nameable[name] for name in RESULT_SETTINGS if name in nameable}
    return RunDirectory(logdir / format_run_name(config, explicit))


def _find_orphan(requested: Config) -> RunDirectory | None:
    """Return the run that this command started before its parent was moved or deleted."""
    flags = _get_result_flags(requested)
    flags |= {n: v for n, v in requested.user_overrides.items() if n in ("model", "preset")}
    if "dataset" in requested.user_overrides:
        flags["dataset"] = normalize_dataset_name(requested.dataset)
    inheritable = get_result_settings(*INHERITED_MODEL_GROUPS, *INHERITED_DATA_GROUPS)
    matches = [
        run
        for run in _list_runs(Path(requested.logdir).expanduser())
        if "init_from" in (names := set(_SETTING_IN_NAME.findall(run.path.name)))
        and names <= {*flags, *inheritable}
        and _has_settings(run, flags)
    ]
    return matches[0] if len(matches) == 1 else None


def _get_result_flags(config: Config) -> dict[str, object]:
    return {
        name: value
        for name, value in config.user_overrides.items()
        if name in RESULT_SETTINGS and name not in ("dataset", "model") and value is not None
    }


def _list_runs(logdir: Path) -> list[RunDirectory]:
    return [RunDirectory(path.parent) for path in sorted(logdir.glob("*/config.json"))]


def _has_settings(run: RunDirectory, settings: dict[str, object]) -> bool:
    """An unreadable run matches, so that the command reports its error."""
    if not run.exists():
        return False
    try:
        stored = run.read_metadata().config
    except UserError:
        return True
    return all(getattr(stored, name) == value for name, value in settings.items())
