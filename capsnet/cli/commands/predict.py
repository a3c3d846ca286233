"""The `predict` command."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsnet.backend.startup import initialize_backend
from capsnet.cli.command import Command, Invocation, RunOptions
from capsnet.cli.terminal import Terminal
from capsnet.config.fields import define_field
from capsnet.errors import UserError

if TYPE_CHECKING:
    import numpy as np

    from capsnet.data.info import DatasetInfo
    from capsnet.inference.files import ImageWriter, Prediction
    from capsnet.inference.predictor import Predictor

_RUNNER_UP_COUNT = 2


@dataclasses.dataclass(frozen=True)
class PredictOptions(RunOptions):
    """The flags of `predict`."""

    csv: bool = define_field(False, "Output", "Print CSV, with a column for each class's score.")
    reconstructions: str | None = define_field(
        None, "Output", "Directory in which to save each example's reconstruction."
    )
    gradcam: str | None = define_field(
        None, "Output", "Directory in which to save a Grad-CAM heat map of each top class."
    )

    @property
    def machine_readable(self) -> bool:
        return self.json or self.csv


def run_command(invocation: Invocation) -> None:
    """Print a prediction for each example, then raise an error that names any unreadable files."""
    options, terminal = invocation.options, invocation.terminal
    if not invocation.arguments:
        raise UserError("predict needs image files, array files or directories.")
    if options.json and options.csv:
        raise UserError("Choose one of --json and --csv.")
    initialize_backend()
    from capsnet.inference.files import predict_files
    from capsnet.inference.saved_run import SavedRun

    predictor = SavedRun.find(invocation.config, options.checkpoint).create_predictor()
    info = predictor.dataset_info
    if not (info.class_names or options.reconstructions):
        raise UserError("This run has no classes. It can only save --reconstructions DIRECTORY.")
    errors: list[UserError] = []
    writers = list(_create_writers(predictor, options))
    predictions = predict_files(predictor, invocation.arguments, errors.append, writers)
    if options.json:
        for prediction in predictions:
            terminal.print_json(_to_json(prediction, info))
    elif not info.class_names:
        rows = [(item.id, item.image_paths["reconstruction"]) for item in predictions]
        terminal.print_table(["File", "Reconstruction"], rows)
    elif options.csv:
        _print_csv(terminal, predictions, info)
    else:
        _print_table(terminal, predictions, info)
    if errors:
        raise UserError("\n".join(map(str, errors)))


def _create_writers(predictor: Predictor, options: PredictOptions) -> Iterator[ImageWriter]:
    from capsnet.inference.files import ImageWriter
    from capsnet.visualization import previews

    info = predictor.dataset_info
    if options.reconstructions:
        yield ImageWriter(
            "reconstruction",
            Path(options.reconstructions).expanduser(),
            lambda images, _: previews.render_normalized(predictor.reconstruct(images), info),
        )
    if options.gradcam:
        from capsnet.evaluation.gradcam import compute_gradcam, find_gradcam_target

        find_gradcam_target(predictor.model)  # which refuses an unsuitable model at once

        def render_gradcam(images: np.ndarray, scores: np.ndarray) -> np.ndarray:
            heatmaps = compute_gradcam(predictor, images, scores.argmax(axis=1))
            return previews.render_heatmaps(images, heatmaps, info)

        yield ImageWriter("gradcam", Path(options.gradcam).expanduser(), render_gradcam)


def _get_labels(scores: np.ndarray, info: DatasetInfo) -> list[int]:
    """Return the predicted class indices, by descending score. Multi-label data may have none."""
    from capsnet.data.info import NO_LABEL
    from capsnet.evaluation.classification import predict_labels

    (labels,) = predict_labels(scores[None], info.labels_per_image, info.is_multilabel).tolist()
    return [label for label in labels if label != NO_LABEL]


def _to_json(prediction: Prediction, info: DatasetInfo) -> dict[str, Any]:
    result: dict[str, Any] = {"file": prediction.id}
    if info.class_names:
        labels = _get_labels(prediction.scores, info)
        names = [info.class_names[label] for label in labels]
        result |= {"label": next(iter(labels), None), "class": next(iter(names), None)}
        if info.is_multilabel or info.labels_per_image > 1:
            result |= {"labels": labels, "classes": names}
        result["scores"] = _round_scores(prediction.scores)
    return result | {name: str(path) for name, path in prediction.image_paths.items()}


def _print_csv(terminal: Terminal, predictions: Iterable[Prediction], info: DatasetInfo) -> None:
    names = info.class_names
    terminal.print_csv_row(["file", "label", "class", *(f"score {name}" for name in names)])
    for example_id, scores, _ in predictions:
        labels = _get_labels(scores, info)
        cells = ";".join(map(str, labels)), ";".join(names[label] for label in labels)
        terminal.print_csv_row([example_id, *cells, *_round_scores(scores)])


def _print_table(terminal: Terminal, predictions: Iterable[Prediction], info: DatasetInfo) -> None:
    names, rows = info.class_names, []
    for example_id, scores, _ in predictions:
        labels = _get_labels(scores, info)
        runners_up = (-scores).argsort(kind="stable")[len(labels) :][:_RUNNER_UP_COUNT]
        rows.append(
            (
                example_id,
                ", ".join(names[label] for label in labels) or "(none)",
                ", ".join(f"{scores[label]:.3f}" for label in labels),
                ", ".join(f"{names[label]} {scores[label]:.3f}" for label in runners_up),
            )
        )
    if rows:
        terminal.print_table(["File", "Class", "Score", "Runners-up"], rows)


def _round_scores(scores: np.ndarray) -> list[float]:
    return [round(score, 7) for score in scores.tolist()]


COMMAND = Command(
    "predict",
    "Classify image files, array files, or directories of them. --run may be a packed file.",
    run_command,
    PredictOptions,
    settings=["run", "logdir"],
    finds_run=True,
    arguments="FILE...",
)
