"""Plots of a comparison: one metric for each row, and the rows' ROC curves."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from capsnet.errors import UserError
from capsnet.evaluation.metrics import METRICS
from capsnet.evaluation.roc import FALSE_POSITIVE_RATES
from capsnet.experiments.comparison import Comparison, Row
from capsnet.experiments.tables import format_row_label
from capsnet.visualization import plotting

_MAX_HEIGHT_INCHES = 60
_MAX_ROC_CURVES = 10


@plotting.with_plot_style
def save_comparison_plot(rows: Sequence[Row], path: Path) -> None:
    """Plot each row's test metric: every run, their mean and deviation, and the pooled interval."""
    metric = rows[0]["metric"]
    figure = plotting.create_figure(6.5, min(_MAX_HEIGHT_INCHES, 1.2 + 0.6 * len(rows)))
    axes = figure.subplots()
    handles: dict[str, Any] = {}
    for index, row in enumerate(rows):
        if test := row.get("test"):
            positions = [index - 0.22] * len(test["values"])
            (handles["each run"],) = axes.plot(test["values"], positions, ".", color="gray")
            handles["mean ± standard deviation"] = axes.errorbar(
                test["mean"], index, xerr=test["sd"], fmt="D", ms=5, color="C0", capsize=3
            )
        if (pooled := row["pooled"]) and pooled.get(metric) is not None:
            errors = np.abs(np.subtract(pooled[f"{metric}_ci95"], pooled[metric]))[:, None]
            handles["pooled, with 95% CI"] = axes.errorbar(
                pooled[metric], index + 0.22, xerr=errors, fmt="o", ms=4, color="C1", capsize=3
            )
    labels = [
        textwrap.fill(plotting.format_plot_label(format_row_label(row), f"row {number}", 7), 42)
        for number, row in enumerate(rows, 1)
    ]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"Test {METRICS[metric].title}")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if METRICS[metric].is_percentage:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3)
    plotting.save_figure(figure, path)


@plotting.with_plot_style
def save_roc_plot(comparison: Comparison, path: Path) -> None:
    """Plot each row's macro-averaged ROC curve. `comparison` must have been built `with_roc`.

    Raises:
        UserError: If no row has a curve, or too many do.
    """
    curves = [
        (number, row, pooled.recalls)
        for number, (row, pooled) in enumerate(zip(*comparison, strict=True), 1)
        if pooled and pooled.recalls is not None
    ]
    if not 1 <= len(curves) <= _MAX_ROC_CURVES:
        raise UserError(
            f"--roc_plot takes 1 to {_MAX_ROC_CURVES} rows that have class predictions, and "
            f"there are {len(curves)}. Name the runs to compare."
        )
    figure, axes = plotting.create_unit_plot(*plotting.ROC_AXIS_LABELS, len(curves))
    axes.plot([0, 1], [0, 1], ":", c="gray", lw=0.8)
    for number, row, recalls in curves:
        name = plotting.format_plot_label(
            format_row_label(row), f"row {number}", 2, 8, f"{number}: "
        )
        metrics = row["pooled"]
        label = "{}: AUC {:.3f} ({:.3f}, {:.3f})".format(name, metrics["auc"], *metrics["auc_ci95"])
        axes.plot(np.r_[0, FALSE_POSITIVE_RATES], np.r_[0, recalls], lw=1.2, label=label)
    axes.set_title("Macro average over classes")
    plotting.add_legend(figure, axes)
    plotting.save_figure(figure, path)
