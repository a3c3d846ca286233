"""Parsing command-line arguments into a `Config` and a command's options."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any, NamedTuple

from absl import flags

from capsnet.cli.command import Command
from capsnet.config.fields import get_field_spec, get_field_type, parse_value, validate_value
from capsnet.config.schema import FIELDS, Config
from capsnet.errors import UserError

_MIN_TYPO_SIMILARITY = 0.8


class GlobalFlags(NamedTuple):
    """The flags that are needed before the others can be parsed.

    Attributes:
        is_training: False selects `eval` in place of `train`.
        plugins: The `--plugin` values, which may define more flags.
        backend: The `--backend` value, which must be selected before a plugin imports Keras.
        remaining_argv: The arguments without `--is_training` and `--plugin`.
    """

    is_training: bool
    plugins: list[str]
    backend: str | None
    remaining_argv: list[str]


def expand_flagfiles(argv: Sequence[str]) -> list[str]:
    """Return `argv` with each `--flagfile` replaced by the file's contents."""
    try:
        return flags.FlagValues().read_flags_from_files(list(argv))
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read --flagfile: {str(error).removeprefix('ERROR:: ')}") from error


def parse_global_flags(argv: Sequence[str]) -> GlobalFlags:
    """Extract the `GlobalFlags` from `argv`."""
    values = flags.FlagValues()
    flags.DEFINE_boolean("is_training", True, "", flag_values=values)
    flags.DEFINE_multi_string("plugin", [], "", flag_values=values)
    flags.DEFINE_string("backend", None, "", flag_values=values)
    try:
        _, *remaining = values(["", *argv], known_only=True)
    except flags.Error as error:
        raise UserError(f"Invalid flags: {error}") from None
    backend = validate_value(FIELDS["backend"], values.backend)
    return GlobalFlags(values.is_training, values.plugin, backend, remaining)


def parse_flags(command: Command, argv: Sequence[str]) -> tuple[Config, Any, list[str]]:
    """Return the settings, the command's options and the positional arguments in `argv`."""
    fields = command.get_flags()
    values = flags.FlagValues()
    for name, field in fields.items():
        define: Any = flags.DEFINE_boolean if get_field_type(field) is bool else flags.DEFINE_string
        define = flags.DEFINE_multi_string if get_field_spec(field).repeated else define
        define(name, None, "", flag_values=values)
    try:
        _, *arguments = values([command.name, *argv])
    except flags.UnrecognizedFlagError as error:
        raise _create_unknown_flag_error(command, error.flagname) from None
    except flags.Error as error:
        raise UserError(f"Invalid flags: {error}") from None
    if arguments and not command.arguments:
        raise UserError(
            f"Unexpected argument '{arguments[0]}'. A flag starts with --, "
            "and a boolean one is written --flag, --noflag or --flag=False."
        )

    settings = {n: parse_value(fields[n], values[n].value) for n in fields if values[n].present}
    options = {
        field.name: validate_value(field, settings.pop(field.name))
        for field in dataclasses.fields(command.options)
        if field.name in settings
    }
    return Config(**settings), command.options(**options), arguments


def _create_unknown_flag_error(command: Command, name: str) -> UserError:
    """A hint is given only for another trainer's name for a flag, or for a near typo."""
    fields = command.get_flags()
    spellings = {alias: n for n, field in fields.items() for alias in get_field_spec(field).aliases}
    spellings |= {known: known for known in fields}
    normalized = name.lower().replace("-", "_")
    hint = f"`{command.name} --help` lists the flags."
    if normalized in FIELDS and normalized not in fields:
        hint = f"`{command.name}` does not take it."
    elif matches := difflib.get_close_matches(normalized, spellings, 1, _MIN_TYPO_SIMILARITY):
        hint = f"Did you mean '--{spellings[matches[0]]}'?"
    if normalized == "resume" and command.name == "train":
        hint = "Repeat the same command, or give --run, to resume."
    return UserError(f"Unknown flag '--{name}'. {hint}")
