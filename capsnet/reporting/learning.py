"""The section with the learning curves."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from capsnet.evaluation.metrics import METRICS
from capsnet.reporting.context import ReportContext
from capsnet.reporting.sections import Section, SectionNotApplicableError
from capsnet.runs.results import Curve, get_column_name
from capsnet.visualization.plotting import PAGE_WIDTH, create_figure

_MAX_MARKED_POINTS = 30


class LearningCurves(NamedTuple):
    """What training logged.

    Attributes:
        curves: By file stem, such as `val_acc`.
        step: The step of the weights that the report uses.
        steps_per_epoch: None if the training data was not read.
    """

    curves: Mapping[str, Curve]
    step: int
    steps_per_epoch: float | None


def create_curves_section(context: ReportContext, logged: LearningCurves) -> Section:
    """Plot the loss, the accuracy and any other validation metrics against epochs."""
    if not logged.curves.get("loss"):
        raise SectionNotApplicableError("The run's CSV files were not found.")
    panels = _group_curves(logged.curves, bool(context.info.class_names))
    figure = create_figure(PAGE_WIDTH, 3.2)
    steps_per_unit = logged.steps_per_epoch or 1
    for axes, (ylabel, legends) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        validation_colors = iter(f"C{index}" for index in range(len(legends)))
        for name, legend in legends.items():
            steps, values = np.transpose(logged.curves[name])
            color = next(validation_colors) if name.startswith("val_") else "0.6"
            style = ".-" if len(steps) < _MAX_MARKED_POINTS else "-"
            axes.plot(steps / steps_per_unit, values, style, c=color, lw=1.2, label=legend)
        axes.axvline(logged.step / steps_per_unit, c="black", ls=":", lw=0.8)
        axes.set(xlabel="Epoch" if logged.steps_per_epoch else "Step", ylabel=ylabel)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if ylabel == "Loss":
            axes.set_ylim(bottom=0)
        if ylabel == "Accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2, handlelength=1.2)
        axes.grid()
    return Section(
        "Training values are those of single batches. The dotted line marks the weights in this "
        "report.",
        [context.save_figure("curves", figure)],
    )


def _group_curves(curves: Mapping[str, Curve], has_classes: bool) -> dict[str, dict[str, str]]:
    """Return, for each panel's y label, the legend text of each of its curves."""
    panels = {
        "Loss": {"loss": "training", "val_loss": "validation"},
        "Accuracy": {"train_acc": "training", "val_acc": "validation"},
        "Validation metric": {},
    }
    for name, spec in METRICS.items():
        if name not in ("accuracy", "loss") and spec.is_maximized == has_classes:
            panels["Validation metric"][get_column_name("val", name)] = spec.title
    logged = {
        ylabel: {name: legend for name, legend in legends.items() if curves.get(name)}
        for ylabel, legends in panels.items()
    }
    return {ylabel: legends for ylabel, legends in logged.items() if legends}
