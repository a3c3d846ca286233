"""The interface of an export format."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsnet.backend.startup import require_tensorflow_backend
from capsnet.errors import UserError
from capsnet.models import CapsuleModel
from capsnet.runs.metadata import RunMetadata

#: Maps raw values [B, H, W, C] of any numeric dtype to scores [B, classes].
type Scorer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ExportInput:
    """What a format writes.

    Attributes:
        model: The trained model, not frozen, so that it still has its quantizers.
        metadata: The run's metadata, with any post-training quantization in its config.
        calibration_images: Training examples for int8 quantization, or None for float32.
        native_ops: Whether every convolution must be the format's native op.
    """

    model: CapsuleModel
    metadata: RunMetadata
    calibration_images: np.ndarray | None = None
    native_ops: bool = False


@dataclass(frozen=True)
class ExportFormat:
    """How to write a format, and how to load it for verification.

    Attributes:
        suffix: The default file name extension; empty for a directory.
        write: Writes an `ExportInput` to a new path.
        load: Opens that path with the format's own runtime.
        requires_suffix: Whether the runtime refuses a file without `suffix`.
        requires_tensorflow: Whether writing needs the TensorFlow backend.
        required_modules: The optional modules that `write` and `load` import. The pip extra that
            installs them has the format's name.
        supports_int8: Whether `write` uses `calibration_images`.
    """

    suffix: str
    write: Callable[[Path, ExportInput], None]
    load: Callable[[Path], Scorer]
    requires_suffix: bool = False
    requires_tensorflow: bool = False
    required_modules: tuple[str, ...] = ()
    supports_int8: bool = False

    def check_requirements(self, name: str) -> None:
        """Raise a `UserError` if this format, registered as `name`, cannot be written here."""
        if self.requires_tensorflow:
            require_tensorflow_backend(f"--format {name}")
        if missing := [m for m in self.required_modules if not importlib.util.find_spec(m)]:
            raise UserError(
                f"--format {name} needs {' and '.join(missing)}. "
                f"Run `pip install '.[{name}]'` in capsnet's source directory."
            )
