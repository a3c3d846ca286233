"""A report's directory, in which only the files of an earlier report are replaced or deleted."""

import contextlib
import fnmatch
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from capsnet.errors import UserError
from capsnet.utils import atomic
from capsnet.utils.parse_errors import wrap_parse_errors

_MANIFEST_NAME = ".report"
_PERTURBATION_FILES = "perturbation-*"  # each choice of class and image has its own, and they stay
# The manifest of a format 2 report is empty. These are the files that it stands for.
_LEGACY_FIGURES = "curves class_accuracy confusion mistakes routing couplings iterations"
_LEGACY_FIGURES += " reconstructions robustness perturbation-*"
_LEGACY_PATTERNS = (
    *("report.html", "report.json", "perturbation-*.txt"),
    *(f"{name}.{suffix}" for name in _LEGACY_FIGURES.split() for suffix in ("pdf", "png")),
)


def check_report_directory(directory: Path) -> None:
    """Raise a `UserError` unless `directory` is absent, is empty or holds a report."""
    if directory.is_file() or (
        any(directory.glob("[!.]*")) and not (directory / _MANIFEST_NAME).exists()
    ):
        raise UserError(
            f"{directory} holds files that are not a report's. Choose another --output."
        )


@contextlib.contextmanager
def stage_report(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files replace the report in `directory` on success.

    A manifest holds the hash of each file, so that one which the user has added or edited is
    recognized. An earlier report's figure that the new one omits is deleted.

    Raises:
        UserError: If a new file has the name of a user's file. Nothing is changed then.
    """
    directory.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=directory))
    try:
        yield staging
        _publish_files(staging, directory)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _publish_files(staging: Path, directory: Path) -> None:
    previous = _list_own_files(directory)
    staged = {path.name: _hash_file(path) for path in sorted(staging.iterdir())}
    for name in staged:
        if (directory / name).exists() and name not in previous:
            raise UserError(
                f"{directory / name} was not written by capsnet, or has been edited since. "
                "Move it, or choose another --output."
            )
    kept = {name: previous[name] for name in fnmatch.filter(previous, _PERTURBATION_FILES)}
    # Both versions are listed first, so that an interruption orphans no file.
    manifest_path = directory / _MANIFEST_NAME
    atomic.write_json(manifest_path, [*previous.items(), *staged.items()])
    for name in staged:
        (staging / name).replace(directory / name)
    for name in previous.keys() - staged.keys() - kept.keys():
        (directory / name).unlink()
    atomic.write_json(manifest_path, list((kept | staged).items()))


def _list_own_files(directory: Path) -> dict[str, str]:
    """Return the hashes, by name, of the files that are as an earlier report wrote them."""
    manifest_path = directory / _MANIFEST_NAME
    if not manifest_path.exists():
        return {}
    files = {path.name: path for path in directory.iterdir() if path.is_file()}
    if not manifest_path.stat().st_size:
        names = {name for pattern in _LEGACY_PATTERNS for name in fnmatch.filter(files, pattern)}
        return {name: _hash_file(files[name]) for name in names}
    with wrap_parse_errors(manifest_path, "JSON"):
        return {
            name: digest
            for name, digest in json.loads(manifest_path.read_bytes())
            if name in files and _hash_file(files[name]) == digest
        }


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
