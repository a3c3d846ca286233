"""Where an export is written. Only files that an earlier export wrote are ever replaced.

The JSON file beside an export lists its files with their checksums.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from capsnet.errors import UserError
from capsnet.exporters.formats.base import ExportFormat
from capsnet.inference.saved_run import QUANTIZATION_SETTINGS, SavedRun
from capsnet.runs.naming import sanitize_file_name
from capsnet.utils import atomic

# Every release has written these keys to the JSON file.
_METADATA_KEYS = {"class_names", "image_shape", "resize", "input", "output"}
# What capsnet 0.2 wrote, relative to the export. Its JSON file has no checksums.
_LEGACY_FILES = (
    ".",
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)


@dataclass(frozen=True)
class Destination:
    """The file or directory `path`, and the JSON file beside it."""

    path: Path

    @classmethod
    def from_output(
        cls,
        saved: SavedRun,
        export_format: ExportFormat,
        output: str | os.PathLike[str] | None,
        int8: bool,
    ) -> Self:
        """Validate `output`, or else name a path in the `exports/` directory of `saved`."""
        suffix, exports_directory = export_format.suffix, saved.run.path / "exports"
        if output is None:
            tags = [
                f"{name}={value}"
                for name in QUANTIZATION_SETTINGS
                if (value := getattr(saved.config, name)) != getattr(saved.metadata.config, name)
            ]
            name = "-".join(["model", *tags, *["int8"] * int8]) + suffix
            return cls(exports_directory / sanitize_file_name(name))
        path = Path(output).expanduser()
        if suffix and (os.fspath(output).endswith("/") or path.is_dir()):
            raise UserError(
                f"{path} is a directory. Give --output a file, such as {path / f'model{suffix}'}."
            )
        if path.name in ("", ".."):
            raise UserError(f"--output needs a name, such as {path / 'model'}.")
        if export_format.requires_suffix and path.suffix != suffix:
            raise UserError(f"This format loads only from a {suffix} file, and {path} is not one.")
        resolved = path.resolve()
        is_in_run = resolved.is_relative_to(saved.run.path.resolve())
        if is_in_run and resolved.parent != exports_directory.resolve():
            raise UserError(
                f"{path} is inside the run directory. Use {exports_directory}, or a path outside."
            )
        return cls(path)

    @property
    def metadata_path(self) -> Path:
        """The JSON file that describes the export."""
        return self.path.with_name(f"{self.path.name}.json")

    def check_writable(self, overwrite: bool) -> None:
        """Raise a `UserError` before any work is done, if the export could not be installed."""
        for path in (self.path, self.metadata_path):
            if os.path.lexists(path) and not overwrite:
                raise UserError(f"{path} exists. Choose another --output, or give --overwrite.")
        self._check_replaceable([self.path])

    def install_draft(self, draft: Path, metadata: dict[str, Any]) -> None:
        """Move the file or directory `draft` here, and write `metadata` beside it."""
        checksums = {name: _compute_checksum(draft / name) for name in list_files(draft)}
        targets = [self.path / name for name in checksums]
        for path in self._check_replaceable(targets) - set(targets):
            path.unlink()
        for name, target in zip(checksums, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(target)
        atomic.write_json(self.metadata_path, metadata | {"sha256": checksums})

    def _check_replaceable(self, targets: list[Path]) -> set[Path]:
        """Refuse if one of `targets` is a user's file. Return the earlier export's files."""
        exported = self._find_exported_files()
        for path in targets:
            if os.path.lexists(path) and not path.is_dir() and path not in exported:
                raise _create_foreign_file_error(path)
        return exported

    def _find_exported_files(self) -> set[Path]:
        if not self.metadata_path.exists():
            return set()
        try:
            metadata = json.loads(self.metadata_path.read_bytes())
        except ValueError, OSError:
            metadata = None
        if not (isinstance(metadata, dict) and metadata.keys() >= _METADATA_KEYS):
            raise _create_foreign_file_error(self.metadata_path)
        checksums = metadata.get("sha256", dict.fromkeys(_LEGACY_FILES))
        # Listing the directory keeps a path in the JSON file from reaching outside it.
        return {
            self.path / name
            for name in list_files(self.path)
            if name in checksums and checksums[name] in (None, _compute_checksum(self.path / name))
        }


def list_files(path: Path) -> list[str]:
    """Return the files in the directory `path`, relative to it; for a file, ["."]."""
    files = (file for file in [path, *path.rglob("*")] if file.is_file())
    return sorted(file.relative_to(path).as_posix() for file in files)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _create_foreign_file_error(path: Path) -> UserError:
    return UserError(
        f"{path} was not written by `export`, or has changed since, so --overwrite does not "
        "replace it. Move it, or choose another --output."
    )
