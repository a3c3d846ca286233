"""The `compare` command."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from capsnet.cli.command import Command, Invocation, Options
from capsnet.config.fields import define_field
from capsnet.errors import UserError
from capsnet.utils.tables import TABLE_FORMATS, format_table


@dataclasses.dataclass(frozen=True)
class CompareOptions(Options):
    """The flags of `compare`, which `sweep` also takes."""

    format: str = define_field("table", "Output", "The table format.", choices=TABLE_FORMATS)
    metric: str | None = define_field(
        None,
        "Output",
        "The metric of the paired tests and the plot, such as auc. Default: accuracy.",
    )
    per_class: bool = define_field(
        False, "Output", "Also tabulate each class's sensitivity, specificity, F1 and AUC."
    )
    plot: str | None = define_field(
        None, "Output", "Save a plot of --metric, as a .png, .pdf or .svg file."
    )
    roc_plot: str | None = define_field(None, "Output", "Save the rows' ROC curves, like --plot.")
    overwrite: bool = define_field(False, "Output", "Replace an existing plot file.")

    @property
    def machine_readable(self) -> bool:
        return self.json or self.format != "table"


def validate_options(options: CompareOptions) -> None:
    """Raise a `UserError` for an unknown --metric, or a plot that cannot be written."""
    from capsnet.experiments.comparison import validate_metric_name

    validate_metric_name(options.metric)
    if options.plot and options.plot == options.roc_plot:
        raise UserError("--plot and --roc_plot name the same file. Change one of them.")
    for flag, name in (("--plot", options.plot), ("--roc_plot", options.roc_plot)):
        if name:
            from capsnet.visualization.plotting import validate_plot_path

            validate_plot_path(path := Path(name).expanduser())
            if path.exists() and not options.overwrite:
                raise UserError(f"{path} exists. Choose another {flag}, or give --overwrite.")


def print_comparison(call: Invocation, runs: Sequence[str | Path]) -> None:
    """Print the comparison of `runs`, and save the plots that `call.options` requests."""
    from capsnet.experiments.comparison import build_comparison
    from capsnet.experiments.tables import create_paired_test_table, format_comparison

    options, terminal = call.options, call.terminal
    validate_options(options)
    comparison = build_comparison(runs, call.config.logdir, options.metric, bool(options.roc_plot))
    if options.json:
        terminal.print_json(comparison.rows)
    else:
        text = format_comparison(comparison.rows, options.format, options.per_class)
        print(text, file=terminal.output, flush=True)
        if options.format == "csv" and (tests := create_paired_test_table(comparison.rows)).rows:
            terminal.log_info(f"{tests.caption}\n{format_table(tests.headers, tests.rows)}")
    if options.plot or options.roc_plot:
        from capsnet.experiments.plot import save_comparison_plot, save_roc_plot

        if options.plot:
            save_comparison_plot(comparison.rows, Path(options.plot).expanduser())
            terminal.log_info(f"Plot: {options.plot}")
        if options.roc_plot:
            save_roc_plot(comparison, Path(options.roc_plot).expanduser())
            terminal.log_info(f"ROC curves: {options.roc_plot}")


COMMAND = Command(
    "compare",
    "Tabulate finished runs, or directories of them, and test whether they differ beyond chance.",
    lambda call: print_comparison(call, call.arguments),
    CompareOptions,
    settings=["logdir"],
    arguments="[RUN...]",
)
