"""Atomic writes: after a crash, and for any reader, a file is either the old one or the new one."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` once it is synced to disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{path.name}")
    with _wrap_write_errors(path):
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` as UTF-8. Surrogates, as in some file names, are escaped."""
    with replace_file(path) as temporary_path:
        temporary_path.write_text(text, "utf-8", "backslashreplace")


def write_json(path: Path, value: Any) -> None:
    """Replace `path` with `value` as indented JSON."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def copy_file(source: Path, path: Path) -> None:
    """Replace `path` with a copy of `source`."""
    with replace_file(path) as temporary_path:
        shutil.copyfile(source, temporary_path)


def append_bytes(path: Path, data: bytes) -> None:
    """Append `data` to `path` in one write."""
    with _wrap_write_errors(path), path.open("ab") as file:
        file.write(data)


def append_text(path: Path, text: str) -> None:
    """Append `text` to `path` as UTF-8."""
    append_bytes(path, text.encode())


@contextlib.contextmanager
def _wrap_write_errors(path: Path) -> Iterator[None]:
    """A failed write names no file, or a temporary one, so name `path` instead."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
