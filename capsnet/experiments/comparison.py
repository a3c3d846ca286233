"""Comparing finished runs: one row for each group that differs only in its seeds and folds."""

import itertools
import os
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from capsnet.errors import UserError, create_unknown_name_error
from capsnet.evaluation.metrics import METRICS, get_primary_metric, list_metric_names
from capsnet.evaluation.significance import adjust_p_values, compare_estimates
from capsnet.experiments.groups import RunGroup, find_run_groups, label_groups
from capsnet.experiments.pooling import PooledGroup, pool_group

SPLITS = ("val", "familiar", "test")
#: Up to this many rows are tested in all pairs. More are each tested against a reference row.
MAX_ALL_PAIRS_ROWS = 6

type PathLike = str | os.PathLike[str]
type Row = dict[str, Any]


class Comparison(NamedTuple):
    """The rows that `compare` returns, and the pooled predictions behind each of them."""

    rows: list[Row]
    pooled_groups: list[PooledGroup | None]


def compare(
    paths: PathLike | Iterable[PathLike] = (),
    logdir: PathLike = "logdir",
    metric: str | None = None,
) -> list[Row]:
    """Tabulate finished runs, and test whether they differ beyond chance.

    Args:
        paths: Each is a run, its name under `logdir`, or a directory of runs. Default: `logdir`.
        logdir: Where runs are looked up by name.
        metric: The metric of `val`, `test` and the paired tests. Default: accuracy, or
            reconstruction error without labels.

    Returns:
        What `compare --json` prints. docs/experiments.md lists the keys of a row.

    Raises:
        UserError: If there is no finished run, or the runs do not have `metric`.
    """
    return build_comparison(paths, logdir, metric).rows


def build_comparison(
    paths: PathLike | Iterable[PathLike],
    logdir: PathLike,
    metric: str | None = None,
    with_roc: bool = False,
) -> Comparison:
    """Like `compare`. With `with_roc`, the pooled groups also have their ROC curves."""
    validate_metric_name(metric)
    groups = find_run_groups([paths] if isinstance(paths, str | os.PathLike) else paths, logdir)
    info = groups[0][0].metadata.dataset_info
    metric = metric or get_primary_metric(info)
    if metric not in (names := list_metric_names(info)):
        raise UserError(f"These runs have no {metric}. --metric may be {', '.join(names)}.")
    labeled_groups = sorted(
        zip(label_groups(groups), groups, strict=True),
        # A continued run follows the fresh one. Otherwise an unset value comes last.
        key=lambda pair: [((v is None) != (n == "history"), v) for n, v in pair[0].items()],
    )
    comparison = Comparison([], [])
    for label, group in labeled_groups:
        pooled = pool_group(group, metric, with_roc)
        comparison.rows.append({"settings": label, **_summarize_group(group, pooled, metric)})
        comparison.pooled_groups.append(pooled)
    _add_paired_tests(comparison, metric)
    return comparison


def validate_metric_name(metric: str | None) -> None:
    """Raise a `UserError` unless `metric` is None or a key of `METRICS`."""
    if metric is not None and metric not in METRICS:
        raise create_unknown_name_error("--metric", metric, METRICS)


def _summarize_group(group: RunGroup, pooled: PooledGroup | None, metric: str) -> Row:
    def list_values(split_name: str, name: str) -> list[float | None]:
        stored = [run.metrics.get(f"{split_name}_{name}") for run in group]
        if split_name != "test" or not pooled:
            return stored
        # An older `metrics.json` has only the accuracy.
        pairs = zip(stored, pooled.run_metrics, strict=True)
        return [metrics[name] if value is None else value for value, metrics in pairs]

    by_split = {name: _summarize_values(list_values(name, metric)) for name in SPLITS}
    by_metric = {name: _summarize_values(list_values("test", name)) for name in METRICS}
    return {
        "metric": metric,
        **{name: summary for name, summary in by_split.items() if summary},
        "metrics": {name: summary for name, summary in by_metric.items() if summary},
        "pooled": pooled.metrics if pooled else None,
        "paired_tests": [],
        "seeds": len({run.config.seed for run in group}),
        "folds": len({run.config.fold for run in group}) if group[0].config.folds else None,
        "expected_folds": group[0].config.folds,
        "parameters": group[0].metrics["parameters"],
        "train_seconds": round(statistics.mean(run.metrics["train_seconds"] for run in group), 2),
        "runs": [str(run.directory.path) for run in group],
    }


def _summarize_values(values: Sequence[float | None]) -> dict[str, Any] | None:
    if not (known := [value for value in values if value is not None]):
        return None
    deviation = statistics.stdev(known) if len(known) > 1 else None
    return {"mean": statistics.mean(known), "sd": deviation, "values": known}


def _add_paired_tests(comparison: Comparison, metric: str) -> None:
    """Test the rows that share their test examples, and correct for the number of tests."""
    rows = comparison.rows
    estimates, indices_by_test_set = {}, dict[str, list[int]]()
    for index, pooled in enumerate(comparison.pooled_groups):
        if pooled and pooled.estimate:
            estimates[index] = pooled.estimate
            indices_by_test_set.setdefault(pooled.test_set, []).append(index)

    tests = []
    for indices in indices_by_test_set.values():
        pairs = list(itertools.combinations(indices[:MAX_ALL_PAIRS_ROWS], 2))
        if len(indices) > MAX_ALL_PAIRS_ROWS:  # the reference must not be chosen on test data
            best = max(indices, key=lambda index: rows[index].get("val", {}).get("mean", -1))
            pairs = [(index, best) for index in indices if index != best]
        for index, other in pairs:
            result = compare_estimates(estimates[index], estimates[other], metric)
            tests.append({"against": other, "metric": metric, **result._asdict()})
            rows[index]["paired_tests"].append(tests[-1])
    if tests:
        adjusted = adjust_p_values([test["p_value"] for test in tests])
        for test, p_value in zip(tests, adjusted, strict=True):
            test["p_holm"] = p_value
