"""Converting the exceptions of file parsers to errors that name the file."""

import contextlib
import tarfile
import zipfile
from collections.abc import Iterator
from compression import lzma, zlib, zstd

from capsnet.errors import UserError

_DECOMPRESSION_ERRORS = (
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


@contextlib.contextmanager
def wrap_parse_errors(file: object, kind: str) -> Iterator[None]:
    """Convert a failure to parse `file` as `kind`, such as "JSON", to a `UserError`."""
    try:
        yield
    except UserError, PermissionError, FileNotFoundError:
        raise
    except (OSError, EOFError, ValueError, *_DECOMPRESSION_ERRORS) as error:
        cause = str(error).rstrip(".")
        raise UserError(f"{file} is truncated, damaged or not {kind}: {cause}.") from error
