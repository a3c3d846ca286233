"""Training every point of a grid as an ordinary run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capsnet.backend.startup import select_backend
from capsnet.config.options.data import DataOptions
from capsnet.config.schema import Config
from capsnet.errors import UserError
from capsnet.experiments.grid import Settings, locate_planned_run, plan_runs
from capsnet.experiments.worker import TrainingWorker, train_in_process
from capsnet.plugins import has_unimportable_components
from capsnet.runs.datasets import restore_run_dataset
from capsnet.runs.lookup import load_warm_start_config, locate_run
from capsnet.runs.naming import format_flags
from capsnet.runs.resolution import merge_resume_config, resolve_resumed_length
from capsnet.runs.results import read_final_metrics
from capsnet.utils import progress

# These select components, each of which reads only some of the other settings.
_COMPONENT_SETTINGS = {"model", "routing", "loss", "preset", "backbone"}


class SweepOutcome(NamedTuple):
    """One run of a sweep.

    Attributes:
        run: Its directory.
        error: Why it failed, or None if it finished.
    """

    run: Path
    error: str | None


def sweep(
    config: Config, vary: Mapping[str, Sequence[Any]] | None = None, seeds: int = 1
) -> list[SweepOutcome]:
    """Train every combination of `vary`, for each seed and each of `config.folds` folds.

    Finished runs are skipped, unfinished ones resume, and a failed run stops no other. Runs train
    in a child process, unless they use a component that only this process has registered.

    Args:
        config: The settings that all runs share.
        vary: The values of each setting to vary, such as `{"iter_routing": [1, 3]}`.
        seeds: The number of seeds, counting up from `config.seed`.

    Returns:
        One outcome per distinct run.

    Raises:
        UserError: If the grid is invalid. Nothing has been trained then.
    """
    vary = vary or {}
    select_backend(config.backend)
    planned = plan_runs(config, vary, seeds)
    shown_names = [*vary, "seed", *["fold"] * bool(config.folds)]
    can_drop_settings = bool(vary.keys() & _COMPONENT_SETTINGS)
    outcomes = []
    with TrainingWorker() as worker:
        for number, settings in enumerate(planned, 1):
            flags = format_flags({name: settings.get(name) for name in shown_names})
            progress.log_info(f"[{number}/{len(planned)}] {' '.join(flags)}")
            outcomes.append(_finish_run(worker, settings, can_drop_settings))
    return list(dict.fromkeys(outcomes))


def _finish_run(
    worker: TrainingWorker, settings: Settings, can_drop_settings: bool
) -> SweepOutcome:
    config = Config(**settings)
    if _is_finished(config):
        progress.log_info("  Finished earlier.")
        return SweepOutcome(locate_planned_run(config).path, None)
    train = train_in_process if has_unimportable_components(config) else worker.train
    if (failure := train(settings)) is None:
        return SweepOutcome(locate_planned_run(config).path, None)
    if can_drop_settings and failure.unused_setting in settings:
        progress.log_info(f"  --{failure.unused_setting} has no effect here, so it is omitted.")
        remaining = {n: value for n, value in settings.items() if n != failure.unused_setting}
        return _finish_run(worker, remaining, can_drop_settings)
    progress.log_info(f"  Failed: {failure.message}")
    return SweepOutcome(locate_run(config).path, failure.message)


def _is_finished(config: Config) -> bool:
    """Return whether `train` would have nothing to do, and nothing to refuse."""
    try:
        run = locate_planned_run(config)
        metadata = run.read_metadata()
        if (metrics := read_final_metrics(run, metadata)) is None:
            return False
        requested = load_warm_start_config(config)
        merged = merge_resume_config(
            metadata.config, requested, run.path, metadata.has_default_length
        )
        with progress.use_display(progress.SilentDisplay()):
            dataset = restore_run_dataset(metadata, merged.select(DataOptions))
    except UserError:  # training reports the cause
        return False
    example_count = len(dataset.splits["train"])
    merged = resolve_resumed_length(merged, requested, metadata.has_default_length, example_count)
    step_count = merged.count_total_steps(example_count)
    return metrics.get("stopped_early", False) or metrics["steps"] >= step_count
