"""The `report` command."""

import dataclasses

import capsnet
from capsnet.cli.command import Command, Invocation, RunOptions
from capsnet.cli.commands.data import DATA_SETTINGS
from capsnet.config.fields import define_field


@dataclasses.dataclass(frozen=True)
class ReportOptions(RunOptions):
    """The flags of `report` that are not settings of the run."""

    output: str | None = define_field(
        None, "Report", "The output directory. Default: report/ in the run."
    )
    split: str = define_field("test", "Report", "The split to evaluate.", choices=("test", "valid"))
    perturb_class: str | None = define_field(
        None, "Report", "The class whose capsule is perturbed, by name or index."
    )
    perturb_image: str | None = define_field(
        None, "Report", "The example whose capsule is perturbed: a file, or an index in the split."
    )


def run_command(call: Invocation) -> None:
    """Write the report, and print `report.json` if --json is given."""
    options = dataclasses.asdict(call.options)
    as_json = options.pop("json")
    summary = capsnet.report(call.config, **options)
    if as_json:
        call.terminal.print_json(summary)


COMMAND = Command(
    "report",
    "Write a run's metrics, tables and figures, and one report.html that holds them all.",
    run_command,
    ReportOptions,
    settings=["run", "logdir", *DATA_SETTINGS],
    finds_run=True,
)
