"""The `compare` command, on run directories that hold only metadata and results."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as reference

import capsnet
from capsnet import Config
from capsnet.data.info import DatasetInfo
from capsnet.runs.directory import RunDirectory
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.resolution import resolve_dataset_defaults
from capsnet.runs.results import ResultsDirectory

INFO = DatasetInfo((4, 4, 1), ("rare", "common"))
LABELS = (np.arange(100) % 4 > 0).astype(int)


def create_schedule(steps, step=0, val_sum_freq=10):
    return {"step": step, "steps": steps, "val_sum_freq": val_sum_freq}


def write_run(name, error_count=10, indices=range(100), history=None, **settings):
    """Write a finished run that misclassifies the examples below `error_count`."""
    indices = np.array(indices)
    history = (create_schedule(50),) if history is None else history
    config = resolve_dataset_defaults(Config(dataset="fashion-mnist", **settings))
    run = RunDirectory(Path("logdir", name))
    run.write_metadata(metadata := RunMetadata(config, INFO, "data", name, history=history))
    labels = LABELS[indices]
    predictions = labels ^ (indices < error_count)
    scores = 0.5 * np.eye(2)[predictions] + np.random.default_rng(0).random((100, 2))[indices] / 3
    results = ResultsDirectory(run, metadata)
    results.write_predictions(map(str, indices), labels[:, None], predictions[:, None], scores)
    accuracies = {
        "test_accuracy": np.mean(predictions == labels),
        "val_accuracy": 1 / (1 + error_count),
    }
    results.write_metrics(accuracies | {"steps": 50, "parameters": 1000, "train_seconds": 10})
    return scores


def test_seeds_make_one_row_with_the_settings_that_differ(cli):
    for seed, error_count in enumerate([10, 8, 3]):
        write_run(f"three-{seed}", error_count, seed=seed)
    write_run("one", 20, iter_routing=1)
    one, three = csv.DictReader(io.StringIO(cli("compare", "--format", "csv").output))
    assert next(iter(one)) == "iter_routing" and one["test_accuracy_sd"] == ""
    assert float(three["test_accuracy_mean"]) == pytest.approx(0.93) and three["seeds"] == "3"
    assert float(three["test_accuracy_sd"]) == pytest.approx(0.0013**0.5)
    assert "93.00 ± 3.61" in cli("compare", "logdir").output
    assert len(cli("compare", "one", "logdir/three-0", "--json").json) == 2


def test_unfinished_runs_and_repeats_are_skipped_and_named(cli):
    for name in ("first", "second", "unfinished"):
        write_run(name)
    Path("logdir/unfinished/results/metrics.json").unlink()
    outcome = cli("compare", "--json")
    assert [len(row["runs"]) for row in outcome.json] == [1]
    assert "unfinished has not finished" in outcome.errors and "second repeats" in outcome.errors


def test_a_continued_run_has_its_own_row_and_shows_its_history():
    write_run("continued", history=(create_schedule(25), create_schedule(50, step=25)))
    write_run("fresh")
    histories = [row["settings"] for row in capsnet.compare()]
    assert histories == [{"history": None}, {"history": "25 steps, from step 25: 50 steps"}]


def test_another_validation_interval_is_not_a_repeat():
    for interval in (5, 25):
        write_run(str(interval), val_sum_freq=interval)
    assert [row["settings"] for row in capsnet.compare()] == [{"val_sum_freq": n} for n in (5, 25)]


def test_runs_without_a_history_are_not_repeats_if_their_results_differ():
    for error_count in (5, 6):
        write_run(str(error_count), error_count, history=())
    assert [Path(row["settings"]["run"]).name for row in capsnet.compare()] == ["5", "6"]


def test_folds_are_pooled_so_that_each_example_counts_once():
    folds = np.array_split(np.arange(100), 3)
    scores = [
        write_run(str(fold), 10, indices, (create_schedule(50 + fold),), folds=3, fold=fold)
        for fold, indices in enumerate(folds)
    ]
    (row,) = capsnet.compare(metric="auc")
    assert (row["seeds"], row["folds"], row["pooled"]["examples"]) == (1, 3, 100)
    assert row["metrics"]["accuracy"]["values"] == [24 / 34, 1, 1]
    expected = reference.roc_auc_score(np.eye(2)[LABELS], np.concatenate(scores))
    assert row["pooled"]["auc"] == pytest.approx(expected) and row["pooled"]["accuracy"] == 0.9


def test_folds_that_share_a_test_split_do_not_narrow_its_interval(cli):
    for fold in range(2):
        write_run(str(fold), folds=3, fold=fold)
    (row,) = capsnet.compare()
    assert row["pooled"]["examples"] == 100
    output = cli("compare").output
    assert "90.00 ± 0.00" in output and "90.00 (82.56, 94.48)" in output and "2 of 3 runs" in output


def test_all_pairs_are_tested_with_holms_correction():
    for bits, error_count in ((2, 20), (4, 11), (8, 10)):
        write_run(str(bits), error_count, bits=bits)
    tests = [test for row in capsnet.compare() for test in row["paired_tests"]]
    assert [test["against"] for test in tests] == [1, 2, 2]
    assert [test["p_value"] for test in tests] == pytest.approx([2**-8, 2**-9, 1])
    assert [test["p_holm"] for test in tests] == pytest.approx([2 * 2**-8, 3 * 2**-9, 1])


def test_many_rows_are_tested_against_the_best_on_validation_data():
    for bits in range(1, 9):
        write_run(str(bits), abs(bits - 3), bits=bits)
    opponents = [[test["against"] for test in row["paired_tests"]] for row in capsnet.compare()]
    assert opponents == [[2]] * 2 + [[]] + [[2]] * 5


def test_rows_with_other_test_examples_are_not_paired():
    write_run("a", indices=range(50), bits=2)
    write_run("b", indices=range(50, 100), bits=4)
    assert [row["paired_tests"] for row in capsnet.compare()] == [[], []]


def test_a_format_1_run_without_predictions_keeps_its_accuracy(cli):
    write_run("old", history=())
    Path("logdir/old/results/predictions.csv").unlink()
    path = Path("logdir/old/config.json")
    stored = json.loads(path.read_text()) | {"format_version": 1}
    del stored["unused_settings"], stored["history"]
    path.write_text(json.dumps(stored))
    outcome = cli("compare", "--per_class")
    assert "90.00" in outcome.output and "has no predictions.csv" in outcome.output


@pytest.mark.parametrize(
    ("table_format", "expected"),
    [("csv", "'=1|<b>_$%"), ("markdown", r"=1\|\<b\>\_\$%"), ("latex", r"\_\$\%")],
)
def test_each_format_has_the_per_class_table_and_keeps_names_as_text(cli, table_format, expected):
    write_run("a", label_column="=1|<b>_$%")
    write_run("b")
    output = cli("compare", "--format", table_format, "--per_class").output
    assert expected in output and "rare" in output and "0.88" in output  # its recall


@pytest.mark.slow
def test_plots_are_written_and_not_overwritten(cli):
    write_run("a", bits=2)
    write_run("b", bits=4)
    assert cli("compare", "--plot", "plot.pdf", "--roc_plot", "roc.svg").status == 0
    assert Path("plot.pdf").read_bytes().startswith(b"%PDF")
    assert "bits=4: AUC" in Path("roc.svg").read_text()
    cli("compare", "--roc_plot", "plot.pdf").assert_refused("--overwrite")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("absent", "no run in logdir/absent"),
        ("--metric auroc", "Did you mean 'auc'"),
        ("--metric label_accuracy", "have no label_accuracy"),
    ],
)
def test_an_invalid_comparison_is_refused(cli, args, message):
    write_run("a")
    cli("compare", *args.split()).assert_refused(message)
