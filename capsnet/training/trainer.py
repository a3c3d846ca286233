"""The one training loop: step, log, validate, save."""

import math
import time
from typing import NamedTuple

import numpy as np
from keras import ops

from capsnet.backend.engine import Engine, Tensors
from capsnet.backend.functions import compile_function
from capsnet.errors import UserError
from capsnet.evaluation.metrics import METRICS, Metrics, get_primary_metric, get_selection_value
from capsnet.evaluation.summary import format_metrics_line
from capsnet.runs.results import ResultsDirectory
from capsnet.training.checkpointing import (
    CheckpointWriter,
    load_best_model,
    restore_training,
    save_keras_model,
)
from capsnet.training.context import TrainingContext
from capsnet.training.inputs import TrainingInputs
from capsnet.training.logger import TrainingLogger
from capsnet.training.schedule import Schedule, compute_learning_rate
from capsnet.training.state import BestValidation, TrainerState
from capsnet.training.step import RECONSTRUCTIONS, TrainStep
from capsnet.training.validator import Validator, resolve_monitor
from capsnet.utils import progress
from capsnet.utils.background import JobQueue
from capsnet.utils.signals import defer_signals

_MAX_UNSAVED_SECONDS = 570  # which leaves time to save within ten minutes
_KERAS_MODEL_INTERVAL_SECONDS = 60
_UNTRAINED_EXAMPLE_COUNT = 256  # enough to show that the model starts at chance
_STATUS_FORMATS = {
    "total_loss": "loss {:.4f}",
    "accuracy": "accuracy {:.1%}",
    "images_per_second": "{:,.0f} images/s",
}


class _Call(NamedTuple):
    """The outputs of consecutive steps, which the device may still be computing."""

    steps: range
    outputs: Tensors


class Trainer:
    """Trains a run from its last checkpoint. Every worker trains; only the chief writes.

    Attributes:
        schedule: The run's length and intervals.
        monitor: The validation metric that selects the best checkpoint.
        state: The progress so far.
    """

    def __init__(self, context: TrainingContext, train_step: TrainStep, engine: Engine) -> None:
        self._context, self._train_step, self._engine = context, train_step, engine
        self._config, self._info = context.metadata.config, context.metadata.dataset_info
        self._splits, group = context.dataset.splits, engine.group
        self.schedule = Schedule.from_config(self._config, context.dataset)
        self.monitor = resolve_monitor(self._config, self._splits["train"], self._info)
        self._validator = Validator(train_step, self._splits["train"], self._config, engine)

        variables = list(train_step.variables.values())
        state = TrainerState()
        if group.is_chief:
            state = restore_training(context.run, train_step.variables)
        self.state = TrainerState.from_dict(group.broadcast_object(state.to_dict()))
        group.broadcast_variables(variables)
        engine.place_variables(variables)
        train_step.loss_scale = self.state.loss_scale or train_step.loss_scale
        floats = [variable for variable in variables if "float" in variable.dtype]
        self._are_variables_finite = compile_function(
            lambda: ops.all(ops.stack([ops.all(ops.isfinite(v)) for v in floats])), floats
        )
        self._queue = JobQueue(is_asynchronous=engine.fuses_steps)
        self._checkpoints = CheckpointWriter(context.run, self._queue)
        self._logger: TrainingLogger | None = None
        self._pending: _Call | None = None
        self._keras_model_step: int | None = None

    @property
    def has_stopped_early(self) -> bool:
        """Whether `early_stopping` validations have passed since the best one."""
        limit, state = self._config.early_stopping, self.state
        if not (limit and state.best) or state.step >= self.schedule.total_steps:
            return False
        return state.validation_count - state.best.number >= limit

    @property
    def is_finished(self) -> bool:
        return self.state.step >= self.schedule.total_steps or self.has_stopped_early

    def train(self, results: ResultsDirectory | None) -> None:
        """Train to the end of the run. `results` is None on all workers but the chief.

        Raises:
            KeyboardInterrupt: After saving, if any worker received SIGINT or SIGTERM.
            UserError: If training diverges. Nothing of that step is saved.
        """
        state, predictor = self.state, self._validator.predictor
        self._saved_time = self._keras_model_time = time.perf_counter()
        if results:
            self._logger = TrainingLogger(
                self._context, results, state, self.schedule, predictor, self._queue
            )
        try:
            with progress.track_task("Training", self.schedule.total_steps, state.step) as task:
                self._task = task
                if not self.is_finished:
                    self._run_steps()
                if state.validated_step != state.step:
                    self._validate_and_checkpoint()
        finally:
            self._queue.wait_until_empty()

    def _run_steps(self) -> None:
        state, schedule, train_step = self.state, self.schedule, self._train_step
        inputs = TrainingInputs(
            self._splits["train"],
            self._info,
            self._config,
            schedule,
            self._engine,
            train_step.is_fused,
        )
        calls = inputs.iterate_calls(
            state.step, lambda step: train_step.get_scalars(step, schedule.total_steps)
        )
        with defer_signals() as interrupted:
            if state.step == 0:
                self._log_untrained_model()
            self._timer_start: float | None = None
            for step_inputs, step_count in calls:
                steps = range(state.step, state.step + step_count)
                outputs = train_step(step_inputs, steps.start, step_count, inputs.constants)
                state.step = steps.stop
                # The host reads a call's outputs only after it has dispatched the next call.
                self._read_outputs()
                self._pending = _Call(steps, outputs)

                is_stopping = bool(self._engine.group.all_reduce_sum(float(interrupted.is_set())))
                self._run_periodic_tasks(steps, is_stopping)
                if is_stopping:
                    self._stop_training()
                if self.has_stopped_early:
                    progress.log_info(
                        f"Early stopping at step {state.step:,}: {self.monitor} has not improved "
                        f"in {self._config.early_stopping} validations."
                    )
                    return

    def _run_periodic_tasks(self, steps: range, is_stopping: bool) -> None:
        schedule = self.schedule
        is_save_due = (
            is_stopping
            or steps.stop // schedule.save_interval > steps.start // schedule.save_interval
            or time.perf_counter() - self._saved_time > _MAX_UNSAVED_SECONDS
        )
        is_validation_due = steps.stop == schedule.get_next_validation(steps.start)
        if not (is_save_due or is_validation_due):
            if self._timer_start is None:  # the first call compiles, so it is not timed
                self._read_outputs()
            return
        self._read_outputs()
        if is_validation_due or not schedule.validation_interval:
            self._validate_and_checkpoint()
        else:
            self._check_variables()
            self._save_checkpoint()
        self._timer_start = time.perf_counter()

    def _read_outputs(self) -> None:
        """Wait for the pending call, then check and log its steps."""
        if self._pending is None:
            return
        (steps, tensors), self._pending, state = self._pending, None, self.state
        outputs = {name: np.asarray(tensor) for name, tensor in tensors.items()}
        reconstructions = outputs.pop(RECONSTRUCTIONS)
        now = time.perf_counter()
        if self._timer_start is not None:
            state.steady_steps += len(steps)
            state.steady_seconds += now - self._timer_start
        self._timer_start = now

        for index, step in enumerate(steps):
            metrics = {name: float(values[index]) for name, values in outputs.items()}
            if not math.isfinite(metrics["total_loss"]):
                raise self._create_divergence_error(step)
            if state.steps_per_second:
                metrics["images_per_second"] = state.steps_per_second * self._config.batch_size
            if self._logger and step % self.schedule.log_interval == 0:
                rate = compute_learning_rate(self._config, step, self.schedule.total_steps)
                logged = metrics | {"learning_rate": rate}
                self._logger.log_training(step, logged, reconstructions[index])
        status = (text.format(metrics[n]) for n, text in _STATUS_FORMATS.items() if n in metrics)
        self._task.advance(len(steps), "  ".join(status))

    def _log_untrained_model(self) -> None:
        self._validator.sync_weights(self.state.step)
        if self._logger:
            self._logger.log_inputs()
        if self.schedule.validation_interval:
            self._validate_split(_UNTRAINED_EXAMPLE_COUNT)
            if self._logger:
                self._logger.log_diagnostics()

    def _validate_and_checkpoint(self) -> None:
        """Without validation, the last step counts as the best."""
        state = self.state
        self._check_variables()
        self._validator.sync_weights(self.state.step)
        candidate = BestValidation(state.step)
        if self.schedule.validation_interval:
            metrics = self._validate_split(len(self._splits["valid"]))
            line = format_metrics_line(metrics, self.monitor)
            progress.log_info(f"Step {state.step:,}: validation {line}.")
            state.validation_count += 1
            candidate = BestValidation(
                state.step,
                get_selection_value(metrics, self.monitor),
                metrics[get_primary_metric(self._info)],
                {name: value for name, value in metrics.items() if name in METRICS},
                state.validation_count,
            )
        if not (state.best and state.best.is_better_than(candidate)):
            state.best = candidate
        if self._logger:
            self._logger.log_diagnostics()
        state.validated_step = state.step
        self._save_checkpoint()

    def _validate_split(self, example_count: int) -> Metrics:
        metrics = self._validator.evaluate(self._splits["valid"].sample_evenly(example_count))
        if self._logger:
            names = [get_primary_metric(self._info), self.monitor, "loss"]
            self._logger.log_validation(metrics, names)
        return metrics

    def _save_checkpoint(self) -> None:
        now, state = time.perf_counter(), self.state
        state.seconds += now - self._saved_time
        state.loss_scale, self._saved_time = self._train_step.loss_scale, now
        if not self._engine.group.is_chief:
            return
        validated = self._validator.predictor.model.get_named_weights()
        self._checkpoints.save_state(self._train_step.variables, state, validated)
        if now - self._keras_model_time > _KERAS_MODEL_INTERVAL_SECONDS:
            self._update_keras_model()

    def _update_keras_model(self) -> None:
        """It is slow to write, so it follows the best checkpoint at intervals."""
        best, run = self.state.best, self._context.run
        if best and best.step != self._keras_model_step:
            self._queue.wait_until_empty()
            save_keras_model(run, load_best_model(run, self._context.metadata))
            self._keras_model_step, self._keras_model_time = best.step, time.perf_counter()

    def _stop_training(self) -> None:
        if self._engine.group.is_chief:
            self._queue.wait_until_empty()
            self._update_keras_model()
        self._engine.group.synchronize_workers()
        progress.log_info(f"Saved at step {self.state.step:,}. The same command resumes.")
        raise KeyboardInterrupt

    def _check_variables(self) -> None:
        if not self._are_variables_finite():
            raise self._create_divergence_error(self.state.step)

    def _create_divergence_error(self, step: int) -> UserError:
        is_float16 = self._train_step.model.compute_dtype == "float16"
        return UserError(
            f"Training diverged at step {step:,}; that step is not saved. Try a --learning_rate "
            f"below {self._config.learning_rate:g}{', or --precision float32' * is_float16}."
        )
