"""The end of a run: testing its stored best checkpoint once, and writing the final results."""

import math
from typing import Any

import numpy as np

from capsnet import models
from capsnet.backend.process_group import ProcessGroup
from capsnet.data import Split
from capsnet.evaluation.metrics import Metrics, compute_metrics, get_primary_metric
from capsnet.evaluation.predictions import Predictions, save_predictions
from capsnet.evaluation.summary import (
    flatten_metrics,
    format_metrics_line,
    format_metrics_summary,
    get_summary_scalars,
)
from capsnet.inference.predictor import Predictor
from capsnet.inference.saved_run import create_frozen_predictor
from capsnet.runs.results import ResultsDirectory
from capsnet.training.checkpointing import load_best_model, save_keras_model
from capsnet.training.context import TrainingContext
from capsnet.training.state import TrainerState
from capsnet.training.summaries import SummaryWriter
from capsnet.training.validator import predict_on_workers
from capsnet.utils import progress
from capsnet.visualization.grids import save_image_grid
from capsnet.visualization.previews import render_segmentations

_SEGMENTATION_GRID = (3, 10)


def evaluate_best_checkpoint(
    context: TrainingContext,
    state: TrainerState,
    summary: dict[str, Any],
    results: ResultsDirectory | None,
    group: ProcessGroup,
) -> dict[str, Any]:
    """Test a new model that is loaded from the best checkpoint. Every worker must call this.

    Args:
        context: The run and its dataset.
        state: The trainer's final state.
        summary: The other entries of `metrics.json`.
        results: Where the chief writes; None on the other workers.
        group: The workers, among which the test split is sharded.

    Returns:
        The contents of `metrics.json`.
    """
    run, metadata, dataset = context
    info, best = metadata.dataset_info, state.best
    assert best is not None
    if group.is_chief:
        model = load_best_model(run, metadata)
        save_keras_model(run, model)
    else:
        model = models.build_model(metadata.config, info)
    group.broadcast_variables(model.weights)
    predictor = create_frozen_predictor(model, metadata.config)

    def evaluate_split(split: Split) -> tuple[Predictions, Metrics]:
        scores, errors = predictions = predict_on_workers(predictor, split, group, "Testing")
        return predictions, compute_metrics(scores, split.labels, info, errors)

    primary = get_primary_metric(info)
    predictions, test = evaluate_split(dataset.splits["test"])
    metrics = flatten_metrics(test, "test") | {f"val_{primary}": best.primary_value}
    metrics |= {f"val_{name}": value for name, value in best.metrics.items()}
    metrics |= {"best_step": best.step} | summary
    if dataset.protocol:
        metrics["split_protocol"] = dataset.protocol
    if "familiar" in dataset.splits:
        _, familiar = evaluate_split(dataset.splits["familiar"])
        metrics[f"familiar_{primary}"] = familiar[primary]
        progress.log_info(f"In-distribution test {format_metrics_line(familiar)}.")
    progress.log_info(f"Test {format_metrics_line(test)}, with the weights of step {best.step:,}.")

    if results:
        _write_example_results(results, predictor, dataset.splits["test"], predictions)
        SummaryWriter(run.path).write_scalars(state.step, get_summary_scalars(test, "test"))
        results.write_test(primary, test[primary])
        results.write_metrics(metrics)
        progress.log_info(f"\n{format_metrics_summary(test)}\n")
        progress.log_info(f"Results: {results.path}\nModel:   {run.model_path}")
    return group.broadcast_object(metrics)


def _write_example_results(
    results: ResultsDirectory, predictor: Predictor, split: Split, predictions: Predictions
) -> None:
    info = predictor.dataset_info
    save_predictions(results, split.ids, split.labels, predictions, info)
    if predictor.model.has_parts:
        images, _ = split.sample_evenly(math.prod(_SEGMENTATION_GRID)).arrays()
        parts = np.concatenate([batch["parts"] for batch in predictor.inspect(images)])
        rendered = render_segmentations(images, parts, info)
        save_image_grid(rendered, results.path / "separated.png", _SEGMENTATION_GRID)
