"""Reading NumPy's `.npy` and `.npz` files without trusting their headers."""

import math
import os
import tokenize
import zipfile
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from capsnet.data.io.files import DatasetFile, open_decompressed
from capsnet.data.io.memory import check_fits_memory


def read_npy_stream(stream: IO[bytes], origin: object, size: int | None = None) -> np.ndarray:
    """Read the array in `stream`, of `size` bytes if it is known, from the file `origin`.

    Raises:
        ValueError: If the header declares more data than follows, or pickled objects.
    """
    if size is None:
        size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    is_version_1 = npy_format.read_magic(stream) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    try:
        shape, _, dtype = read(stream)
    except (tokenize.TokenError, SyntaxError) as error:
        raise ValueError("its header is invalid") from error
    declared_bytes = math.prod(shape) * dtype.itemsize
    if declared_bytes > size and not dtype.hasobject:
        raise ValueError(f"its header declares {declared_bytes:,} bytes, but it has {size:,}")
    check_fits_memory(origin, declared_bytes)
    stream.seek(0)
    return npy_format.read_array(stream, allow_pickle=False)


def load_numpy_file(file: DatasetFile) -> dict[str, np.ndarray]:
    """Return the arrays of an `.npz` file by key, or that of an `.npy` file under the key ""."""
    if file.name.endswith(".npy"):
        with open_decompressed(file, "an .npy file of a plain array") as stream:
            return {"": read_npy_stream(stream, file)}
    with (
        open_decompressed(file, "an .npz file of plain arrays") as stream,
        zipfile.ZipFile(stream) as archive,
    ):
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_fits_memory(file, sum(member.file_size for member in members))
        return {
            member.filename.removesuffix(".npy"): read_npy_stream(
                archive.open(member), file, member.file_size
            )
            for member in members
        }
