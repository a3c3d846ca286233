"""The export formats. Each is one module that defines `FORMAT`, and one entry here."""

import importlib
from typing import TYPE_CHECKING

from capsnet.errors import create_unknown_name_error

if TYPE_CHECKING:
    from capsnet.exporters.formats.base import ExportFormat

#: The module of each `--format`. It is imported on first use, so that `--help` is fast.
EXPORT_FORMATS = {
    "saved_model": "capsnet.exporters.formats.saved_model",
    "keras": "capsnet.exporters.formats.keras_archive",
    "litert": "capsnet.exporters.formats.litert",
    "onnx": "capsnet.exporters.formats.onnx",
    "packed": "capsnet.exporters.formats.packed",
}


def get_export_format(name: str) -> ExportFormat:
    """Return the format that is registered as `name`.

    Raises:
        UserError: If there is none.
    """
    if name not in EXPORT_FORMATS:
        raise create_unknown_name_error("format", name, EXPORT_FORMATS)
    return importlib.import_module(EXPORT_FORMATS[name]).FORMAT
