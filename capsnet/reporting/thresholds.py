"""Sections on the scores themselves: ROC curves, precision-recall curves and calibration."""

from typing import Any

import numpy as np

from capsnet.evaluation import calibration
from capsnet.evaluation.classification import ClassificationResults
from capsnet.evaluation.predictions import predict_split
from capsnet.evaluation.roc import FALSE_POSITIVE_RATES, compute_class_curves, interpolate_recall
from capsnet.reporting.context import ReportContext
from capsnet.reporting.sections import Section, SectionNotApplicableError, Table
from capsnet.visualization.plotting import (
    ROC_AXIS_LABELS,
    add_legend,
    create_figure,
    create_unit_plot,
)

_MAX_CURVES = 10
_CALIBRATION_EXAMPLES = 1024


def create_roc_section(context: ReportContext) -> Section:
    """Plot each class's ROC and precision-recall curve, against all other classes."""
    results = context.results
    aucs, intervals, macro = results.class_auc
    if macro is None:
        raise SectionNotApplicableError("No class has both positive and negative examples.")
    defined = np.flatnonzero(~np.isnan(aucs))
    shown = set(defined[np.argsort(aucs[defined], kind="stable")[:_MAX_CURVES]].tolist())
    roc_figure, roc_axes = create_unit_plot(*ROC_AXIS_LABELS, len(shown) + 1)
    pr_figure, pr_axes = create_unit_plot("Recall (sensitivity)", "Precision", len(shown))

    mean_recall, average_precisions = np.zeros(len(FALSE_POSITIVE_RATES)), {}
    for index, curve in compute_class_curves(results.scores, results.labels):
        mean_recall += interpolate_recall(curve) / len(defined)
        average_precisions[context.info.class_names[index]] = curve.average_precision
        if index not in shown:
            continue
        name = context.format_class(index, 1.9, 8)
        label = "{}: AUC {:.3f} ({:.3f}, {:.3f})".format(name, aucs[index], *intervals[index])
        roc_axes.plot(curve.false_positive_rate, curve.recall, lw=1.2, label=label)
        label = f"{name}: AP {curve.average_precision:.3f}"
        (line,) = pr_axes.step(curve.recall, curve.precision, where="pre", lw=1.2, label=label)
        prevalence = results.support[index] / results.example_count
        pr_axes.axhline(prevalence, c=line.get_color(), ls=":", lw=0.8)
    if len(defined) > 2:
        label = "Macro average: AUC {:.3f} ({:.3f}, {:.3f})"
        label = label.format(macro.value, *macro.compute_interval())
        roc_axes.plot(np.r_[0, FALSE_POSITIVE_RATES], np.r_[0, mean_recall], "k--", label=label)
    roc_axes.plot([0, 1], [0, 1], ":", c="gray", lw=0.8)
    add_legend(roc_figure, roc_axes)
    add_legend(pr_figure, pr_axes)

    text = (
        "Each class against all others, by its own score. Parentheses hold 95% confidence "
        "intervals, AP is average precision, and dotted lines are chance."
    )
    if len(shown) < len(defined):
        text += f" The {len(shown)} classes with the lowest AUC are shown, of {len(defined):,}."
    return Section(
        text,
        [
            context.save_figure("roc", roc_figure),
            context.save_figure("precision_recall", pr_figure),
        ],
        summary={"average_precision": average_precisions},
    )


def create_calibration_section(context: ReportContext) -> Section:
    """Plot the reliability of the raw scores, and of probabilities fitted on validation data."""
    results = context.results
    is_softmax = "logits" in context.predictor.model.encoder.output
    text = "The scores are the model's probabilities."
    if not is_softmax:
        text = (
            "Capsule lengths are not probabilities: they need not sum to 1, and the margin loss "
            "does not calibrate them. The raw curve shows what reading them as such would cost."
        )
    diagrams = {"Raw scores": calibration.compute_reliability(results)}
    summary: dict[str, Any] = {"ece": diagrams["Raw scores"].expected_calibration_error}

    if not results.is_single_label:
        text += " Every score of every example is binned, against whether that class is present."
    elif context.calibration_split is None:
        text += " Temperature scaling is shown only for the run's own test split."
    else:
        sample = context.sample_split(_CALIBRATION_EXAMPLES, context.calibration_split)
        scores = predict_split(context.predictor, sample, "Calibrating").scores
        logits = calibration.convert_to_logits(scores, is_softmax)
        temperature = calibration.fit_temperature(logits, sample.labels[:, 0])
        logits = calibration.convert_to_logits(results.scores, is_softmax)
        probabilities = calibration.apply_temperature(logits, temperature)
        scaled = calibration.compute_reliability(
            ClassificationResults(probabilities, results.labels)
        )
        diagrams["Temperature scaling"] = scaled
        summary |= {"temperature": temperature, "scaled_ece": scaled.expected_calibration_error}
        transform = "logarithms" if is_softmax else "log-odds"
        text += (
            f" Temperature scaling is a softmax of the scores' {transform} divided by "
            f"{temperature:.3g}, which was fitted on {len(sample):,} validation examples. "
            "It changes no prediction."
        )

    figure = create_figure(4.2, 5.0)
    axes, count_axes = figure.subplots(2, 1, sharex=True, height_ratios=(3.5, 1))
    axes.plot([0, 1], [0, 1], ":", c="gray", lw=0.8)
    for (name, diagram), marker in zip(diagrams.items(), "os", strict=False):
        label = f"{name}: ECE {diagram.expected_calibration_error:.3f}"
        axes.plot(diagram.confidences, diagram.accuracies, f"{marker}-", ms=4, label=label)
        count_axes.plot(diagram.confidences, diagram.counts, marker, ms=4, clip_on=False)
    ylabel = "Accuracy" if results.is_single_label else "Fraction of positives"
    axes.set(ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    count_axes.set(xlabel="Mean confidence in the bin", ylabel="Count")
    count_axes.set_ylim(0, 1.2 * max(diagram.counts.max() for diagram in diagrams.values()))
    axes.grid(), count_axes.grid()
    add_legend(figure, axes)
    rows = [
        [name, f"{confidence:.3f}", f"{accuracy:.3f}", count]
        for name, diagram in diagrams.items()
        for confidence, accuracy, count in zip(*diagram, strict=True)
    ]
    return Section(
        f"{text} ECE is the expected calibration error over {calibration.BIN_COUNT} equal bins.",
        [context.save_figure("calibration", figure)],
        Table(["Scores", "Mean confidence", ylabel, "Count"], rows),
        summary={"calibration": summary},
    )
