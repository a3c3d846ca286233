"""Writing a run's checkpoints, and recovering from corrupt ones."""

import threading
from collections.abc import Mapping
from typing import Any

from capsnet import models
from capsnet.backend.functions import copy_variables
from capsnet.errors import UserError
from capsnet.runs.checkpoints import (
    is_valid_checkpoint,
    open_checkpoint,
    restore_checkpoint,
    save_checkpoint,
)
from capsnet.runs.directory import RunDirectory
from capsnet.runs.metadata import RunMetadata
from capsnet.training.state import BestValidation, TrainerState
from capsnet.utils import atomic, progress
from capsnet.utils.background import JobQueue


class CheckpointWriter:
    """Writes snapshots through `queue`. If the disk falls behind, only the newest are written."""

    def __init__(self, run: RunDirectory, queue: JobQueue) -> None:
        self._run, self._queue = run, queue
        self._lock = threading.Lock()
        self._unwritten: dict[str, tuple[Mapping[str, Any], dict[str, Any]]] = {}

    def save_state(
        self, variables: Mapping[str, Any], state: TrainerState, validated: Mapping[str, Any]
    ) -> None:
        """Save the latest checkpoint and, if this step is the best, the weights `validated`."""
        snapshots = {"latest": (copy_variables(variables), state.to_dict())}
        if state.best and state.best.step == state.step:
            snapshots["best"] = (copy_variables(validated), state.best.to_dict())
        with self._lock:
            self._unwritten |= snapshots
        self._queue.submit(self._write_snapshots)

    def _write_snapshots(self) -> None:
        with self._lock:
            snapshots, self._unwritten = self._unwritten, {}
        # The best comes first, so that the latest never refers to one that was not written.
        if "best" in snapshots:
            save_checkpoint(self._run.get_checkpoint_path("best"), *snapshots["best"])
        if "latest" in snapshots:
            if (latest := self._run.get_checkpoint_path("latest")).exists():
                atomic.copy_file(latest, self._run.get_checkpoint_path("previous"))
            save_checkpoint(latest, *snapshots["latest"])


def restore_training(run: RunDirectory, variables: Mapping[str, Any]) -> TrainerState:
    """Assign `variables` from the last valid checkpoint, if there is one, and return its state."""
    if not run.has_checkpoint():
        return TrainerState()
    valid, latest = run.find_checkpoint("latest"), run.get_checkpoint_path("latest")
    stored = restore_checkpoint(valid, variables)
    try:
        state = TrainerState.from_dict(stored)
    except KeyError as error:
        raise UserError(f"{valid} is not a training checkpoint: it has no {error}.") from error
    if valid != latest:  # otherwise the next save would keep the corrupt one as `previous`
        atomic.copy_file(valid, latest)
    _reconcile_best(run, state)
    return state


def load_best_model(run: RunDirectory, metadata: RunMetadata) -> models.CapsuleModel:
    """Return a new float32 model with the weights of the stored best checkpoint."""
    model = models.build_model(metadata.config, metadata.dataset_info)
    restore_checkpoint(run.find_checkpoint("best"), model.get_named_weights())
    return model


def save_keras_model(run: RunDirectory, model: models.CapsuleModel) -> None:
    """Replace the run's `model.keras` with `model`."""
    with atomic.replace_file(run.model_path) as temporary_path:
        model.save_with_quantized_kernels(temporary_path)


def _reconcile_best(run: RunDirectory, state: TrainerState) -> None:
    best_path = run.get_checkpoint_path("best")
    if is_valid_checkpoint(best_path):
        with open_checkpoint(best_path) as (_, stored):
            if "merit" in stored:  # it is written first, so it may be newer than the state
                state.best = BestValidation.from_dict(stored)
    elif state.best:
        backup = run.path / f"model-step-{state.best.step:d}.keras"
        if run.model_path.exists() and not backup.exists():
            run.model_path.rename(backup)
        kept = f" The earlier model.keras is kept as {backup}." if backup.exists() else ""
        progress.log_warning(
            f"{best_path} is corrupt or missing, so the best is selected from here on.{kept}"
        )
        state.validated_step = state.best = None
