"""The layout of a run directory, and its lock."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from capsnet.errors import RunLockedError, UserError, create_unknown_name_error
from capsnet.runs.checkpoints import is_valid_checkpoint
from capsnet.runs.metadata import RunMetadata
from capsnet.utils import atomic, progress
from capsnet.utils.parse_errors import wrap_parse_errors
from capsnet.utils.text import format_truncated_list

CHECKPOINTS = ("best", "latest")
_LOCK_TIMEOUT_SECONDS = 1.0  # `eval` holds the lock briefly


@dataclass(frozen=True)
class RunDirectory:
    """The files of one run. The directory at `path` need not exist."""

    path: Path

    @property
    def config_path(self) -> Path:
        return self.path / "config.json"

    @property
    def model_path(self) -> Path:
        return self.path / "model.keras"

    def get_checkpoint_path(self, name: str) -> Path:
        """Return the path of the checkpoint `name`: best, latest or previous."""
        return self.path / "checkpoints" / f"{name}.npz"

    def exists(self) -> bool:
        """Return whether the directory holds a run."""
        return self.config_path.is_file()

    def read_metadata(self) -> RunMetadata:
        """Parse `config.json`. If it is missing, the `UserError` lists the neighboring runs."""
        if not self.exists():
            others = sorted(path.parent.name for path in self.path.parent.glob("*/config.json"))
            hint = f" Runs beside it, for --run: {format_truncated_list(others, 8)}."
            raise UserError(
                f"There is no run in {self.path}: looked for {self.config_path}."
                + (hint if others else "")
            )
        with wrap_parse_errors(self.config_path, "JSON"):
            stored = json.loads(self.config_path.read_bytes())
            return RunMetadata.from_dict(stored, self.config_path)

    def write_metadata(self, metadata: RunMetadata) -> None:
        """Replace `config.json` atomically."""
        atomic.write_json(self.config_path, metadata.to_dict())

    def has_checkpoint(self) -> bool:
        """Return whether there is a checkpoint to resume from."""
        return any(self.get_checkpoint_path(name).exists() for name in ("latest", "previous"))

    def find_checkpoint(self, name: str) -> Path:
        """Return the checkpoint to load for `name`, which is best or latest.

        Before the first validation, latest is the fallback for best. If latest is corrupt, the
        previous checkpoint is returned with a warning.
        """
        if name not in CHECKPOINTS:
            raise create_unknown_name_error("checkpoint", name, CHECKPOINTS)
        best, latest, previous = map(self.get_checkpoint_path, ("best", "latest", "previous"))
        if name == "best" and best.exists():
            return best
        if not self.has_checkpoint():
            raise UserError(f"The run {self.path} has no checkpoint yet: looked in {best.parent}.")
        if not previous.exists() or is_valid_checkpoint(latest):
            return latest
        progress.log_warning(f"{latest} is corrupt or missing, so the previous checkpoint is used.")
        return previous

    @contextlib.contextmanager
    def acquire_lock(self, timeout_seconds: float = _LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
        """Exclude other writers. The operating system releases the lock if this process dies.

        Raises:
            RunLockedError: If another process still holds it after `timeout_seconds`.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout_seconds)
        except filelock.Timeout:
            raise RunLockedError(f"Another process is training {self.path}.") from None
        with lock:
            yield
