"""Dataclass fields that carry their help text and valid range. Flags are generated from them."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Callable
from typing import Any

from capsnet.errors import UserError

#: The `legacy_value` of a setting whose default also suits older runs.
UNCHANGED = object()

type Field = dataclasses.Field[Any]

_ACCEPTED_TYPES: dict[type, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}


@dataclasses.dataclass(frozen=True)
class FieldSpec:
    """The documentation and constraints of one setting.

    Attributes:
        topic: The section of `--help` that lists it.
        help: Its help text, which starts with the standard term.
        min_value: The inclusive lower bound of a number.
        max_value: The inclusive upper bound of a number.
        choices: The allowed strings, in lower case.
        normalize: Converts any accepted spelling to the stored string, and raises `ValueError`
            with a description of the expected form otherwise.
        changes_result: If false, the setting may differ on resume and is not in the run name.
        repeated: Whether the flag may be given several times, which makes its value a list.
        aliases: Other trainers' names for it. They are not accepted, but lead to a hint.
        legacy_value: Its value in runs stored before it existed, if that is not the default.
        owner: For a plugin's setting, the setting and value that select the plugin's component,
            such as ("model", "tiny").
    """

    topic: str
    help: str
    min_value: float | None = None
    max_value: float | None = None
    choices: tuple[str, ...] = ()
    normalize: Callable[[Any], str] | None = None
    changes_result: bool = True
    repeated: bool = False
    aliases: tuple[str, ...] = ()
    legacy_value: Any = UNCHANGED
    owner: tuple[str, str] | None = None


def define_field(default: Any, topic: str, help: str, **constraints: Any) -> Any:
    """Return a dataclass field with a `FieldSpec` built from the other arguments."""
    spec = FieldSpec(topic, help, **constraints)
    return dataclasses.field(default=default, metadata={"spec": spec})


def define_runtime_field(default: Any, topic: str, help: str, **constraints: Any) -> Any:
    """Like `define_field`, for a setting that may differ when a run is resumed."""
    return define_field(default, topic, help, changes_result=False, **constraints)


def get_field_spec(field: Field) -> FieldSpec:
    """Return the `FieldSpec` of a field made by `define_field`."""
    return field.metadata["spec"]


def get_field_type(field: Field) -> type:
    """Return the type of `field`, without `| None`."""
    if isinstance(field.type, types.UnionType):
        return typing.get_args(field.type)[0]
    return typing.cast(type, field.type)


def parse_value(field: Field, text: Any) -> Any:
    """Convert `text` to the type of `field`. Invalid text is left for `validate_value`."""
    if get_field_type(field) is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(str(text).lower(), text)
    try:
        return get_field_type(field)(text)
    except ValueError:
        return text


def validate_value(field: Field, value: Any) -> Any:
    """Return `value` as the type of `field`.

    Raises:
        UserError: If it has another type, or violates a constraint.
    """
    spec, field_type = get_field_spec(field), get_field_type(field)
    if (value is None and field.default is None) or spec.repeated:
        return value
    if isinstance(value, os.PathLike):
        value = os.fspath(value)

    def create_error(expected: str) -> UserError:
        return UserError(f"--{field.name} must be {expected}, not {value!r}.")

    if spec.normalize:
        try:
            return spec.normalize(value)
        except ValueError as error:
            raise create_error(str(error)) from None
    accepted, expected = _ACCEPTED_TYPES[field_type]
    if not isinstance(value, accepted) or isinstance(value, bool) != (accepted is bool):
        raise create_error(expected)
    value = field_type(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise create_error("a finite number")
    if value == "" and field.default != "":
        raise UserError(f"--{field.name} is empty. Give it a value or omit it.")
    if spec.choices:
        if value.lower() not in spec.choices:
            raise create_error("one of " + ", ".join(spec.choices))
        return value.lower()
    if spec.max_value is not None and not spec.min_value <= value <= spec.max_value:
        raise create_error(f"from {spec.min_value} to {spec.max_value}")
    if spec.min_value is not None and value < spec.min_value:
        raise create_error(f"at least {spec.min_value}")
    return value
