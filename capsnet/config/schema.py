"""`Config`: every setting of a run. Each field is also the flag of the same name."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from capsnet.config.bit_widths import parse_layer_bits
from capsnet.config.entry_points import load_entry_points
from capsnet.config.fields import UNCHANGED, Field, get_field_spec, validate_value
from capsnet.config.options.data import DataOptions
from capsnet.config.options.model import ModelOptions, PreprocessingOptions, QuantizationOptions
from capsnet.config.options.runtime import DeviceOptions, OutputOptions
from capsnet.config.options.training import AugmentationOptions, LossOptions, TrainingOptions
from capsnet.config.presets import MODEL_DEFAULTS, PRESETS
from capsnet.errors import UserError, create_unknown_name_error

# Pairs that express one quantity. The first applies unless a stronger source gives the second.
_ALTERNATIVES = [("steps", "epoch"), ("batch_size_per_gpu", "batch_size")]


# Fields are collected from the last base to the first. Default run names depend on that order.
@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Config(
    DeviceOptions,
    OutputOptions,
    QuantizationOptions,
    TrainingOptions,
    LossOptions,
    ModelOptions,
    AugmentationOptions,
    PreprocessingOptions,
    DataOptions,
):
    """The immutable, validated settings of a run.

    `capsnet.runs.resolution` states the precedence of defaults, presets and keywords. A setting
    that is None is resolved from the data when the run starts.

    Args:
        **settings: Any flag of the `train` command, by name. `preset` may be a list.

    Raises:
        UserError: If a setting is unknown or invalid.

    Example:
        >>> Config(dataset="fashion-mnist", preset="paper", epoch=5).optimizer
        'adam'
    """

    def __init__(self, **settings: Any) -> None:
        load_entry_points()
        if unknown := settings.keys() - FIELDS.keys():
            raise create_unknown_name_error("setting", min(unknown), FIELDS)
        if isinstance(settings.get("preset"), list | tuple):
            settings["preset"] = ",".join(settings["preset"])

        explicit: dict[str, Any] = {}
        presets = _parse_preset_names(validate_value(FIELDS["preset"], settings.get("preset", "")))
        for source in [*(PRESETS[name] for name in presets), settings]:
            explicit = _overlay_settings(explicit, source)
        model = validate_value(FIELDS["model"], explicit.get("model", FIELDS["model"].default))
        defaults = dict(MODEL_DEFAULTS.get(model, {}))
        if explicit.get("optimizer") not in (None, defaults.get("optimizer")):
            for name in ("learning_rate", "weight_decay"):  # tuned for the model's own optimizer
                defaults.pop(name, None)
        values = _overlay_settings(defaults, explicit)
        for name, field in FIELDS.items():
            vars(self)[name] = validate_value(field, values.get(name, field.default))
        vars(self).update(_explicit_names=sorted(explicit), _override_names=sorted(settings))

        parse_layer_bits(self.layer_bits)
        if self.m_minus >= self.m_plus:
            raise UserError(f"--m_minus ({self.m_minus}) must be below --m_plus ({self.m_plus}).")

    if not TYPE_CHECKING:  # which would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name not in FIELDS:
                raise AttributeError(f"Config has no setting '{name}'.")
            return FIELDS[name].default  # of a plugin that was loaded after this was created

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{n}={v!r}' for n, v in self.user_overrides.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(tuple(self.to_dict().items()))

    @property
    def explicit_values(self) -> dict[str, Any]:
        """The settings that a preset or a keyword gave, as opposed to defaults."""
        return {name: getattr(self, name) for name in vars(self)["_explicit_names"]}

    @property
    def user_overrides(self) -> dict[str, Any]:
        """The settings that a keyword or flag gave."""
        return {name: getattr(self, name) for name in vars(self)["_override_names"]}

    @property
    def presets(self) -> list[str]:
        """The names in `preset`, in order."""
        return _parse_preset_names(self.preset)

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which `changes` take precedence over all other sources."""
        return type(self)(**_overlay_settings(self.user_overrides, changes))

    def select[T](self, group: type[T]) -> T:
        """Return the settings of one option class, such as `DataOptions`, as an instance of it."""
        return group(**{name: getattr(self, name) for name in get_setting_names(group)})

    def to_dict(self) -> dict[str, Any]:
        """Return every setting under its flag's name, which is its key in `config.json`."""
        return {name: getattr(self, name) for name in FIELDS if self._is_relevant(name)}

    def _is_relevant(self, name: str) -> bool:
        """A run must not depend on a plugin that was loaded but not used."""
        owner = get_field_spec(FIELDS[name]).owner
        return owner is None or getattr(self, owner[0]) == owner[1]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a stored config. A setting that it predates takes its legacy value."""
        legacy = {name: get_field_spec(field).legacy_value for name, field in FIELDS.items()}
        known = {name: value for name, value in legacy.items() if value is not UNCHANGED}
        return cls(**known | dict(stored))


FIELDS: dict[str, Field] = {field.name: field for field in dataclasses.fields(Config)}
#: The settings that change a run's result, and therefore its default name.
RESULT_SETTINGS = [name for name, field in FIELDS.items() if get_field_spec(field).changes_result]


def get_setting_names(*groups: Any) -> list[str]:
    """Return the names of the fields of the option classes `groups`."""
    return [field.name for group in groups for field in dataclasses.fields(group)]


def get_result_settings(*groups: Any) -> list[str]:
    """Return the names in the option classes `groups` that change a run's result."""
    names = get_setting_names(*groups)
    if ModelOptions in groups:
        names += [name for name, field in FIELDS.items() if get_field_spec(field).owner]
    return [name for name in names if name in RESULT_SETTINGS]


def _parse_preset_names(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    for name in names:
        if name not in PRESETS:
            raise create_unknown_name_error("preset", name, PRESETS)
    return names


def _overlay_settings(weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
    merged = weaker | stronger
    for first, second in _ALTERNATIVES:
        if second in stronger and first in weaker and first not in stronger:
            merged[first] = None
    return merged
