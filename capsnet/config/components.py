"""The record of what plugins have registered, and of what a run therefore needs."""

from collections.abc import Iterable, Mapping
from typing import Any

from capsnet.config.schema import Config
from capsnet.errors import UserError

#: (setting, value) -> the module or file name that registered it, as in ("model", "tiny").
COMPONENT_SOURCES: dict[tuple[str, str], str] = {}


def get_required_plugins(config: Config) -> dict[str, dict[str, str]]:
    """Return the `name` and `source` of each plugin component that `config` selects, by setting."""
    return {
        setting: {"name": name, "source": source}
        for (setting, name), source in COMPONENT_SOURCES.items()
        if getattr(config, setting, None) == name
    }


def check_plugins_are_loaded(required: Mapping[str, Any], settings: Iterable[str]) -> None:
    """Raise a `UserError` if a component in `required` is unregistered. Nothing is imported.

    Args:
        required: A stored result of `get_required_plugins`.
        settings: The kinds of component to check.
    """
    for setting in settings:
        if (plugin := required.get(setting)) and (setting, plugin["name"]) not in COMPONENT_SOURCES:
            raise UserError(
                f"it needs the {setting} '{plugin['name']}' of the plugin {plugin['source']}. "
                "Give that plugin with --plugin, or import it first."
            )
