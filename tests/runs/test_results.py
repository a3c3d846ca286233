"""The files of a results directory, and whose they are."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from capsnet import Config, UserError
from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.runs.directory import RunDirectory
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.results import ResultsDirectory


def open_results(**settings):
    info = DatasetInfo((1, 1, 1), ("a,b", "c"))
    return ResultsDirectory(
        RunDirectory(Path("run")), RunMetadata(Config(**settings), info, "", "")
    )


def test_predictions_round_trip_exactly():
    results, labels = open_results(), np.array([[0, 1], [NO_LABEL, NO_LABEL]])
    scores = np.random.default_rng(0).random((2, 2), "float32")
    results.write_predictions(["x, y.png", "=1+1"], labels, labels[::-1], scores)
    header, first, second = (results.path / "predictions.csv").read_text().splitlines()
    assert header == 'id,label,prediction,"score_a,b",score_c'
    assert first.startswith('"x, y.png",0 1,,0.') and second.startswith("'=1+1,,0 1,0.")
    stored = results.read_predictions()
    assert_array_equal(stored.scores, scores)
    assert_array_equal(stored.labels, labels)


def test_truncated_predictions_are_a_user_error():
    results = open_results()
    results.write_predictions("ab", np.array([[0], [1]]), np.array([[0], [1]]), np.eye(2))
    path = results.path / "predictions.csv"
    path.write_text(path.read_text()[:-7])
    with pytest.raises(UserError, match=r"predictions\.csv"):
        results.read_predictions()


def test_any_validation_metric_has_a_curve():
    results = open_results()
    results.write_curve("val_auc", [(0, 0.5)])
    results.append_curve_row("val_auc", 10, 0.75)
    (results.path / "val_labels.csv").write_text("file,label\n")
    assert results.read_curves() == {"val_auc": [(0, 0.5), (10, 0.75)]}
    with pytest.raises(UserError, match="unknown name"):
        results.write_curve("val_/../../x", [])


def test_only_capsnets_own_final_results_are_removed():
    results = open_results(results="out")
    results.write_test("accuracy", 0.5)
    results.write_metrics({})
    for name in ("test_other_acc.csv", "predictions.csv"):
        (results.path / name).write_text("file,label\n")
    results.remove_final_metrics()
    names = {path.name for path in results.path.iterdir()}
    assert names == {".run", "test_other_acc.csv", "predictions.csv"}


def test_a_users_file_with_a_results_name_is_never_replaced():
    results = open_results()
    results.write_splits([("0", "train")])
    assert (results.path / "splits.csv").read_text() == "id,split\n0,train\n"
    (results.path / "splits.csv").write_text("patient,fold\n")
    for write in (results.claim_directory, lambda: results.write_splits([])):
        with pytest.raises(UserError, match="not written by capsnet"):
            write()
    assert (results.path / "splits.csv").read_text() == "patient,fold\n"
