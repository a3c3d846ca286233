"""Building a model without its weights, to learn its shapes and the settings that it reads."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, cast

import keras

from capsnet import models
from capsnet.config.fields import get_field_spec
from capsnet.config.options.model import ModelOptions
from capsnet.config.schema import FIELDS, Config, get_result_settings
from capsnet.data.info import DatasetInfo
from capsnet.errors import UnusedSettingError
from capsnet.layers import ROUTINGS
from capsnet.runs.lookup import locate_parent_run
from capsnet.runs.resolution import get_changed_settings

_MARGIN_SETTINGS = ("m_plus", "m_minus", "lambda_val", "margin_reduction")


class TracedModel(NamedTuple):
    """A model whose variables are uninitialized, and the settings that it and its loss ignore."""

    model: models.CapsuleModel
    unused_settings: tuple[str, ...]


class _ConfigAccessRecorder:
    """A proxy for a `Config` that records which settings are read."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.accessed: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self.accessed.add(name)
        return getattr(self._config, name)


@functools.lru_cache(1)
def trace_model(config: Config, info: DatasetInfo) -> TracedModel:
    """Build the model of `config` for `info` without allocating any weight."""
    recorder = _ConfigAccessRecorder(config)

    def build_model() -> models.CapsuleModel:
        with keras.StatelessScope(initialize_variables=False):
            return models.MODELS[config.model](cast(Config, recorder), info)

    # Keras lists uninitialized variables per thread, and allocates them when any later scope ends.
    with ThreadPoolExecutor(1) as executor:
        model = executor.submit(build_model).result()
    accessed = recorder.accessed | {"model"}
    if not ROUTINGS[config.routing].iterative:
        accessed.discard("iter_routing")
    unused = tuple(name for name in get_result_settings(ModelOptions) if name not in accessed)
    return TracedModel(model, unused + (() if config.loss == "margin" else _MARGIN_SETTINGS))


def reject_unused_settings(config: Config, unused_settings: tuple[str, ...]) -> None:
    """Raise `UnusedSettingError` for a flag that has no effect, as it would mislabel the run."""
    parent = locate_parent_run(config).read_metadata().config if config.init_from else None
    for name, value in get_changed_settings(config, unused_settings).items():
        is_legacy = value == get_field_spec(FIELDS[name]).legacy_value
        if is_legacy or (parent and value == getattr(parent, name)):
            continue
        if name in _MARGIN_SETTINGS:
            raise UnusedSettingError(name, f"the {config.loss} loss")
        routing = "" if "routing" in unused_settings else f" with {config.routing} routing"
        raise UnusedSettingError(name, config.model + routing)
