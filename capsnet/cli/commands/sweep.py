"""The `sweep` command."""

import dataclasses

import capsnet
from capsnet.cli.command import Command, Invocation
from capsnet.cli.commands import compare
from capsnet.config.fields import define_field
from capsnet.errors import JobError, UserError


@dataclasses.dataclass(frozen=True)
class SweepOptions(compare.CompareOptions):
    """The flags of `sweep` that are not settings of its runs."""

    vary: list[str] | None = define_field(
        None,
        "Sweep",
        "Grid search: a setting and its values, as in bits=2,8,float. Repeat the flag for more.",
        repeated=True,
    )
    seeds: int = define_field(
        1, "Sweep", "The number of seeds per combination, counting up from --seed.", min_value=1
    )


def run_command(call: Invocation) -> None:
    """Train the grid, then print the comparison of the runs that finished."""
    from capsnet.experiments.grid import parse_grid

    options = call.options
    if not (options.vary or options.seeds > 1 or call.config.folds):
        raise UserError("A sweep needs --vary, as in --vary iter_routing=1,3, --seeds or --folds.")
    compare.validate_options(options)  # now, not after hours of training
    outcomes = capsnet.sweep(call.config, parse_grid(options.vary or []), options.seeds)
    failures = [f"\n  {run.name}: {error}" for run, error in outcomes if error]
    if finished := [run.resolve() for run, error in outcomes if not error]:
        if failures:  # a plot of part of the grid would block the sweep's repetition
            options = dataclasses.replace(options, plot=None, roc_plot=None)
        compare.print_comparison(dataclasses.replace(call, options=options), finished)
    if failures:
        raise JobError(f"{len(failures)} of {len(outcomes)} runs failed:{''.join(failures)}")


COMMAND = Command(
    "sweep",
    "Train a grid of settings over seeds or cross-validation folds, then compare. It takes "
    "train's flags, and resumes.",
    run_command,
    SweepOptions,
    settings=["dataset", "model", "preset", "folds", "epoch", "steps", "logdir"],
    takes_all_settings=True,
)
