"""Importing the libraries of optional extras when a file needs them."""

import importlib
from typing import Any

from capsnet.errors import UserError


def import_extra(module: str, extra: str, needed_by: object) -> Any:
    """Import `module`, or raise a `UserError` that says that `needed_by` needs the `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(
            f"Reading {needed_by} needs {module.partition('.')[0]}. "
            f"Install it with `pip install '.[{extra}]'` in capsnet's directory."
        ) from None
