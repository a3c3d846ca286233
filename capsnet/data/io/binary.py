"""Arrays that follow a header, or that fill a file of fixed-size records."""

import math
from collections.abc import Sequence
from typing import IO

import numpy as np

from capsnet.data.io.files import DatasetFile, read_decompressed
from capsnet.data.io.memory import check_fits_memory
from capsnet.errors import UserError


def read_array(
    stream: IO[bytes], file: DatasetFile, dtype: str, shape: Sequence[int]
) -> np.ndarray:
    """Read the rest of `stream`, from `file`, which must be exactly one array of `shape`."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    check_fits_memory(file, byte_count)
    data = stream.read(byte_count)
    if len(data) < byte_count:
        raise EOFError(f"its header declares {byte_count:,} bytes, but {len(data):,} follow")
    if stream.read(1):
        raise ValueError(f"more than the {byte_count:,} bytes that its header declares follow")
    return np.frombuffer(data, dtype).reshape(shape)


def read_integers(stream: IO[bytes], dtype: str, count: int) -> list[int]:
    """Read `count` header fields of the 4-byte `dtype` from `stream`."""
    data = stream.read(4 * count)
    if len(data) < 4 * count:
        raise EOFError("it ends inside its header")
    return np.frombuffer(data, dtype).tolist()


def read_records(file: DatasetFile, record_bytes: int, kind: str) -> np.ndarray:
    """Return `file` as uint8 [records, `record_bytes`]. An error says that it is not `kind`."""
    data = read_decompressed(file, kind)
    if not data or len(data) % record_bytes:
        raise UserError(
            f"{file} is truncated or not {kind}: its {len(data):,} bytes "
            f"are not a multiple of the record size, {record_bytes:,}."
        )
    return np.frombuffer(data, np.uint8).reshape(-1, record_bytes)


def read_sibling_lines(file: DatasetFile, name: str) -> list[str] | None:
    """Return the non-empty lines of the text file `name` beside `file`, if it exists."""
    if (sibling := file.find_sibling(name)) is None:
        return None
    lines = read_decompressed(sibling, "a text file").decode("utf-8-sig", "replace").splitlines()
    return [line.strip() for line in lines if line.strip()]
