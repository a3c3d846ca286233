"""How a run was trained: its settings, and the commands that repeat it."""

import shlex
from typing import Any

from capsnet.config.schema import RESULT_SETTINGS
from capsnet.plugins import get_loaded_plugins
from capsnet.reporting.sections import Table
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.naming import format_flags
from capsnet.runs.resolution import minimize_config

# Validation selects the checkpoint, so its interval changes the result too.
_SCHEDULE_SETTINGS = ("preset", "epoch", "steps", "val_sum_freq")


def create_settings_table(metadata: RunMetadata) -> Table:
    """Return the settings that affect the run's result."""
    rows = [
        [name, value]
        for name in (*RESULT_SETTINGS, *_SCHEDULE_SETTINGS)
        if name not in metadata.unused_settings
        and (value := getattr(metadata.config, name)) not in (None, "")
    ]
    return Table(["Setting", "Value"], rows, "All settings")


def describe_history(metadata: RunMetadata) -> str:
    """Return the sentence that introduces the output of `format_train_commands`."""
    if not metadata.history:
        return "This command repeats the run, unless it was continued, which its format omits:"
    if len(metadata.history) == 1:
        return "This command repeats the run:"
    return (
        "The run was continued with another schedule, so it differs from a fresh run of its final "
        "length. These commands repeat it, in order:"
    )


def format_train_commands(metadata: RunMetadata) -> list[str]:
    """Return a shell command for each segment of the run's training."""
    config = metadata.config
    flags: dict[str, Any] = {
        name: value
        for name, value in minimize_config(config).user_overrides.items()
        if name in (*RESULT_SETTINGS, *_SCHEDULE_SETTINGS)
    }
    if config.init_from:  # an omitted setting would be inherited, and not take its default
        used = (name for name in RESULT_SETTINGS if name not in metadata.unused_settings)
        flags |= {name: getattr(config, name) for name in used}
    program = ["capsnet", "train", *(f"--plugin={plugin}" for plugin in get_loaded_plugins())]
    if len(metadata.history) <= 1:
        return [shlex.join([*program, *format_flags(flags)])]

    commands = []
    stop_steps = [segment["step"] for segment in metadata.history[1:]]
    for segment, stop_step in zip(metadata.history, [*stop_steps, None], strict=True):
        schedule = {
            "epoch": None,
            "steps": segment["steps"],
            "val_sum_freq": segment["val_sum_freq"],
        }
        is_cut_short = stop_step is not None and stop_step < segment["steps"]
        comment = f"  # stopped at step {stop_step}" * is_cut_short
        commands.append(shlex.join([*program, *format_flags(flags | schedule)]) + comment)
    return commands
