"""Sections on the metrics, each class's recall, and the confusion matrix."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from capsnet.evaluation.metrics import MAX_CONFUSION_CLASSES
from capsnet.evaluation.summary import MAX_LISTED_CLASSES, create_class_table, create_metrics_table
from capsnet.reporting.context import ReportContext
from capsnet.reporting.sections import Section, SectionNotApplicableError, Table
from capsnet.visualization.plotting import (
    FONT_SIZE,
    PAGE_WIDTH,
    SMALL_FONT_SIZE,
    create_figure,
    measure_text_width,
)

_MAX_NAMED_CLASSES = 30  # in one figure
_MAX_ANNOTATED_CLASSES = 15  # whose cells can hold their counts


def create_metrics_section(context: ReportContext) -> Section:
    """Tabulate the metrics of the whole split, with their intervals."""
    text = (
        f"On all {len(context.split):,} examples. The 95% confidence intervals cover the sampling "
        "of these examples, not the randomness of training."
    )
    if context.info.is_multilabel or context.info.labels_per_image > 1:
        text += " Accuracy counts an example only if all of its labels are correct."
    # The matrix is stored under its own section's key.
    summary = {key: value for key, value in context.metrics.items() if key != "confusion_matrix"}
    return Section(
        text, [], Table(*create_metrics_table(summary), None, "metrics"), summary=summary
    )


def create_recall_section(context: ReportContext) -> Section:
    """Plot the recall of each class, and tabulate all per-class metrics."""
    context.require_classes()
    per_class = context.metrics["per_class"]
    present = [index for index, entry in enumerate(per_class) if entry["support"]]
    if not present:
        raise SectionNotApplicableError("No example in this split has a label.")
    shown = sorted(present, key=lambda index: per_class[index]["recall"])[:_MAX_NAMED_CLASSES]
    recalls = np.array([per_class[index]["recall"] for index in shown])
    bounds = np.array([per_class[index]["recall_ci95"] for index in shown])

    figure = create_figure(PAGE_WIDTH - 1, 0.8 + 0.22 * len(shown))
    axes = figure.subplots()
    errors = np.abs(bounds.T - recalls)
    axes.barh(range(len(shown)), recalls, xerr=errors, error_kw={"lw": 0.8, "capsize": 2})
    axes.set_yticks(range(len(shown)), [context.format_class(index, 2.2) for index in shown])
    value_axis = axes.secondary_yaxis("right")
    value_axis.set_ticks(range(len(shown)), [f"{recall:.1%}" for recall in recalls])
    value_axis.tick_params(length=0)
    value_axis.spines[:].set_visible(False)
    subset = f"\nThe {len(shown)} lowest of {len(present):,} classes" * (len(shown) < len(present))
    axes.set(xlabel=f"Recall (sensitivity), with 95% CI{subset}", xlim=(0, 1.01))
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(PercentFormatter(1))

    title = "As a table" if len(per_class) > MAX_LISTED_CLASSES else None
    recall_by_name = {per_class[index]["class"]: per_class[index]["recall"] for index in present}
    return Section(
        "Each class against all others, with 95% confidence intervals.",
        [context.save_figure("class_accuracy", figure)],
        Table(*create_class_table(per_class, with_intervals=True), title, "per_class"),
        summary={"class_accuracy": recall_by_name},
    )


def create_confusion_section(context: ReportContext) -> Section:
    """Plot the confusion matrix, colored by the fraction of each row."""
    results = context.results
    class_count = results.class_count
    if not results.is_single_label:
        raise SectionNotApplicableError(
            "With several labels per example, a false prediction belongs to no single true class."
        )
    if class_count > MAX_CONFUSION_CLASSES:
        raise SectionNotApplicableError(f"It is limited to {MAX_CONFUSION_CLASSES:,} classes.")
    counts = results.compute_confusion_matrix()
    fractions = counts / counts.sum(1, keepdims=True).clip(1)

    is_named = class_count <= _MAX_NAMED_CLASSES
    font_size = FONT_SIZE if class_count <= _MAX_ANNOTATED_CLASSES else SMALL_FONT_SIZE
    names = [context.format_class(c, 1.4, font_size) for c in range(class_count * is_named)]
    label_width = max((measure_text_width(name, font_size) for name in names), default=0.3)
    side = min(PAGE_WIDTH - 1.4 - label_width, 1.6 + 0.3 * class_count)
    is_rotated = is_named and label_width > 0.9 * side / class_count
    figure = create_figure(side + label_width + 1.4, side + 0.6 + 0.75 * label_width * is_rotated)
    figure.set_layout_engine("compressed")
    axes = figure.subplots()
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(image, format=PercentFormatter(1), label="Fraction of the true class")
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.spines[:].set_visible(True)
    if is_named:
        angle = 45 if class_count <= _MAX_ANNOTATED_CLASSES else 90
        rotation: dict[str, Any] = {"rotation": angle, "rotation_mode": "xtick"}
        axes.set_xticks(range(class_count), names, size=font_size, **rotation if is_rotated else {})
        axes.set_yticks(range(class_count), names, size=font_size)
    if class_count <= _MAX_ANNOTATED_CLASSES:
        size = FONT_SIZE * min(1, 0.85 * side / class_count / measure_text_width(str(counts.max())))
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if fractions[row, column] > 0.5 else "black" if count else "0.45"
            axes.text(column, row, str(count), ha="center", va="center", c=color, size=size)
    return Section(
        "Rows are true classes, and columns are predicted classes.",
        [context.save_figure("confusion", figure)],
        summary={"confusion": counts.tolist()},
    )
