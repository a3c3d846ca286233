"""A run's results directory: curves, predictions, splits and `metrics.json`."""

import csv
import dataclasses
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsnet.data.info import NO_LABEL
from capsnet.errors import UserError
from capsnet.runs.directory import RunDirectory
from capsnet.runs.metadata import RunMetadata
from capsnet.utils import atomic
from capsnet.utils.parse_errors import wrap_parse_errors
from capsnet.utils.tables import format_csv_row

_OWNER_FILE = ".run"  # in an external results directory: the run that it belongs to
_POINTER_FILE = ".results"  # in the run: the path of its external results directory
_CURVE_NAME = re.compile(r"loss|train_acc|val_[a-z0-9_]+")
#: How each CSV file starts. One that starts otherwise is not capsnet's, whatever its name.
_FINAL_HEADERS = {
    "predictions.csv": ("id,label,prediction,score_", "id,reconstruction_error\n"),
    "test_acc.csv": ("test_acc\n",),
    "test_reconstruction_error.csv": ("test_reconstruction_error\n",),
}
_HEADERS = _FINAL_HEADERS | {"splits.csv": ("id,split\n",)}
_RESERVED_NAMES = (
    *_HEADERS,
    *("loss.csv", "train_acc.csv", "val_acc.csv", "val_loss.csv", "val_reconstruction_error.csv"),
    *("metrics.json", "reconstructions", "separated.png"),
)

type Curve = list[tuple[int, float]]


class StoredPredictions(NamedTuple):
    """The contents of a classifier's `predictions.csv`.

    Attributes:
        ids: One string per example.
        labels: int32 [examples, labels per example], padded with `NO_LABEL`.
        scores: float32 [examples, classes].
    """

    ids: list[str]
    labels: np.ndarray
    scores: np.ndarray


def get_column_name(split_name: str, metric: str) -> str:
    """Return a curve's column header and file stem, such as `val_acc` or `val_auc`."""
    return f"{split_name}_{'acc' if metric == 'accuracy' else metric}"


class ResultsDirectory:
    """The results of one run. It never replaces or deletes a file that capsnet did not write.

    Args:
        run: The run.
        metadata: Its metadata. The directory is `config.results`, or else the one that the run
            last used, or else `results/` in the run.

    Raises:
        UserError: If the directory holds another run's results, or cannot be created.
    """

    def __init__(self, run: RunDirectory, metadata: RunMetadata) -> None:
        self._owner = {"run_id": metadata.run_id, "path": str(run.path.resolve())}
        self._pointer_path = run.path / _POINTER_FILE
        self._class_names = metadata.dataset_info.class_names
        self.path = run.path / "results"
        if metadata.config.results:
            self.path = Path(metadata.config.results).expanduser()
        elif self._pointer_path.exists():
            last_path = Path(self._pointer_path.read_text("utf-8"))
            self.path = last_path if self._is_owner_of(last_path) else self.path
        self.reconstructions = self.path / "reconstructions"

        self._is_external = not self.path.resolve().is_relative_to(run.path.resolve())
        if any(path.is_file() for path in (self.path, *self.path.parents)):
            raise UserError(f"The results cannot go in {self.path}: it or a parent is a file.")
        taken = [name for name in _RESERVED_NAMES if (self.path / name).exists()]
        if self._is_external and taken and not self._is_owner_of(self.path):
            raise UserError(
                f"{self.path} holds the results of another run, or other files with their names "
                f"({taken[0]}). Choose another --results, or move them."
            )

    def claim_directory(self) -> None:
        """Take the directory for this run. Call it before training, so that conflicts show early.

        Raises:
            UserError: If a file that capsnet did not write has the name of a result.
        """
        for name in _HEADERS:
            self._get_writable_path(name)
        self._record_owner()

    def write_curve(self, name: str, rows: Iterable[Sequence[float]]) -> None:
        """Write `<name>.csv` from (step, value) rows. `name` is loss, train_acc or val_<metric>."""
        if not _CURVE_NAME.fullmatch(name):  # the name may come from an untrusted checkpoint
            raise UserError(f"The checkpoint holds a curve of the unknown name {name!r}.")
        self._write_lines(f"{name}.csv", f"step,{name}", (f"{s},{v}" for s, v in rows))

    def append_curve_row(self, name: str, step: int, value: float) -> None:
        """Append to a file that `write_curve` has started."""
        atomic.append_text(self.path / f"{name}.csv", f"{step},{value}\n")

    def write_test(self, metric: str, value: float) -> None:
        """Write `test_acc.csv`, or `test_reconstruction_error.csv`, as `metric` says."""
        name = get_column_name("test", metric)
        self._record_owner()
        self._write_lines(f"{name}.csv", name, [str(value)])

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Write `metrics.json`. It marks the run as finished, so write it last."""
        atomic.write_json(self.path / "metrics.json", metrics)

    def write_splits(self, assignments: Iterable[tuple[str, str]]) -> None:
        """Write `splits.csv` from (example id, split name) pairs."""
        self._write_lines("splits.csv", "id,split", map(format_csv_row, assignments))

    def write_predictions(
        self, ids: Iterable[str], labels: np.ndarray, predictions: np.ndarray, scores: np.ndarray
    ) -> None:
        """Write a classifier's `predictions.csv`. Several labels are joined by spaces.

        Args:
            ids: One string per test example.
            labels: Class indices [examples, columns], padded with `NO_LABEL`.
            predictions: The predicted classes in the same form.
            scores: [examples, classes]. Nine digits keep a float32 exactly.
        """
        header = ["id", "label", "prediction", *(f"score_{name}" for name in self._class_names)]
        score_format = ",%.9g" * scores.shape[1]
        lines = (
            format_csv_row([example_id, _join_labels(expected), _join_labels(predicted)])
            + score_format % tuple(row.tolist())
            for example_id, expected, predicted, row in zip(
                ids, labels.tolist(), predictions.tolist(), scores, strict=True
            )
        )
        self._write_lines("predictions.csv", format_csv_row(header), lines)

    def write_reconstruction_errors(self, ids: Iterable[str], errors: np.ndarray) -> None:
        """Write the `predictions.csv` of a run without labels, from `errors` [examples]."""
        lines = map(format_csv_row, zip(ids, errors.tolist(), strict=True))
        self._write_lines("predictions.csv", "id,reconstruction_error", lines)

    def remove_final_metrics(self) -> None:
        """Delete the test results, which only a finished run has."""
        (self.path / "metrics.json").unlink(missing_ok=True)
        for name in _FINAL_HEADERS:
            if self._is_own_file(name):
                (self.path / name).unlink()

    def read_metrics(self) -> dict[str, Any] | None:
        """Return the contents of `metrics.json`, or None if the run has not finished."""
        path = self.path / "metrics.json"
        with wrap_parse_errors(path, "JSON"):
            return json.loads(path.read_bytes()) if path.exists() else None

    def read_curves(self) -> dict[str, Curve]:
        """Return each curve by name, without a last row that is still being written."""
        curves = {}
        for path in sorted(self.path.glob("*.csv")):
            if _CURVE_NAME.fullmatch(path.stem) and self._is_own_file(path.name):
                with wrap_parse_errors(path, "CSV"):
                    rows = [line.split(",") for line in path.read_text().split("\n")[1:-1] if line]
                    curves[path.stem] = [(int(step), float(value)) for step, value in rows]
        return curves

    def read_predictions(self) -> StoredPredictions | None:
        """Return a classifier's test predictions, or None if it has stored none."""
        if not (self._class_names and self._is_own_file("predictions.csv")):
            return None
        path = self.path / "predictions.csv"
        with wrap_parse_errors(path, "CSV"), path.open(encoding="utf-8", newline="") as file:
            reader = csv.reader(file)
            next(reader)
            ids, label_lists, score_rows = zip(
                *(
                    (example_id, label.split(), np.array(cells, "float32"))
                    for example_id, label, _, *cells in reader
                ),
                strict=True,
            )
            labels = np.full((len(ids), max(1, *map(len, label_lists))), NO_LABEL, np.int32)
            for row, label_list in zip(labels, label_lists, strict=True):
                row[: len(label_list)] = label_list
            scores = np.stack(score_rows)
            class_count = len(self._class_names)
            is_in_range = labels.min() >= NO_LABEL and labels.max() < class_count
            if scores.shape[1] != class_count or not is_in_range:
                raise ValueError(f"its columns or labels do not match {class_count} classes")
            return StoredPredictions(list(ids), labels, scores)

    def _is_owner_of(self, directory: Path) -> bool:
        """A run that has moved keeps its results. A copy of it does not take them over."""
        try:
            owner = json.loads((directory / _OWNER_FILE).read_bytes())
            has_moved = not RunDirectory(Path(owner["path"])).exists()
            return owner == self._owner or (has_moved and owner["run_id"] == self._owner["run_id"])
        except OSError, ValueError, KeyError, TypeError:
            return False

    def _record_owner(self) -> None:
        if self._is_external:
            atomic.write_json(self.path / _OWNER_FILE, self._owner)
            atomic.write_text(self._pointer_path, str(self.path.resolve()))

    def _is_own_file(self, name: str) -> bool:
        path = self.path / name
        if not path.is_file():
            return False
        with path.open(encoding="utf-8", errors="replace") as file:
            start = file.readline(256).replace('"', "")
        return start.startswith(_HEADERS.get(name, f"step,{path.stem}\n"))

    def _get_writable_path(self, name: str) -> Path:
        path = self.path / name
        if path.exists() and path.stat().st_size and not self._is_own_file(name):
            raise UserError(
                f"{path} was not written by capsnet, and a result has that name. "
                "Move it, or choose another --results."
            )
        return path

    def _write_lines(self, name: str, header: str, lines: Iterable[str]) -> None:
        with (
            atomic.replace_file(self._get_writable_path(name)) as partial,
            partial.open("w", encoding="utf-8") as file,
        ):
            file.write(f"{header}\n")
            file.writelines(f"{line}\n" for line in lines)


def open_stored_results(run: RunDirectory, metadata: RunMetadata) -> ResultsDirectory:
    """Return the directory that the run last used, although its stored `--results` may be stale."""
    config = metadata.config.replace(results=None)
    return ResultsDirectory(run, dataclasses.replace(metadata, config=config))


def read_final_metrics(run: RunDirectory, metadata: RunMetadata) -> dict[str, Any] | None:
    """Return the contents of the run's `metrics.json`, or None if it has not finished."""
    return open_stored_results(run, metadata).read_metrics()


def _join_labels(labels: list[int]) -> str:
    return " ".join(str(label) for label in labels if label != NO_LABEL)
