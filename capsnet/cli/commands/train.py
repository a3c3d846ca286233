"""The `train` command."""

import dataclasses

import capsnet
from capsnet.cli.command import Command, Invocation, Options
from capsnet.config.fields import define_field


@dataclasses.dataclass(frozen=True)
class TrainOptions(Options):
    """The flags of `train`, besides the run's settings."""

    is_training: bool = define_field(True, "Training", "--is_training=False is the eval command.")


def run_command(invocation: Invocation) -> None:
    """Train the run, and print `metrics.json` on request."""
    metrics = capsnet.train(invocation.config)
    if invocation.options.json:
        invocation.terminal.print_json(metrics)


COMMAND = Command(
    "train",
    "Train, validate, and test the best checkpoint. The same command again resumes.",
    run_command,
    TrainOptions,
)
