"""The training job from start to finish: set up, train, then test the best checkpoint once."""

import contextlib
import dataclasses
import math
from typing import Any

import keras

from capsnet import models
from capsnet.backend.devices import (
    count_gpus,
    describe_device,
    explain_unused_gpus,
    resolve_precision,
    restrict_devices,
)
from capsnet.backend.engine import Engine, create_engine
from capsnet.backend.startup import get_backend_name, preload_tensorflow
from capsnet.config.options.training import LossOptions
from capsnet.config.schema import Config
from capsnet.errors import UserError
from capsnet.runs.datasets import list_split_assignments, save_example_hashes
from capsnet.runs.lookup import locate_parent_run, locate_run
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.resolution import resolve_per_device_settings
from capsnet.runs.results import ResultsDirectory, read_final_metrics
from capsnet.training.class_weights import compute_class_weights
from capsnet.training.context import TrainingContext, prepare_context
from capsnet.training.final_test import evaluate_best_checkpoint
from capsnet.training.memory import check_memory
from capsnet.training.objective import Objective
from capsnet.training.step import TrainStep
from capsnet.training.trainer import Trainer
from capsnet.training.warm_start import copy_weights, has_same_backbone
from capsnet.utils import progress
from capsnet.utils.shapes import format_shape

_WHITENING_BATCH_SIZE = 1024


def train_run(requested: Config, strategy: Any = None) -> dict[str, Any]:
    """Train or resume the run that `requested` identifies. See `capsnet.train`."""
    models.validate_model_names(requested)
    preload_tensorflow()
    device_config = _apply_stored_gpu_count(requested)
    restrict_devices(device_config)
    engine = create_engine(device_config, strategy)
    group = engine.group
    with group.monitor_workers():
        requested = resolve_per_device_settings(requested, count_gpus(device_config), group.size)
        context = prepare_context(requested, group)
        run, metadata, dataset = context
        results = ResultsDirectory(run, metadata) if group.is_chief else None
        train_step = _create_train_step(context, engine)
        with run.acquire_lock() if results else contextlib.nullcontext():
            trainer = Trainer(context, train_step, engine)
            if results:
                results.claim_directory()
            earlier = read_final_metrics(run, metadata) if results and trainer.is_finished else None
            if results and not earlier:
                _check_length(trainer)
                run.write_metadata(_record_history(context, trainer))
                save_example_hashes(run, dataset)
                results.remove_final_metrics()
                results.write_splits(list_split_assignments(dataset))
            _log_summary(context, trainer, train_step, engine)
            trainer.train(results)
            summary = _summarize_training(context, trainer, train_step)
            if earlier:  # this process has trained nothing
                summary |= {name: earlier.get(name) for name in ("precision", "device", "backend")}
            return evaluate_best_checkpoint(context, trainer.state, summary, results, group)


def _apply_stored_gpu_count(requested: Config) -> Config:
    """Devices are selected before the run is resolved, so a named run's `num_gpu` is read now."""
    if requested.run is None or "num_gpu" in requested.user_overrides:
        return requested
    run = locate_run(requested)
    return requested.replace(num_gpu=run.read_metadata().config.num_gpu if run.exists() else None)


def _create_train_step(context: TrainingContext, engine: Engine) -> TrainStep:
    run, metadata, dataset = context
    config, info, train_split = metadata.config, metadata.dataset_info, dataset.splits["train"]
    _check_batch_size(config, engine.device_count)
    check_memory(config, info, engine)
    class_weights = compute_class_weights(config.class_weight, train_split, info)
    objective = Objective(config.select(LossOptions), info, class_weights)
    precision = engine.group.broadcast_object(resolve_precision(config.precision, config))
    keras.utils.set_random_seed(config.seed)
    with engine.create_variable_scope():
        model = models.build_model(config, info, precision)
        train_step = TrainStep(model, objective, config, engine)
    if engine.group.is_chief and not run.has_checkpoint():
        model.preprocessing.fit(images for images, _ in train_split.batches(_WHITENING_BATCH_SIZE))
        parent = locate_parent_run(config) if config.init_from else None
        if not (parent and has_same_backbone(parent.read_metadata(), metadata)):
            models.load_pretrained_weights(model, config)
        if parent:
            copy_weights(parent, model)
    return train_step


def _check_batch_size(config: Config, device_count: int) -> None:
    if config.batch_size % device_count:
        raise UserError(
            f"--batch_size ({config.batch_size}) is not divisible by the number of devices "
            f"({device_count}). Change it, or lower --num_gpu."
        )
    if (device_batch_size := config.batch_size // device_count) % config.accumulate:
        raise UserError(
            f"The per-device batch size ({device_batch_size}) is not divisible by --accumulate "
            f"({config.accumulate})."
        )


def _check_length(trainer: Trainer) -> None:
    step, total_steps = trainer.state.step, trainer.schedule.total_steps
    if step > total_steps:
        raise UserError(
            f"The run was interrupted at step {step:,}, beyond the requested {total_steps:,}. "
            f"Give --steps {step} or more, or start a new run with another --run."
        )


def _record_history(context: TrainingContext, trainer: Trainer) -> RunMetadata:
    """Return the metadata with a history entry for this segment, if its schedule is new."""
    step, segment = trainer.state.step, trainer.schedule.to_history_entry(trainer.state.step)
    history = [entry for entry in context.metadata.history if entry["step"] < step]
    if not history or {**history[-1], "step": step} != segment:
        history.append(segment)
    return dataclasses.replace(context.metadata, history=tuple(history))


def _log_summary(
    context: TrainingContext, trainer: Trainer, train_step: TrainStep, engine: Engine
) -> None:
    run, metadata, dataset = context
    config, info, model = metadata.config, metadata.dataset_info, train_step.model
    sizes = ", ".join(
        f"{len(dataset.splits[name]):,} {name}" for name in ("train", "valid", "test")
    )
    classes = f"{len(info.class_names):,} classes" if info.class_names else "no labels"
    model_facts = [config.model]
    model_facts += [f"{config.routing} routing"] * ("couplings" in model.encoder.output)
    model_facts += [f"{_count_parameters(model):,} parameters"]
    model_facts += [f"{config.bits}-bit weights"] * bool(config.bits)
    if (class_weights := train_step.objective.class_weights) is not None:
        model_facts += [
            f"class weights from {class_weights.min():.2g} to {class_weights.max():.3g}"
        ]
    devices = f"{engine.device_count} devices, each " * (engine.device_count > 1)
    devices += describe_device(config)

    step, total_steps = trainer.state.step, trainer.schedule.total_steps
    plan = f"{total_steps:,} steps of {config.batch_size} images"
    if trainer.has_stopped_early:
        plan = f"stopped early at step {step:,}"
    elif trainer.is_finished:
        plan = f"already trained for {step:,} steps; a larger --epoch continues it"
    elif step:
        plan += f", resuming at {step:,}"
    progress.log_info(
        f"Data:    {config.dataset}, {format_shape(info.image_shape)}, {classes}; {sizes}\n"
        f"Model:   {', '.join(model_facts)}\n"
        f"Device:  {devices}, {get_backend_name()}, {model.compute_dtype}\n"
        f"Run:     {run.path}, {plan}"
    )
    if reason := explain_unused_gpus(config):
        progress.log_warning(reason)


def _summarize_training(
    context: TrainingContext, trainer: Trainer, train_step: TrainStep
) -> dict[str, Any]:
    """Return the entries of `metrics.json` that do not depend on the test split."""
    config, state = context.metadata.config, trainer.state
    speed = state.steps_per_second
    return {
        "monitor": trainer.monitor,
        "steps": state.step,
        "stopped_early": trainer.has_stopped_early,
        "parameters": _count_parameters(train_step.model),
        "precision": train_step.model.compute_dtype,
        "device": describe_device(config),
        "backend": get_backend_name(),
        "train_seconds": round(state.seconds, 2),
        "images_per_second": speed and round(speed * config.batch_size, 1),
    }


def _count_parameters(model: models.CapsuleModel) -> int:
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)
