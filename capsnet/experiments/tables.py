"""The rows of a comparison as tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from capsnet.evaluation.metrics import METRICS, PER_CLASS_METRICS
from capsnet.evaluation.summary import create_class_table, format_metric_title, format_metric_value
from capsnet.experiments.comparison import SPLITS, Row
from capsnet.utils.tables import format_table

_SIGNIFICANCE_LEVEL = 0.05
_SPLIT_PREFIXES = {"val": "Validation", "familiar": "In-distribution", "test": "Test"}


class CaptionedTable(NamedTuple):
    """A table of strings, and the sentence that says what its numbers are."""

    caption: str
    headers: list[str]
    rows: list[list[str]]


def format_comparison(rows: Sequence[Row], table_format: str, per_class: bool = False) -> str:
    """Render the output of `compare`.

    Args:
        rows: From `compare`.
        table_format: One of `TABLE_FORMATS`. "csv" is a single table with a number in each cell.
        per_class: Whether to add the per-class metrics. For "csv", they replace that table.
    """
    if table_format == "csv":
        return format_table(*(_list_class_records if per_class else _list_records)(rows), "csv")
    tables = [create_run_table(rows), create_pooled_table(rows), create_paired_test_table(rows)]
    tables[2:2] = [create_pooled_class_table(rows)] if per_class else []
    prefix, separator = {"latex": ("% ", "\n"), "markdown": ("", "\n\n")}.get(
        table_format, ("", "\n")
    )
    return "\n\n".join(
        prefix + table.caption + separator + format_table(table.headers, table.rows, table_format)
        for table in tables
        if table.rows
    )


def format_row_label(row: Row) -> str:
    """Return the settings of `row` as one string, such as "model=cnn, bits=4"."""
    settings = {name: value for name, value in row["settings"].items() if value is not None}
    return ", ".join(f"{name}={value}" for name, value in settings.items()) or "default"


def create_run_table(rows: Sequence[Row]) -> CaptionedTable:
    """Return each row's mean and standard deviation over its runs."""
    metric = rows[0]["metric"]
    columns = {
        _format_header(metric, _SPLIT_PREFIXES[split]): [
            _format_mean(metric, row.get(split)) for row in rows
        ]
        for split in _list_splits(rows)
    }
    for name in _list_score_metrics(rows):
        if name != metric:
            cells = [_format_mean(name, row["metrics"].get(name)) for row in rows]
            columns[_format_header(name)] = cells
    columns["Seeds"] = [str(row["seeds"]) for row in rows]
    if any(row["folds"] for row in rows):
        columns["Folds"] = [_format_fold_count(row) for row in rows]
    for header, key in (("Parameters", "parameters"), ("Seconds", "train_seconds")):
        columns[header] = [f"{row[key]:,.0f}" for row in rows]
    return CaptionedTable(
        "Mean ± standard deviation over runs. A metric that names no split is on test data.",
        [*rows[0]["settings"], *columns],
        [
            [*_format_settings(row), *cells]
            for row, *cells in zip(rows, *columns.values(), strict=True)
        ],
    )


def create_pooled_table(rows: Sequence[Row]) -> CaptionedTable:
    """Return each row's metrics on its pooled test predictions, with their intervals."""
    names = _list_score_metrics(rows)

    def format_cell(metrics: dict[str, Any], name: str) -> str:
        return _format_with_interval(name, metrics.get(name), metrics.get(f"{name}_ci95"))

    return CaptionedTable(
        "Pooled test predictions, with 95% confidence intervals. Each example counts once.",
        [*rows[0]["settings"], *map(_format_header, names), "Examples"],
        [
            [
                *_format_settings(row),
                *(format_cell(pooled, n) for n in names),
                f"{pooled['examples']:,}",
            ]
            for row in rows
            if (pooled := row["pooled"])
        ],
    )


def create_pooled_class_table(rows: Sequence[Row]) -> CaptionedTable:
    """Return the per-class metrics of each row's pooled test predictions."""
    return CaptionedTable(
        "Each class against all others, with 95% confidence intervals.",
        [*rows[0]["settings"], *create_class_table([])[0]],
        [
            [*_format_settings(row), *cells]
            for row in rows
            if row["pooled"]
            for cells in create_class_table(row["pooled"]["per_class"], with_intervals=True)[1]
        ],
    )


def create_paired_test_table(rows: Sequence[Row]) -> CaptionedTable:
    """Return a row for each paired test."""
    metric = rows[0]["metric"]
    cells = [
        [
            format_row_label(row),
            format_row_label(rows[test["against"]]),
            _format_with_interval(metric, test["difference"], test["ci95"]),
            *(
                "< 0.001" if test[key] < 0.001 else f"{test[key]:.3f}"
                for key in ("p_value", "p_holm")
            ),
            "yes" if test["p_holm"] < _SIGNIFICANCE_LEVEL else "no",
            test["test"],
        ]
        for row in rows
        for test in row["paired_tests"]
    ]
    return CaptionedTable(
        f"Two-sided paired tests of {METRICS[metric].title}. Holm's p is corrected for the "
        f"number of tests ({len(cells)}), and is significant below {_SIGNIFICANCE_LEVEL}.",
        ["A", "B", "A - B (95% CI)", "p", "Holm's p", "Significant", "Test"],
        cells,
    )


def _list_records(rows: Sequence[Row]) -> tuple[list[str], list[list[Any]]]:
    metric, records = rows[0]["metric"], []
    for row in rows:
        record = dict(row["settings"])
        for split in _list_splits(rows):
            record |= {
                f"{split}_{metric}_{key}": row.get(split, {}).get(key) for key in ("mean", "sd")
            }
        record |= {key: row[key] for key in ("seeds", "parameters", "train_seconds")}
        record["fold_count"] = row["folds"]
        for name in _list_score_metrics(rows):
            summary = row["metrics"].get(name, {})
            record |= {f"test_{name}_{key}": summary.get(key) for key in ("mean", "sd")}
            record |= _flatten_interval(row["pooled"] or {}, name, "pooled_")
        records.append(record)
    return list(records[0]), [list(record.values()) for record in records]


def _list_class_records(rows: Sequence[Row]) -> tuple[list[str], list[list[Any]]]:
    records = []
    for row in rows:
        for entry in row["pooled"]["per_class"] if row["pooled"] else ():
            record = row["settings"] | {key: entry[key] for key in ("class", "support")}
            for name in PER_CLASS_METRICS:
                record |= _flatten_interval(entry, name)
            records.append(record)
    return list(records[0] if records else ()), [list(record.values()) for record in records]


def _flatten_interval(metrics: dict[str, Any], name: str, prefix: str = "") -> dict[str, Any]:
    lower, upper = metrics.get(f"{name}_ci95") or (None, None)
    key = prefix + name
    return {key: metrics.get(name), f"{key}_lower": lower, f"{key}_upper": upper}


def _list_splits(rows: Sequence[Row]) -> list[str]:
    return [split for split in SPLITS if any(split in row for row in rows)]


def _list_score_metrics(rows: Sequence[Row]) -> list[str]:
    """A loss or a reconstruction error depends on the model's objective, so it is left to JSON."""
    present = {name for row in rows for name in row["metrics"]}
    return [name for name, spec in METRICS.items() if spec.estimate and name in present]


def _format_settings(row: Row) -> list[str]:
    return ["-" if value is None else str(value) for value in row["settings"].values()]


def _format_header(name: str, prefix: str = "") -> str:
    title = f"{prefix} {METRICS[name].title}" if prefix else format_metric_title(name)
    return title + ", %" * METRICS[name].is_percentage


def _format_mean(name: str, summary: dict[str, Any] | None) -> str:
    values = [summary[key] for key in ("mean", "sd") if summary and summary[key] is not None]
    return " ± ".join(format_metric_value(name, value, with_unit=False) for value in values) or "-"


def _format_with_interval(name: str, value: float | None, interval: list[float] | None) -> str:
    texts = [format_metric_value(name, x, with_unit=False) for x in (value, *(interval or ()))]
    return "{} ({}, {})".format(*texts) if interval else texts[0]


def _format_fold_count(row: Row) -> str:
    """An incomplete cross-validation must not pass for a complete one."""
    if not row["folds"]:
        return "-"
    run_count, expected_count = len(row["runs"]), row["seeds"] * row["expected_folds"]
    return (
        str(row["folds"])
        if run_count == expected_count
        else f"{run_count} of {expected_count} runs"
    )
