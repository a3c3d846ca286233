"""Evaluating the model under training as it will be used: in float32, on one device."""

from typing import Any

import numpy as np
from keras import ops

from capsnet import models
from capsnet.backend.engine import Engine
from capsnet.backend.functions import compile_function
from capsnet.backend.kernels import Tensor
from capsnet.backend.process_group import ProcessGroup
from capsnet.config.schema import Config
from capsnet.data import Split
from capsnet.data.info import DatasetInfo
from capsnet.errors import create_unknown_name_error
from capsnet.evaluation.metrics import (
    Metrics,
    compute_metrics,
    get_primary_metric,
    list_metric_names,
)
from capsnet.evaluation.predictions import Predictions, predict_split
from capsnet.inference.predictor import Predictor
from capsnet.training.averaging import NormCalibrator
from capsnet.training.class_weights import is_imbalanced
from capsnet.training.step import TrainStep

_MIN_PROBABILITY = 1e-30


class Validator:
    """Computes validation metrics, including the loss, for the weights or their moving average.

    Attributes:
        predictor: Runs the model under training, or a float32 copy that `sync_weights` updates.
    """

    def __init__(
        self, train_step: TrainStep, train_split: Split, config: Config, engine: Engine
    ) -> None:
        self._trained, self._objective = train_step.model, train_step.objective
        self._averages, self._group = train_step.average.averages, engine.group
        model = self._trained
        if model.compute_dtype != "float32" or engine.device_count > 1 or self._averages:
            model = models.build_model(config, model.dataset_info)
        self.predictor = Predictor(model, config.resize, config.micro_batch_size)
        self._calibrator = NormCalibrator(model, train_split, config.micro_batch_size)
        self._compute_loss = compile_function(self._compute_classification_loss, ())

    def sync_weights(self, step: int) -> None:
        """Give the predictor the weights after `step` steps. The next step invalidates them."""
        if (model := self.predictor.model) is self._trained:
            return
        averages = self._averages if step else {}
        sources = self._trained.get_named_weights() | averages
        for name, weight in model.get_named_weights().items():
            weight.assign(sources[name].value)
        if averages:
            self._calibrator.assign_statistics()

    def evaluate(self, split: Split) -> Metrics:
        """Return the metrics of `split`. Every worker must call this."""
        predictions = predict_on_workers(self.predictor, split, self._group, "Validating")
        scores, errors = predictions
        metrics = compute_metrics(scores, split.labels, self._trained.dataset_info, errors)
        if not split.class_count:
            return metrics | {"loss": metrics["reconstruction_error"]}
        return metrics | {"loss": float(self._compute_loss(split.labels, scores))}

    def _compute_classification_loss(self, labels: Tensor, scores: Tensor) -> Tensor:
        activations, model = {"scores": scores}, self._trained
        if "logits" in model.encoder.output and not model.dataset_info.is_multilabel:
            activations["logits"] = ops.log(scores + _MIN_PROBABILITY)  # they are a softmax
        return self._objective.compute_classification_loss(labels, activations)


def predict_on_workers(
    predictor: Any, split: Split, group: ProcessGroup, description: str
) -> Predictions:
    """Predict one shard of `split` on each worker, and return all predictions on every worker."""
    indices = np.array_split(np.arange(len(split)), group.size)[group.rank]
    shard = split if group.size == 1 else split.subset(indices)
    scores, errors = predict_split(predictor, shard, description, with_reconstruction=True)
    assert errors is not None
    gathered = group.gather_rows(np.column_stack([scores, errors]), indices, len(split))
    return Predictions(gathered[:, :-1], gathered[:, -1])


def resolve_monitor(config: Config, train_split: Split, info: DatasetInfo) -> str:
    """Return the metric that selects the best checkpoint, for `config.monitor`."""
    setting = config.monitor
    if setting == "auto" and is_imbalanced(train_split, info):
        # The balanced loss is less noisy than the recall of a rare class's few examples.
        return "loss" if config.class_weight in ("auto", "balanced") else "balanced_accuracy"
    if setting in ("auto", "accuracy"):
        return get_primary_metric(info)
    name = setting.lower().removeprefix("val_")
    if name not in list_metric_names(info):
        raise create_unknown_name_error("--monitor", setting, list_metric_names(info))
    return name
