"""Sections on routing: its statistics, its couplings, and other numbers of iterations."""

from typing import Any

import numpy as np
from matplotlib.colors import TwoSlopeNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from capsnet.evaluation.classification import predict_labels
from capsnet.evaluation.layer_calls import find_child_grid
from capsnet.evaluation.robustness import evaluate_routing_iterations, list_iterative_routings
from capsnet.evaluation.routing import RoutingStatistics, normalize_couplings
from capsnet.reporting.context import ReportContext
from capsnet.reporting.examples import select_diverse_examples
from capsnet.reporting.sections import Section, SectionNotApplicableError, Table
from capsnet.visualization.plotting import (
    PAGE_WIDTH,
    SMALL_FONT_SIZE,
    create_figure,
    show_background,
    show_example,
)

_STATISTICS_EXAMPLES = 1024
_COUPLING_EXAMPLES = 4
_MAX_SHOWN_ITERATIONS = 4
_ITERATION_COUNTS = (1, 2, 3, 4, 5)
_PANEL_WIDTH = 1.25


def create_statistics_section(context: ReportContext) -> Section:
    """Plot coupling entropy and routing dynamics by iteration, and dead capsules by layer."""
    context.require_capsules()
    examples, _ = context.sample_split(_STATISTICS_EXAMPLES).arrays()
    statistics = RoutingStatistics()
    for activations in context.predictor.inspect(examples):
        statistics.update(activations)
    entropy, dynamics = statistics.compute_entropy(), statistics.compute_dynamics()
    dead_fractions = statistics.compute_dead_fractions()

    figure = create_figure(PAGE_WIDTH, 2.5)
    entropy_axes, dynamics_axes, dead_axes = figure.subplots(1, 3)
    for axes, title, values in (
        (entropy_axes, "Coupling entropy", entropy),
        (dynamics_axes, "Routing dynamics", dynamics),
    ):
        bars = axes.bar(range(1, len(values) + 1), values)
        axes.bar_label(bars, fmt="{:.3f}", size=SMALL_FONT_SIZE, rotation=90 * (len(values) > 4))
        axes.set(xlabel="Iteration", title=title, ylim=(0, 1.25), yticks=np.linspace(0, 1, 5))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    names = [
        name.replace("_capsules", "").replace("capsules", "hidden ") for name in dead_fractions
    ]
    bars = dead_axes.barh(names, list(dead_fractions.values()))
    dead_axes.bar_label(bars, fmt="{:.1%}", size=SMALL_FONT_SIZE, padding=2)
    dead_axes.set(title="Dead capsules", xlim=(0, 1.35), xticks=[0, 0.5, 1])
    dead_axes.xaxis.set_major_formatter(PercentFormatter(1))
    return Section(
        f"On {len(examples):,} examples. Entropy is 1 if a child's couplings to the classes are "
        "uniform, and 0 if it selects one class. Dynamics is 0 if the couplings ignore the input. "
        "A capsule is dead if the mean and standard deviation of its length are below 0.01.",
        [context.save_figure("routing", figure)],
        summary={"entropy": entropy, "dynamics": dynamics, "dead_share": dead_fractions},
    )


def create_iterations_section(context: ReportContext) -> Section:
    """Plot the accuracy of the same weights with other numbers of routing iterations."""
    context.require_capsules()
    context.require_classes()
    if not (routings := list_iterative_routings(context.predictor.model)):
        raise SectionNotApplicableError("This routing makes a single pass.")
    sample, trained_count = context.sample_split(_STATISTICS_EXAMPLES), routings[-1].iterations
    counts = sorted({*_ITERATION_COUNTS, trained_count})
    accuracies = evaluate_routing_iterations(context.predictor, sample, counts)

    figure = create_figure(4, 2.6)
    axes = figure.subplots()
    values = list(accuracies.values())
    axes.plot(counts, values, "o-")
    marker: dict[str, Any] = {"ms": 12, "mfc": "none", "c": "C1", "clip_on": False}
    axes.plot(trained_count, accuracies[trained_count], "o", label="as trained", **marker)
    axes.set(xlabel="Routing iterations at test time", ylabel="Accuracy", xticks=counts)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    # A tighter range would make a difference of one example look like a trend.
    axes.set_ylim(max(0, min(values) - 0.03), min(1.005, max(values) + 0.03))
    figure.legend(loc="outside upper right")
    axes.grid()
    return Section(
        f"The same weights, on {len(sample):,} examples.",
        [context.save_figure("iterations", figure)],
        Table(["Iterations", "Accuracy"], [[n, f"{value:.1%}"] for n, value in accuracies.items()]),
        summary={"iterations": list(accuracies.items())},
    )


def create_couplings_section(context: ReportContext) -> Section:
    """Show the couplings of a few examples at each iteration."""
    context.require_capsules()
    info = context.info
    indices = select_diverse_examples(context.split.labels, _COUPLING_EXAMPLES)
    examples, labels = context.split.images[indices], context.split.labels[indices]
    batches = [(b["couplings"], b["scores"]) for b in context.predictor.inspect(examples)]
    coupling_BRIJ, scores_BJ = map(np.concatenate, zip(*batches, strict=True))
    example_count, iteration_count, _, parent_count = coupling_BRIJ.shape
    iterations = np.unique(np.linspace(0, iteration_count - 1, _MAX_SHOWN_ITERATIONS).round())
    maps = normalize_couplings(coupling_BRIJ[:, iterations.astype(int)])
    winners = scores_BJ.argmax(axis=1)
    if child_grid := find_child_grid(context.layer_calls, info.image_shape):
        grid_shape, ((top, bottom), (left, right)) = child_grid
        maps = np.take_along_axis(maps, winners[:, None, None, None], 3)
        maps = maps.reshape(example_count, len(iterations), *grid_shape, -1).mean(4)
        text = "The mean coupling to the longest capsule, at the center of each receptive field."
    else:
        text = "The coupling of each child (a row) to each parent (a column)."
    style: dict[str, Any] = {"cmap": "RdBu_r", "norm": create_coupling_norm(maps, parent_count)}

    row_height = 0.4 + (0.6 if info.is_signal else 1) * _PANEL_WIDTH
    figure = create_figure(1.1 + _PANEL_WIDTH * (1 + len(iterations)), row_height * example_count)
    panels = figure.subplots(example_count, 1 + len(iterations), squeeze=False)
    predictions = predict_labels(scores_BJ, labels.shape[1], info.is_multilabel)
    for row, (example_axes, *map_panels) in enumerate(panels):
        show_example(example_axes, examples[row], info)
        caption = context.format_caption(labels[row], predictions[row], _PANEL_WIDTH)
        caption = caption if info.class_names else f"capsule {winners[row]}"
        example_axes.set_title(caption, size=SMALL_FONT_SIZE)
        for axes, values, iteration in zip(map_panels, maps[row], iterations, strict=True):
            axes.set_title(f"Iteration {iteration + 1:.0f}", size=SMALL_FONT_SIZE)
            if child_grid:
                show_background(axes, examples[row], info)
                limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
                extent = (left, right, *(axes.get_ylim() if info.is_signal else (bottom, top)))
                aspect = "auto" if info.is_signal else "equal"
                image = axes.imshow(values, extent=extent, aspect=aspect, alpha=0.75, **style)
                axes.set(**limits)
            else:
                image = axes.imshow(values, aspect="auto", interpolation="nearest", **style)
                axes.set(xticks=[winners[row]], yticks=[])
                axes.tick_params(labelsize=SMALL_FONT_SIZE)
                axes.spines[:].set(visible=True, color="0.8")
    colorbar = figure.colorbar(image, ax=panels, shrink=0.6, aspect=30, label="Coupling")
    colorbar.ax.set_yscale("linear")
    text += (
        f" White is the uniform coupling, 1/{parent_count}. "
        f"These values range from {maps.min():.3g} to {maps.max():.3g}."
    )
    return Section(text, [context.save_figure("couplings", figure)])


def create_coupling_norm(couplings: np.ndarray, parent_count: int) -> TwoSlopeNorm:
    """Return a color scale from 0 to at least twice the uniform coupling, centered on it.

    A scale that was fitted to the values would make nearly uniform couplings look decisive.
    """
    uniform = 1 / parent_count
    return TwoSlopeNorm(uniform, 0, max(2 * uniform, float(couplings.max())))
