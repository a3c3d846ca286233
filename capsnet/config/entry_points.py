"""Importing the plugins that installed packages declare."""

import importlib.metadata
from typing import Literal

from capsnet.errors import UserError

ENTRY_POINT_GROUP = "capsnet.plugins"

_state: Literal["unloaded", "loading", "loaded"] = "unloaded"


def load_entry_points() -> None:
    """Import every module in the entry point group `capsnet.plugins`, once.

    Raises:
        UserError: If one fails to import.
    """
    global _state
    if _state != "unloaded":
        return
    _state = "loading"  # first, because a plugin may create a `Config`
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            raise UserError(
                f"The installed plugin {entry_point.value} failed: {error!r}"
            ) from error
    _state = "loaded"


def is_loading_entry_points() -> bool:
    """Return whether the caller is being imported by `load_entry_points`."""
    return _state == "loading"
