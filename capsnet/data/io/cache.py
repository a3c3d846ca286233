"""Directories of extracted and decoded data, which are rebuilt when their source changes."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import platformdirs

from capsnet.config.options.reader import ReaderOptions
from capsnet.errors import UserError
from capsnet.utils import atomic


@contextlib.contextmanager
def open_cache_entry(
    options: ReaderOptions, key: object, fingerprint: str, populate: Callable[[Path], None]
) -> Iterator[Path]:
    """Lock and yield the cache directory for `key`.

    Args:
        options: Gives `cache_dir`.
        key: Identifies the entry by its `ascii()`.
        fingerprint: The state of the source. If it differs from the stored one, the entry is stale.
        populate: Writes the contents of a missing or stale entry into an empty directory.
    """
    root = Path(options.cache_dir or platformdirs.user_cache_dir("capsnet")).expanduser()
    directory = root / hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
    fingerprint_path = directory / ".stamp"
    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(directory.with_suffix(".lock")):
        if not (fingerprint_path.exists() and fingerprint_path.read_text() == fingerprint):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            try:
                populate(directory)
                atomic.write_text(fingerprint_path, fingerprint)
            except BaseException:
                shutil.rmtree(directory)
                raise
        yield directory


def check_disk_space(directory: Path, byte_count: int, needed_by: object) -> None:
    """Raise a `UserError` that names `needed_by` unless `directory` has `byte_count` free."""
    if byte_count > (free_bytes := shutil.disk_usage(directory).free):
        raise UserError(
            f"{needed_by} needs {byte_count / 1e9:,.1f} GB in {directory.parent}, which has "
            f"{free_bytes / 1e9:,.1f} GB free. Choose another disk with --cache_dir."
        )
