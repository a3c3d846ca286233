"""Evaluating a saved run: as trained, quantized after training, in an ensemble, or under attack."""

import contextlib
from collections.abc import Sequence
from typing import Any

from capsnet.config.schema import Config
from capsnet.errors import RunLockedError, UserError
from capsnet.evaluation.attacks import DEFAULT_EPSILON, predict_under_attack, validate_attack
from capsnet.evaluation.classification import compute_accuracy
from capsnet.evaluation.metrics import METRICS, Metrics, compute_metrics, get_primary_metric
from capsnet.evaluation.predictions import predict_split, save_predictions
from capsnet.evaluation.splits import load_test_split
from capsnet.evaluation.summary import format_metrics_line, format_metrics_summary
from capsnet.inference.ensemble import Ensemble, find_ensemble_members
from capsnet.inference.packed import pack_weights
from capsnet.inference.saved_run import SavedRun, create_frozen_predictor
from capsnet.runs.results import read_final_metrics
from capsnet.utils import progress


def evaluate_run(
    config: Config,
    checkpoint: str = "best",
    tta: bool = False,
    attack: str | None = None,
    epsilon: float | None = None,
) -> Metrics:
    """Evaluate the run that `config` names, on its own test split or on `config.dataset`.

    Args:
        config: Identifies the run. Several runs, joined by commas, are an ensemble.
        checkpoint: "best" or "latest".
        tta: Whether to use test-time augmentation.
        attack: "fgsm" or "pgd", to evaluate on adversarial examples.
        epsilon: The attack's bound, as a fraction of the value range. Default: 8/255.

    Returns:
        The output of `compute_metrics`, and the options that were used.
    """
    if epsilon is not None and not attack:
        raise UserError("--epsilon needs --attack fgsm or --attack pgd.")
    if attack:
        saved = find_single_run(config, checkpoint, tta, "--attack")
        return evaluate_attack(saved, attack, [DEFAULT_EPSILON if epsilon is None else epsilon])[0]
    members = find_ensemble_members(config, checkpoint)
    if len(members) == 1 and not tta:
        return _evaluate_single_pass(members[0], checkpoint)

    ensemble = Ensemble(members, tta)
    split, _ = load_test_split(members[0])
    for member in members[1:]:
        if load_test_split(member)[0].ids != split.ids:
            raise UserError(
                f"{members[0].run.path} and {member.run.path} have different test splits, so one "
                "may have trained on the other's. Give unseen data with --dataset."
            )
    scores = predict_split(ensemble, split, "Testing").scores
    metrics = compute_metrics(scores, split.labels, ensemble.dataset_info)
    methods = [f"an ensemble of {len(members)} runs"] * (len(members) > 1)
    methods += ["test-time augmentation"] * tta
    _log_metrics(metrics, f"with {' and '.join(methods)}")
    return metrics | {"runs": len(members), "tta": tta}


def find_single_run(config: Config, checkpoint: str, tta: bool, option: str) -> SavedRun:
    """Open the run that `config` names, for an `option` that takes no ensemble and no `tta`."""
    saved, *others = find_ensemble_members(config, checkpoint)
    if others or tta:
        raise UserError(f"{option} cannot be combined with an ensemble or --tta.")
    return saved


def evaluate_attack(saved: SavedRun, attack: str, epsilons: Sequence[float]) -> list[Metrics]:
    """Return the test metrics under `attack` at each of `epsilons`, with `clean_accuracy`."""
    for epsilon in epsilons:
        validate_attack(attack, epsilon)
    split, _ = load_test_split(saved)
    predictor, info = saved.create_predictor(), saved.metadata.dataset_info
    clean_scores = predict_under_attack(predictor, split, attack, 0)
    clean_accuracy = compute_accuracy(clean_scores, split.labels, info.is_multilabel)
    rows = []
    for epsilon in epsilons:
        scores = predict_under_attack(predictor, split, attack, epsilon)
        metrics = compute_metrics(scores, split.labels, info)
        if len(epsilons) == 1:
            condition = f"under {attack.upper()} with epsilon {epsilon:.4g}"
            _log_metrics(metrics, f"{condition}; {clean_accuracy:.2%} without the attack")
        rows.append(
            {"attack": attack, "epsilon": epsilon, "clean_accuracy": clean_accuracy} | metrics
        )
    return rows


def evaluate_bit_widths(saved: SavedRun, bit_widths: Sequence[int]) -> list[dict[str, Any]]:
    """Return `bits`, packed `bytes` and scalar metrics: of a float run, then at each bit width."""
    variants = [saved.as_trained(), *map(saved.quantize_to, bit_widths)]
    split, _ = load_test_split(saved)
    rows = []
    for variant in variants:
        model, bits = variant.load_model(), variant.config.bits
        byte_count = sum(array.nbytes for array in pack_weights(model).values())
        predictor = create_frozen_predictor(model, variant.config)
        description = f"Testing {bits} bits" if bits else "Testing"
        scores, errors = predict_split(predictor, split, description)
        metrics = compute_metrics(scores, split.labels, predictor.dataset_info, errors)
        scalars = {name: metrics[name] for name in (*METRICS, "examples") if name in metrics}
        rows.append({"bits": bits or 32, "bytes": byte_count} | scalars)
    return rows


def _evaluate_single_pass(saved: SavedRun, checkpoint: str) -> Metrics:
    results = None if saved.is_packed else saved.open_results()
    final_metrics = results and read_final_metrics(saved.run, saved.metadata)
    split, is_own_split = load_test_split(saved)
    predictor, info = saved.create_predictor(), saved.metadata.dataset_info
    predictions = predict_split(
        predictor, split, "Testing", with_reconstruction=predictor.has_decoder
    )
    metrics = compute_metrics(
        predictions.scores, split.labels, info, predictions.reconstruction_errors
    )
    quantization = ", with post-training quantization" * saved.is_post_training_quantized
    _log_metrics(metrics, f"from {saved.weights_path}{quantization}")

    # Only a finished run has test results.
    if results and final_metrics and is_own_split and checkpoint == "best" and not quantization:
        # A run can still be evaluated while it is being continued, or where it is read-only.
        with (
            contextlib.suppress(RunLockedError, OSError),
            saved.run.acquire_lock(timeout_seconds=0),
        ):
            if read_final_metrics(saved.run, saved.metadata) == final_metrics:
                name = get_primary_metric(info)
                results.write_test(name, metrics[name])
                if not (results.path / "predictions.csv").exists():
                    save_predictions(results, split.ids, split.labels, predictions, info)
    return metrics


def _log_metrics(metrics: Metrics, condition: str) -> None:
    progress.log_info(f"Test {format_metrics_line(metrics)}, {condition}.")
    progress.log_info(f"\n{format_metrics_summary(metrics)}")
