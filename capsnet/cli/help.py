"""The text of `--help`."""

import shutil
import textwrap
from collections.abc import Iterable

from capsnet.cli.command import Command
from capsnet.config.fields import Field, get_field_spec, get_field_type
from capsnet.config.presets import MODEL_DEFAULTS, PRESETS

_INDENT = 28
_PLACEHOLDERS = {bool: "", int: " N", float: " X"}
_GLOBAL_FLAGS = {
    "--plugin FILE_OR_MODULE": "Import your own models, routings or datasets. It may be repeated.",
    "--flagfile FILE": "Read more flags from a file, one per line.",
}


def format_help(program: str, command: Command, listed_commands: Iterable[Command]) -> str:
    """Return the help of `command`, preceded by the summaries of `listed_commands`."""
    lines = [f"usage: {program} {command.name} {command.arguments}".rstrip() + " [flags]", ""]
    lines += textwrap.wrap(command.summary, _get_width())
    if command.finds_run:
        lines += ["Name the run with --run, or give the flags that trained it."]
    if commands := [_format_entry(other.name, other.summary) for other in listed_commands]:
        lines += ["", "Commands (the default is train; each has its own --help):", *commands]

    topics: dict[str, list[str]] = {}
    fields = command.get_flags(listed_only=True)
    for name in sorted(fields, key=lambda name: name != "dataset"):
        topics.setdefault(get_field_spec(fields[name]).topic, []).append(_format_flag(fields[name]))
    topics["General"] = [_format_entry(*entry) for entry in _GLOBAL_FLAGS.items()]
    for topic, entries in topics.items():
        lines += ["", f"{topic}:", *entries]
    return "\n".join(lines)


def _format_flag(field: Field) -> str:
    spec = get_field_spec(field)
    usage = f"--{field.name}{_PLACEHOLDERS.get(get_field_type(field), ' TEXT')}"
    text = spec.help
    if choices := {"model": MODEL_DEFAULTS, "preset": PRESETS}.get(field.name, spec.choices):
        text += f" Choices: {', '.join(choices)}."
    if not (field.default is None or field.default is False or field.default == ""):
        varies_by_model = any(field.name in defaults for defaults in MODEL_DEFAULTS.values())
        text += f" Default: {field.default}{' for capsnet' * varies_by_model}."
    return _format_entry(usage, text)


def _format_entry(term: str, description: str) -> str:
    return textwrap.fill(
        description,
        _get_width(),
        initial_indent=f"  {term} ".ljust(_INDENT),
        subsequent_indent=" " * _INDENT,
    )


def _get_width() -> int:
    return max(60, min(100, shutil.get_terminal_size().columns))
