"""Refusing a file that cannot be read into memory, before reading it."""

import contextlib
from pathlib import Path

import psutil

from capsnet.errors import UserError

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def get_memory_limit() -> int:
    """Return the bytes that this process may use: the machine's, or its container's or ulimit."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
        limits.append(int(_CGROUP_LIMIT.read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def check_fits_memory(file: object, byte_count: int) -> None:
    """Raise a `UserError` if reading `file`, which needs `byte_count`, takes half of the memory."""
    if byte_count > 1 << 26 and byte_count > (limit := get_memory_limit()) // 2:
        raise UserError(
            f"{file} needs {byte_count / 1e9:,.1f} GB, over half of this machine's "
            f"{limit / 1e9:.0f} GB of memory. If it is not corrupt, save it as image files, "
            "parquet or TFRecords, which stream."
        )
