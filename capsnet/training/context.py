"""Deciding which run a command refers to, and loading its data, before anything is written."""

import dataclasses
import uuid
from pathlib import Path
from typing import NamedTuple

from capsnet import models
from capsnet.backend.process_group import ProcessGroup
from capsnet.config.options.data import DataOptions
from capsnet.config.schema import Config
from capsnet.data.dataset import Dataset
from capsnet.data.loading import select_data_options
from capsnet.errors import DatasetChangedError, UserError
from capsnet.runs.datasets import create_run_dataset, restore_run_dataset
from capsnet.runs.directory import RunDirectory
from capsnet.runs.lookup import (
    add_effective_flags_to_name,
    get_disambiguated_run,
    load_warm_start_config,
    locate_parent_run,
    locate_run,
)
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.resolution import (
    has_default_length,
    merge_resume_config,
    minimize_config,
    resolve_data_dependent_settings,
    resolve_dataset_defaults,
    resolve_resumed_length,
)
from capsnet.runs.results import read_final_metrics
from capsnet.training.schedule import Schedule
from capsnet.training.tracing import reject_unused_settings, trace_model

_PER_WORKER_SETTINGS = (
    *("dataset", "data_dir", "tfds_data_dir", "cache_dir"),
    *("num_threads", "num_gpu", "backend"),
)


class TrainingContext(NamedTuple):
    """A run's directory, its resolved metadata, and its dataset with all splits."""

    run: RunDirectory
    metadata: RunMetadata
    dataset: Dataset


def prepare_context(requested: Config, group: ProcessGroup) -> TrainingContext:
    """Resolve `requested` on the chief. The other workers need no access to the run directory."""
    if group.is_chief:
        context = _open_or_create_run(load_warm_start_config(requested))
        group.broadcast_object([str(context.run.path), context.metadata.to_dict()])
        return context

    path, stored = group.broadcast_object(None)
    run, metadata = RunDirectory(Path(path)), RunMetadata.from_dict(stored, Path(path))
    local = merge_resume_config(metadata.config, requested.replace(init_from=None), run.path)
    try:
        dataset = restore_run_dataset(metadata, local.select(DataOptions))
    except DatasetChangedError as error:
        raise UserError(f"{local.dataset} on this machine differs from the chief's.") from error
    config = metadata.config.replace(
        **{name: getattr(local, name) for name in _PER_WORKER_SETTINGS}
    )
    return TrainingContext(run, dataclasses.replace(metadata, config=config), dataset)


def _open_or_create_run(requested: Config) -> TrainingContext:
    run = locate_run(requested)
    if run.has_checkpoint() or run.get_checkpoint_path("best").exists():
        return _resume_run(run, requested)
    if not run.exists():
        _check_directory_is_free(run, requested)
        return _create_run(run, requested)

    earlier = run.read_metadata()
    if run.model_path.exists() or read_final_metrics(run, earlier):
        raise UserError(
            f"{run.path} has results but no checkpoint to resume from, and training again would "
            "overwrite them. Give another --run, or remove that directory."
        )
    # The run never saved a checkpoint, so any setting may still change.
    if requested.run and "dataset" not in requested.explicit_values:
        overrides = {"results": None} | requested.user_overrides
        requested = minimize_config(earlier.config).replace(**overrides)
    return _create_run(run, requested, earlier.run_id)


def _check_directory_is_free(run: RunDirectory, requested: Config) -> None:
    path = run.path
    if path.exists() and (requested.run or not path.is_dir() or any(path.glob("[!.]*"))):
        raise UserError(
            f"There is no run to resume in {path}: looked for {run.config_path}. "
            "To start one, give --run a name that does not exist yet."
        )


def _create_run(run: RunDirectory, requested: Config, run_id: str | None = None) -> TrainingContext:
    parent = locate_parent_run(requested) if requested.init_from else None
    dataset, fingerprint, split_record = create_run_dataset(select_data_options(requested), parent)
    info = dataset.info
    if len(info.class_names) == 1:
        raise UserError(
            f"{requested.dataset} has only one class, '{info.class_names[0]}'. "
            "A classifier needs at least two."
        )

    def resolve_config(config: Config) -> Config:
        count, defaults = len(dataset.splits["train"]), dataset.default_settings
        return resolve_dataset_defaults(
            resolve_data_dependent_settings(config, info, count, defaults)
        )

    run = add_effective_flags_to_name(run, requested, resolve_config)
    config = models.resolve_backbone(resolve_config(requested))
    if config.image_size is None and info.image_shape[:2] != dataset.stored_shape[:2]:
        config = config.replace(image_size=info.image_shape[:2])
    unused = trace_model(config, info).unused_settings
    reject_unused_settings(config, tuple(n for n in unused if n in requested.user_overrides))
    run_id = run_id or uuid.uuid4().hex
    metadata = RunMetadata(
        config,
        info,
        fingerprint,
        run_id,
        unused,
        split_record,
        has_default_length=has_default_length(requested),
    )
    return TrainingContext(run, metadata, dataset)


def _resume_run(run: RunDirectory, requested: Config) -> TrainingContext:
    metadata = run.read_metadata()
    merged = merge_resume_config(metadata.config, requested, run.path, metadata.has_default_length)
    config = resolve_dataset_defaults(merged)
    try:
        dataset = restore_run_dataset(metadata, merged.select(DataOptions))
    except DatasetChangedError as error:
        if requested.run is None and config.dataset != metadata.config.dataset:
            return _create_run(get_disambiguated_run(requested), requested)
        raise UserError(f"Cannot resume {run.path}. {error} Start a new one with --run.") from error
    config = resolve_resumed_length(
        config, requested, metadata.has_default_length, len(dataset.splits["train"])
    )
    # Formats 1 and 2 have no history, but their settings give the schedule so far.
    history = metadata.history or (
        Schedule.from_config(metadata.config, dataset).to_history_entry(0),
    )
    is_default = has_default_length(requested) and (
        metadata.has_default_length or not requested.run
    )
    metadata = dataclasses.replace(
        metadata, config=config, history=history, has_default_length=is_default
    )
    return TrainingContext(run, metadata, dataset)
