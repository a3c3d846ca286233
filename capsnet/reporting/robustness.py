"""Sections on accuracy under affine transforms and under adversarial attacks."""

import numpy as np
from matplotlib.ticker import PercentFormatter

from capsnet.evaluation.attacks import ATTACKS
from capsnet.evaluation.robustness import (
    evaluate_adversarial_robustness,
    evaluate_affine_robustness,
)
from capsnet.reporting.context import ReportContext
from capsnet.reporting.sections import Section, Table
from capsnet.visualization.plotting import PAGE_WIDTH, create_figure

_AFFINE_EXAMPLES, _ATTACK_EXAMPLES = 512, 128
_ATTACK_COST = 4
_EPSILON_LEVELS = (0, 2, 4, 8, 16, 32)  # of 255
_X_LABELS = {
    "rotation": "Rotation, degrees",
    "shift": "Shift to the right, pixels",
    "scale": "Scale",
}


def create_affine_section(context: ReportContext) -> Section:
    """Plot accuracy against rotation, shift and scale; for signals, against shift."""
    context.require_classes()
    sample, is_signal = context.sample_split(_AFFINE_EXAMPLES), context.info.is_signal
    curves = evaluate_affine_robustness(context.predictor, sample)

    figure = create_figure(4 if is_signal else PAGE_WIDTH, 2.5)
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (name, points) in zip(panels, curves.items(), strict=True):
        axes.plot(*np.transpose(points), "o-", ms=4)
        axes.set(xlabel="Delay, samples" if is_signal else _X_LABELS[name], ylim=(0, 1.03))
        axes.grid()
    panels[0].set_ylabel("Accuracy")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    text = f"On {len(sample):,} examples. " + (
        "A signal cannot be rotated or scaled as an image is, so it is only shifted in time."
        if is_signal
        else "Rotation is counterclockwise, and uncovered pixels are black."
    )
    return Section(text, [context.save_figure("robustness", figure)], summary=curves)


def create_attack_section(context: ReportContext) -> Section:
    """Plot accuracy against epsilon, for each attack."""
    context.require_classes()
    sample = context.sample_split(_ATTACK_EXAMPLES, cost=_ATTACK_COST)
    epsilons = [level / 255 for level in _EPSILON_LEVELS]
    curves = evaluate_adversarial_robustness(context.predictor, sample, epsilons)

    figure = create_figure(4, 3)
    axes = figure.subplots()
    accuracies = {name.upper(): [value for _, value in curve] for name, curve in curves.items()}
    for (name, values), style in zip(accuracies.items(), ("o-", "s--"), strict=True):
        axes.plot(_EPSILON_LEVELS, values, style, ms=4, label=name, clip_on=False)
    axes.set(xlabel="ε, in 1/255 of the value range", ylabel="Accuracy", ylim=(0, 1.03))
    axes.set_xticks(_EPSILON_LEVELS)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=len(accuracies))
    axes.grid()
    rows = [
        [f"{level}/255", *(f"{value:.1%}" for value in values)]
        for level, *values in zip(_EPSILON_LEVELS, *accuracies.values(), strict=True)
    ]
    return Section(
        f"On {len(sample):,} examples: untargeted white-box attacks that change no input value by "
        f"more than ε. FGSM takes one step, which can overshoot at a large ε, and PGD takes "
        f"{ATTACKS['pgd'][0]}. A stronger attack may succeed where these fail. "
        "The eval command's --attack covers the whole split.",
        [context.save_figure("attacks", figure)],
        Table(["ε", *accuracies], rows),
        summary=curves,
    )
