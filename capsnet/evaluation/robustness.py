"""Accuracy when the inputs are transformed or attacked, or routing runs for other iterations."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from capsnet.data.dataset import Split
from capsnet.data.images.affine import apply_affine_transform
from capsnet.evaluation.attacks import ATTACKS, predict_under_attack
from capsnet.evaluation.classification import compute_accuracy
from capsnet.evaluation.predictions import predict_split
from capsnet.inference.predictor import Predictor
from capsnet.models import CapsuleModel
from capsnet.utils import progress

_DEGREES = (-60, -45, -30, -15, 0, 15, 30, 45, 60)
_SHIFT_FRACTIONS = (-0.28, -0.14, -0.07, 0, 0.07, 0.14, 0.28)  # of the width
_SCALES = (0.55, 0.7, 0.85, 1.0, 1.15, 1.3, 1.45)

#: Pairs of an amount and the accuracy at it.
type AccuracyCurve = list[list[float]]


def evaluate_affine_robustness(predictor: Predictor, split: Split) -> dict[str, AccuracyCurve]:
    """Return accuracy by `rotation` in degrees, horizontal `shift` in pixels, and `scale`.

    Uncovered pixels get the low end of the value range. A signal is only shifted, and is
    extended with its end values.
    """
    info = predictor.dataset_info
    shifts = sorted({round(fraction * split.image_shape[1]) for fraction in _SHIFT_FRACTIONS})
    transforms: dict[str, dict[float, dict[str, Any]]] = {
        "rotation": {degrees: {"degrees": degrees} for degrees in _DEGREES},
        "shift": {shift: {"shift": (shift, 0)} for shift in shifts},
        "scale": {scale: {"scale": scale} for scale in _SCALES},
    }
    if info.is_signal:
        transforms = {"shift": transforms["shift"]}
    fill = None if info.is_signal else info.value_range[0]

    def predict_transformed(images: np.ndarray, **transform: Any) -> np.ndarray:
        return predictor.predict(apply_affine_transform(images, fill=fill, **transform))

    curves: dict[str, AccuracyCurve] = {name: [] for name in transforms}
    with progress.track_task("Transforming", sum(map(len, transforms.values()))) as task:
        for name, by_amount in transforms.items():
            for amount, transform in by_amount.items():
                function = functools.partial(predict_transformed, **transform)
                scores = predict_split(function, split, f"{name} {amount}").scores
                accuracy = compute_accuracy(scores, split.labels, info.is_multilabel)
                curves[name].append([amount, accuracy])
                task.advance()
    return curves


def evaluate_adversarial_robustness(
    predictor: Predictor, split: Split, epsilons: Iterable[float]
) -> dict[str, AccuracyCurve]:
    """Return accuracy by epsilon for each attack in `ATTACKS`."""
    is_multilabel, epsilons = predictor.dataset_info.is_multilabel, list(epsilons)
    curves: dict[str, AccuracyCurve] = {attack: [] for attack in ATTACKS}
    for attack, curve in curves.items():
        for epsilon in epsilons:
            scores = predict_under_attack(predictor, split, attack, epsilon)
            curve.append([epsilon, compute_accuracy(scores, split.labels, is_multilabel)])
    return curves


def list_iterative_routings(model: CapsuleModel) -> list[Any]:
    """Return the routing layers of `model` that take a number of iterations."""
    routings = (getattr(layer, "routing", None) for layer in model.get_kernel_layers())
    return [routing for routing in routings if routing is not None and routing.iterative]


def evaluate_routing_iterations(
    predictor: Predictor, split: Split, iteration_counts: Iterable[int]
) -> dict[int, float]:
    """Return the accuracy of the same weights with each of `iteration_counts`."""
    model = predictor.model
    trained_counts = [(routing, routing.iterations) for routing in list_iterative_routings(model)]
    accuracies = {}
    try:
        for count in iteration_counts:
            for routing, _ in trained_counts:
                routing.iterations = count
            # The count is a constant of the compiled function.
            recompiled = Predictor(model, batch_size=predictor.batch_size)
            scores = predict_split(recompiled, split, f"{count} iterations").scores
            is_multilabel = predictor.dataset_info.is_multilabel
            accuracies[count] = compute_accuracy(scores, split.labels, is_multilabel)
    finally:
        for routing, count in trained_counts:
            routing.iterations = count
    return accuracies
