"""The output of `compute_metrics` as text, table cells, `metrics.json` entries and scalars."""

from collections.abc import Mapping, Sequence
from typing import Any

from capsnet.evaluation.metrics import METRICS, PER_CLASS_METRICS
from capsnet.utils.tables import format_table

#: With more classes, the terminal lists those with the lowest recall and TensorBoard lists none.
MAX_LISTED_CLASSES = 20

_PER_CLASS_HEADERS = ("Precision", "Recall (sensitivity)", "Specificity", "F1", "AUC")

type TableCells = tuple[list[str], list[list[str]]]


def format_metric_value(name: str, value: float | None, with_unit: bool = True) -> str:
    """Return `value` with the digits of the metric `name`, such as "83.97%"; "-" for None."""
    spec = METRICS[name]
    if value is None:
        return "-"
    if spec.is_percentage:
        return f"{100 * value:z.{spec.digits}f}" + "%" * with_unit
    return f"{value:z.{spec.digits}f}"


def format_metric_interval(name: str, interval: Sequence[float] | None) -> str:
    """Return the bounds `interval` of the metric `name`, such as "77.41 to 88.90"."""
    return " to ".join(format_metric_value(name, bound, False) for bound in interval or ()) or "-"


def format_metric_title(name: str) -> str:
    """Return the title of the metric `name`, capitalized for a header or an axis."""
    title = METRICS[name].title
    return title[0].upper() + title[1:]


def format_metrics_line(metrics: Mapping[str, Any], *other_names: str) -> str:
    """Return one line, such as "accuracy 83.97% on 156 examples, AUC 0.855".

    Args:
        metrics: From `compute_metrics`.
        *other_names: Metrics to append to the primary one, such as the monitored metric.
    """
    primary = "accuracy" if "accuracy" in metrics else "reconstruction_error"
    first, *others = (
        f"{METRICS[name].title} {format_metric_value(name, metrics.get(name))}"
        for name in dict.fromkeys((primary, *other_names))
    )
    return ", ".join([f"{first} on {metrics['examples']:,} examples", *others])


def format_metrics_summary(metrics: Mapping[str, Any]) -> str:
    """Return the terminal's tables: the metrics with their intervals, then the classes."""
    tables = [format_table(*create_metrics_table(metrics))]
    if per_class := metrics.get("per_class"):
        listed = per_class
        if len(per_class) > MAX_LISTED_CLASSES:
            present = [entry for entry in per_class if entry["support"]]
            listed = sorted(present, key=lambda entry: entry["recall"])[:MAX_LISTED_CLASSES]
        tables.append(format_table(*create_class_table(listed)))
        if listed is not per_class:
            tables[-1] += (
                f"\nThe {len(listed)} classes with the lowest recall. "
                f"`eval --json` has all {len(per_class):,}."
            )
    return "\n\n".join(tables)


def create_metrics_table(metrics: Mapping[str, Any]) -> TableCells:
    """Return headers, and a row with the value and interval of each metric that is defined."""
    return ["Metric", "Value", "95% CI"], [
        [
            format_metric_title(name),
            format_metric_value(name, metrics[name]),
            format_metric_interval(name, metrics.get(f"{name}_ci95")),
        ]
        for name in METRICS
        if metrics.get(name) is not None
    ]


def create_class_table(
    per_class: Sequence[Mapping[str, Any]], with_intervals: bool = False
) -> TableCells:
    """Return headers and a row for each entry of `per_class`, optionally with 95% intervals."""

    def format_cell(entry: Mapping[str, Any], name: str) -> str:
        text = "-" if entry[name] is None else f"{entry[name]:.3f}"
        interval = entry[f"{name}_ci95"]
        return text + " ({:.3f}, {:.3f})".format(*interval) if with_intervals and interval else text

    return ["Class", "Support", *_PER_CLASS_HEADERS], [
        [entry["class"], f"{entry['support']:,}"]
        + [format_cell(entry, name) for name in PER_CLASS_METRICS]
        for entry in per_class
    ]


def flatten_metrics(metrics: Mapping[str, Any], split_name: str) -> dict[str, Any]:
    """Return the entries for `metrics.json`, such as `test_auc` and `test_auc_ci95`."""
    return {
        f"{split_name}_{key}": value
        for key, value in metrics.items()
        if key == "examples" or key.removesuffix("_ci95") in METRICS
    }


def get_summary_scalars(metrics: Mapping[str, Any], split_name: str) -> dict[str, float]:
    """Return TensorBoard scalars by tag, such as `val/auc` and `val_recall/0_malignant`."""
    scalars = {f"{split_name}/{name}": metrics.get(name) for name in METRICS}
    if len(per_class := metrics.get("per_class", ())) <= MAX_LISTED_CLASSES:
        for index, entry in enumerate(per_class):
            # The index keeps tags distinct whatever the sanitized names are.
            name = "".join(c if c.isalnum() else "_" for c in entry["class"])
            suffix = name if name == str(index) else f"{index}_{name}"
            scalars |= {f"{split_name}_{key}/{suffix}": entry[key] for key in PER_CLASS_METRICS}
    return {tag: value for tag, value in scalars.items() if value is not None}
