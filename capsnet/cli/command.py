"""The definition of a command, and of one invocation of it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from capsnet.cli.terminal import Terminal
from capsnet.config.fields import Field, define_field
from capsnet.config.schema import FIELDS, Config


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags that control a command, as opposed to the settings of a run."""

    json: bool = define_field(False, "Output", "Print only JSON on standard output.")

    @property
    def machine_readable(self) -> bool:
        """Whether standard output is for a program, so that messages go to standard error."""
        return self.json


@dataclasses.dataclass(frozen=True)
class RunOptions(Options):
    """The flags of a command that loads a run."""

    checkpoint: str = define_field(
        "best", "Output", "Checkpoint to load.", choices=("best", "latest")
    )


@dataclasses.dataclass(frozen=True)
class Invocation:
    """The parsed command line.

    Attributes:
        config: The run's settings.
        options: An instance of the command's `options` class.
        arguments: The positional arguments.
        terminal: Where output goes.
    """

    config: Config
    options: Any
    arguments: list[str]
    terminal: Terminal


@dataclasses.dataclass(frozen=True)
class Command:
    """A subcommand.

    Attributes:
        name: The first argument that selects it.
        summary: Its line in `--help`.
        run: Its implementation.
        options: The dataclass of its own flags.
        settings: The settings that its `--help` lists; None for all.
        takes_all_settings: Whether it accepts the unlisted settings too.
        finds_run: Whether it accepts them in order to find a run by its default name.
        arguments: The usage text of its positional arguments; empty if it takes none.
    """

    name: str
    summary: str
    run: Callable[[Invocation], None]
    options: type[Options] = Options
    settings: Sequence[str] | None = None
    takes_all_settings: bool = False
    finds_run: bool = False
    arguments: str = ""

    def get_flags(self, listed_only: bool = False) -> dict[str, Field]:
        """Return the fields of its flags by name; with `listed_only`, those in `--help`."""
        names = list(FIELDS if self.settings is None else self.settings)
        if self.takes_all_settings or self.finds_run:
            names += ["backend"] if listed_only else FIELDS
        own = {field.name: field for field in dataclasses.fields(self.options)}
        return {name: FIELDS[name] for name in names} | own
