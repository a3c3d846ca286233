"""The checkpoint format: an `.npz` file of named arrays, and a JSON state."""

import contextlib
import json
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.errors import UserError
from capsnet.utils import atomic

_STATE_KEY = "state"
# What the zip and array parsers raise, depending on which bytes are corrupt.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tokenize.TokenError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def save_checkpoint(path: Path, variables: Mapping[str, Any], state: dict[str, Any]) -> None:
    """Atomically write `variables`, which are arrays or tensors by name, and the JSON `state`."""
    arrays = {name: np.asarray(variable) for name, variable in variables.items()}
    arrays[_STATE_KEY] = np.frombuffer(json.dumps(state).encode(), np.uint8)
    with atomic.replace_file(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextlib.contextmanager
def open_checkpoint(path: Path) -> Iterator[tuple[Mapping[str, np.ndarray], dict[str, Any]]]:
    """Yield the arrays, which are read on access, and the state.

    Raises:
        UserError: If the file is corrupt, or lacks an array that is accessed.
    """
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as arrays:
                yield arrays, json.loads(arrays[_STATE_KEY].tobytes())
        except UserError:
            raise
        except _CORRUPTION_ERRORS as error:
            raise UserError(f"{path} is corrupt or belongs to another model: {error}") from error


def is_valid_checkpoint(path: Path) -> bool:
    """Return whether `path` exists, and every array in it passes its checksum."""
    try:
        with open_checkpoint(path) as (arrays, _):
            return arrays.zip.testzip() is None  # type: ignore[attr-defined]
    except UserError, FileNotFoundError:
        return False


def restore_checkpoint(path: Path, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Assign each of `variables` the array of its name, and return the stored state."""
    with open_checkpoint(path) as (arrays, state):
        for name, variable in variables.items():
            variable.assign(arrays[name])
    return state
