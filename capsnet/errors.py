"""The exceptions that carry a message for the user. Any other exception is a bug."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Invalid settings or input files. The message names the cause and the fix."""


class RunLockedError(UserError):
    """Another process holds the run's lock."""


class DatasetChangedError(UserError):
    """The data is not what a stored run was trained on."""


class UnusedSettingError(UserError):
    """A setting was given that the selected model, routing or loss never reads.

    Args:
        setting: The setting's name, which is also the attribute `setting`.
        component: What ignores it.
    """

    def __init__(self, setting: str, component: str) -> None:
        super().__init__(setting, component)
        self.setting = setting

    def __str__(self) -> str:
        return f"--{self.setting} has no effect on {self.args[1]}. Omit it."


class JobError(Exception):
    """A job failed although its settings and input were valid."""


class ExportVerificationError(JobError):
    """A reloaded export did not reproduce the model's predictions, and was discarded."""

    def __str__(self) -> str:
        return f"The export failed its check and was not kept: {self.args[0]}."


class WorkerLostError(JobError):
    """Another process of a distributed job is unreachable."""


def create_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """Return the error for a `name` that is not in `choices`, with the closest as a hint."""
    choices = list(choices)
    if matches := difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.7):
        return UserError(f"Unknown {kind} '{name}'. Did you mean '{matches[0]}'?")
    return UserError(f"Unknown {kind} '{name}'. Choose from: {', '.join(choices)}.")
