"""Registering your own models, routings, datasets and backbones, and importing plugins."""

import contextlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capsnet.config.components import COMPONENT_SOURCES
from capsnet.config.entry_points import is_loading_entry_points
from capsnet.config.fields import define_field, get_field_spec
from capsnet.config.presets import MODEL_DEFAULTS
from capsnet.config.schema import FIELDS, RESULT_SETTINGS, Config
from capsnet.errors import UserError, create_unknown_name_error

_FILE_PREFIX = "capsnet_plugin_"

_loaded_plugins: list[str] = []
_is_importing_plugin = False
#: The (setting, value) pairs that a new process gets from `--plugin` or from an entry point.
_importable_components: set[tuple[str, str]] = set()


class Setting(NamedTuple):
    """A plugin's own setting, which becomes a flag and a keyword of `Config`.

    Attributes:
        default: A bool, int, float or str, which also gives the type.
        help: The text for `--help`.
        min_value: The inclusive lower bound of a number.
        choices: The allowed strings, in lower case.
    """

    default: bool | int | float | str
    help: str
    min_value: float | None = None
    choices: tuple[str, ...] = ()


def register_model[T: Callable[..., Any]](
    name: str,
    defaults: Mapping[str, Any] | None = None,
    settings: Mapping[str, Setting] | None = None,
) -> Callable[[T], T]:
    """Return a decorator that makes a build function available as `--model name`.

    The function takes a `Config` and a `DatasetInfo`, and returns a `CapsuleModel`.

    Args:
        name: The model's name.
        defaults: The values of existing settings that suit this model.
        settings: New settings, by flag name, which it reads as attributes of the config.

    Example:
        >>> @capsnet.register_model("tiny", settings={"width": Setting(16, "Channels.")})
        ... def build_tiny(config, info): ...
    """

    def register_function(build: T) -> T:
        from capsnet.models import MODELS

        _record_component("model", name, build, MODELS, settings)
        if unknown := (defaults or {}).keys() - FIELDS.keys():
            raise create_unknown_name_error(
                f"setting in the defaults of {name}:", min(unknown), FIELDS
            )
        MODELS[name], MODEL_DEFAULTS[name] = build, dict(defaults or {})
        return build

    return register_function


def register_routing[T: type](
    name: str, settings: Mapping[str, Setting] | None = None
) -> Callable[[T], T]:
    """Return a decorator that makes a `Routing` subclass available as `--routing name`.

    Args:
        name: The algorithm's name.
        settings: New settings, by flag name. Each is passed to the constructor as a keyword, and
            must be kept as an attribute of the same name.
    """

    def register_class(routing: Any) -> Any:
        from capsnet.layers import ROUTINGS, serializable

        _record_component("routing", name, routing, ROUTINGS, settings)
        routing.options = tuple(dict.fromkeys([*routing.options, *(settings or {})]))
        ROUTINGS[name] = serializable(routing)
        return routing

    return register_class


def register_dataset[T: Callable[[], Mapping[str, Any]]](
    name: str, class_names: Sequence[str] | None = None, defaults: Mapping[str, Any] | None = None
) -> Callable[[T], T]:
    """Return a decorator that makes a loader function available as `--dataset name`.

    The function takes no arguments, and returns a dictionary such as
    `{"train": (images, labels), "test": (images, labels)}`. A third array may give groups.

    Args:
        name: The dataset's name.
        class_names: The names of the labels 0, 1, 2 and so on.
        defaults: The values of existing settings that suit this dataset.
    """

    def register_loader(loader: T) -> T:
        from capsnet.data import DATASETS, registry

        _record_component("dataset", name, loader, DATASETS)
        registry.register_dataset(name, loader, class_names, defaults)
        return loader

    return register_loader


def register_backbone(
    name: str,
    create_model: Callable[[tuple[int, int, int], bool], Any],
    mean: Sequence[float] | None = None,
    stddev: Sequence[float] | None = None,
) -> None:
    """Make any Keras model available as `--backbone name`.

    Args:
        name: The backbone's name.
        create_model: Takes the input's (height, width, 3) and whether to load pretrained weights.
            Returns a model that maps images to feature maps [B, H, W, C] or vectors [B, C].
        mean: Per RGB channel, what is subtracted from the values in 0..1. Default: ImageNet's.
        stddev: Per RGB channel, what they are then divided by. Default: ImageNet's.
    """
    from capsnet.models.backbones import BACKBONES, base

    _record_component("backbone", name, create_model, BACKBONES)
    BACKBONES[name] = base.KerasBackbone(
        create_model,
        tuple(base.IMAGENET_MEAN if mean is None else mean),
        tuple(base.IMAGENET_STDDEV if stddev is None else stddev),
    )


def load_plugin(plugin: str) -> None:
    """Import `plugin`, the path of a Python file or a module's name, unless it is loaded.

    Raises:
        UserError: If it does not exist. An error in its own code keeps its traceback.
    """
    global _is_importing_plugin
    is_file = plugin.endswith(".py") or os.sep in plugin
    plugin = os.path.abspath(os.path.expanduser(plugin)) if is_file else plugin
    if plugin in _loaded_plugins:
        return
    spec = _find_plugin(plugin, is_file)
    _is_importing_plugin = True
    try:
        if is_file:
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            importlib.import_module(plugin)
    finally:
        _is_importing_plugin = False
    _loaded_plugins.append(plugin)


def get_loaded_plugins() -> list[str]:
    """Return the `--plugin` values that give a new process the same plugins."""
    return list(_loaded_plugins)


def has_unimportable_components(config: Config) -> bool:
    """Return whether `config` uses a component that only this process has registered."""
    if any(
        getattr(config, setting, None) == name and (setting, name) not in _importable_components
        for setting, name in COMPONENT_SOURCES
    ):
        return True
    # An entry that was assigned to the registry directly.
    routing = getattr(sys.modules.get("capsnet.layers"), "ROUTINGS", {}).get(config.routing)
    return (
        routing is not None
        and not routing.__module__.startswith("capsnet.")
        and ("routing", config.routing) not in _importable_components
    )


def _find_plugin(plugin: str, is_file: bool) -> Any:
    spec = None
    if is_file and os.path.isfile(plugin):
        spec = importlib.util.spec_from_file_location(f"{_FILE_PREFIX}{Path(plugin).stem}", plugin)
    elif not is_file:
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(plugin)
    if spec is None:
        raise UserError(f"--plugin {plugin} is neither a .py file nor an installed module.")
    return spec


def _record_component(
    setting: str,
    name: str,
    component: Any,
    registry: Container[str],
    settings: Mapping[str, Setting] | None = None,
) -> None:
    key = (setting, name)
    if not re.fullmatch(r"[\w-]+", name):
        raise UserError(f"The {setting} name {name!r} may have only letters, digits, _ and -.")
    if name in registry and key not in COMPONENT_SOURCES:
        raise UserError(f"The {setting} '{name}' is built in. Register yours under another name.")
    for setting_name, definition in (settings or {}).items():
        _add_setting(setting_name, definition, key)
    module = sys.modules.get(component.__module__)
    is_file = component.__module__.startswith((_FILE_PREFIX, "__main__"))
    file_name = Path(getattr(module, "__file__", None) or "an interactive session").name
    COMPONENT_SOURCES[key] = file_name if is_file else component.__module__
    if _is_importing_plugin or is_loading_entry_points():
        _importable_components.add(key)


def _add_setting(name: str, definition: Setting, owner: tuple[str, str]) -> None:
    is_own = name in FIELDS and get_field_spec(FIELDS[name]).owner == owner
    if not name.isidentifier() or (not is_own and (name in FIELDS or hasattr(Config, name))):
        raise UserError(f"The setting --{name} of {owner[1]} is invalid or taken. Rename it.")
    if type(definition.default) not in (bool, int, float, str):
        raise UserError(f"The default of --{name} must be a bool, int, float or str.")
    field = define_field(
        definition.default,
        f"The {owner[0]} {owner[1]}",
        definition.help,
        min_value=definition.min_value,
        choices=definition.choices,
        owner=owner,
    )
    field.name, field.type = name, type(definition.default)
    FIELDS[name] = field
    if name not in RESULT_SETTINGS:
        RESULT_SETTINGS.append(name)
