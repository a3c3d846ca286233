"""Storing arrays from memory as a dataset, so that a run on them can be reopened."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capsnet.errors import UserError
from capsnet.utils import atomic


def save_array_dataset(arrays: Mapping[str, Any], logdir: Path) -> Path:
    """Write `arrays` below `logdir` as an `.npz` file named by its hash, and return its path."""
    import numpy as np

    converted = {name: np.asarray(array) for name, array in sorted(arrays.items())}
    digest = hashlib.sha256()
    for name, array in converted.items():
        if array.dtype.hasobject:  # such as a pandas column of names
            if not all(isinstance(value, str) for value in array.flat):
                raise UserError(f"arrays['{name}'] is not an array of numbers or of strings.")
            array = converted[name] = array.astype(str)
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    path = logdir / ".arrays" / f"arrays-{digest.hexdigest()[:12]}.npz"
    if not path.exists():
        with atomic.replace_file(path) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, **converted)
    return path
