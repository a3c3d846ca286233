"""Sections that show single examples: misclassifications, Grad-CAM and reconstructions."""

import math

import numpy as np
from matplotlib.figure import Figure

from capsnet.data.info import MULTILABEL_THRESHOLD, NO_LABEL, normalize_values
from capsnet.errors import UserError
from capsnet.evaluation.gradcam import compute_gradcam, find_gradcam_target
from capsnet.reporting.context import ReportContext
from capsnet.reporting.sections import Section, SectionNotApplicableError, Table
from capsnet.visualization import previews
from capsnet.visualization.grids import create_thumbnails, image_grid
from capsnet.visualization.plotting import (
    PAGE_WIDTH,
    SMALL_FONT_SIZE,
    create_figure,
    plot_signal,
    show_background,
    show_example,
    show_image,
)

_MISCLASSIFICATION_ROWS = 3
_RECONSTRUCTION_ROWS, _RECONSTRUCTION_COLUMNS = 3, 10
_SIGNAL_COLUMNS = 4
_MAX_THUMBNAIL_SIDE = 192
_SHORT_NAME_LENGTH = 12


def create_misclassification_section(context: ReportContext) -> Section:
    """Show the misclassified examples about which the model is most confident."""
    results = context.results
    if results.is_correct.all():
        raise SectionNotApplicableError("Every prediction is correct.")
    confidences = np.full(results.example_count, -np.inf)
    false_positives, false_negatives = results.false_positives, results.false_negatives
    np.maximum.at(confidences, false_positives.examples, results.scores[false_positives])
    text = "The wrong predictions with the highest scores."
    if results.is_multilabel:
        missed_scores = 2 * MULTILABEL_THRESHOLD - results.scores[false_negatives]
        np.maximum.at(confidences, false_negatives.examples, missed_scores)
        text += " A missed label counts with 1 minus its score."
    column_count = _select_column_count(context)
    count = min(_MISCLASSIFICATION_ROWS * column_count, int(np.sum(~results.is_correct)))
    indices = np.argsort(-confidences, kind="stable")[:count]

    row_count = math.ceil(count / column_count)
    figure = _create_panel_figure(context, column_count, row_count, 0.5 * row_count)
    shown = context.split.subset(indices)
    for position, index in enumerate(indices):
        axes = figure.add_subplot(row_count, column_count, position + 1)
        show_example(axes, shown.images[np.array([position])][0], context.info)
        axes.set_title(_format_title(context, index, column_count), size=SMALL_FONT_SIZE)
        axes.set_xlabel(f"score {confidences[index]:.2f}", size=SMALL_FONT_SIZE, labelpad=2)

    def join_names(classes: np.ndarray) -> str:
        return " + ".join(context.info.class_names[c] for c in classes if c != NO_LABEL) or "none"

    rows = [
        [
            example_id,
            join_names(results.labels[index]),
            join_names(results.predictions[index]),
            f"{confidences[index]:.3f}",
        ]
        for example_id, index in zip(shown.ids, indices, strict=True)
    ]
    table = Table(["Example", "True", "Predicted", "Score"], rows)
    return Section(text, [context.save_figure("mistakes", figure)], table)


def create_gradcam_section(context: ReportContext) -> Section:
    """Show Grad-CAM maps for examples that are chosen by their labels alone."""
    results, info = context.results, context.info
    try:
        target = find_gradcam_target(context.predictor.model)
    except UserError as error:
        raise SectionNotApplicableError(str(error)) from error
    column_count = _select_column_count(context)
    indices = select_diverse_examples(results.labels, column_count)
    examples = context.split.images[indices]
    heatmaps = compute_gradcam(context.predictor, examples, results.scores[indices].argmax(axis=1))

    figure = _create_panel_figure(context, column_count, 2, 0.9)
    panels = figure.subplots(2, column_count, squeeze=False)
    for axes in panels[:, len(indices) :].flat:
        axes.set_axis_off()
    for (top, bottom), index, example, heatmap in zip(
        panels.T, indices, examples, heatmaps, strict=False
    ):
        show_example(top, example, info)
        top.set_title(_format_title(context, index, column_count), size=SMALL_FONT_SIZE)
        show_background(bottom, example, info)
        image = bottom.imshow(
            heatmap,
            previews.HEATMAP_COLORS,
            aspect="auto" if info.is_signal else "equal",
            alpha=0.5,
            vmin=0,
            vmax=1,
            extent=(*bottom.get_xlim(), *bottom.get_ylim()),
        )
    label = "Grad-CAM, relative to each map's maximum"
    figure.colorbar(image, ax=panels, location="bottom", shrink=0.4, aspect=30, label=label)
    return Section(
        "The regions that raise the highest score, from the output of the layer "
        f"{target.layer.name}. The examples are the first of each class, correct or not.",
        [context.save_figure("gradcam", figure)],
    )


def create_reconstruction_section(context: ReportContext) -> Section:
    """Show evenly spaced examples with their reconstructions."""
    predictor, info = context.predictor, context.info
    column_count = _SIGNAL_COLUMNS if info.is_signal else _RECONSTRUCTION_COLUMNS
    examples, _ = context.sample_split(_RECONSTRUCTION_ROWS * column_count).arrays()
    column_count = min(column_count, len(examples))
    row_count = len(examples) // column_count
    examples = examples[: row_count * column_count]
    batches = [(batch["reconstructions"], batch["parts"]) for batch in predictor.inspect(examples)]
    reconstructions, parts = map(np.concatenate, zip(*batches, strict=True))

    if info.is_signal:
        figure = _create_panel_figure(context, _SIGNAL_COLUMNS, row_count, 0.1)
        panels = figure.subplots(row_count, column_count, squeeze=False).flat
        for axes, example, reconstruction in zip(panels, examples, reconstructions, strict=True):
            plot_signal(axes, normalize_values(example, info.value_range), "0.7")
            plot_signal(axes, reconstruction)
        text = "Each signal in gray, and its reconstruction in color. The decoder sees no label."
        return Section(text, [context.save_figure("reconstructions", figure)])

    text = "Each example above its reconstruction. The decoder sees no label."
    if predictor.model.has_parts:
        pairs = previews.render_segmentations(examples, parts, info)
        text += " Each predicted class has its own color."
    else:
        pairs = previews.render_pairs(examples, reconstructions, info, axis=1)
    pairs = create_thumbnails(pairs, 2 * _MAX_THUMBNAIL_SIDE)
    # Enlarged, so that the gaps are thin even between tiny patches.
    factor = max(1, _MAX_THUMBNAIL_SIDE // max(pairs.shape[1:3]))
    pairs = pairs.repeat(factor, axis=1).repeat(factor, axis=2)
    gaps = ((0, 0), (0, pairs.shape[1] // 12), (0, 1 + pairs.shape[2] // 30), (0, 0))
    grid = image_grid(np.pad(pairs, gaps, constant_values=255), row_count)
    figure = create_figure(PAGE_WIDTH, np.clip(PAGE_WIDTH * grid.shape[0] / grid.shape[1], 1, 9))
    show_image(figure.subplots(), grid)
    return Section(text, [context.save_figure("reconstructions", figure)])


def select_diverse_examples(labels: np.ndarray, count: int) -> np.ndarray:
    """Return `count` indices into `labels`: the first of each class, then the second, and so on."""
    classes = labels[:, 0] if labels.shape[1] else np.zeros(len(labels))
    order = np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[np.sort(np.argsort(ranks, kind="stable")[:count])]


def _select_column_count(context: ReportContext) -> int:
    """Long captions and line plots need wider panels."""
    info = context.info
    caption_length = max(map(len, info.class_names)) * min(2, info.labels_per_image)
    return 4 if info.is_signal or caption_length > _SHORT_NAME_LENGTH else 6


def _create_panel_figure(
    context: ReportContext, column_count: int, row_count: int, text_height: float
) -> Figure:
    height, width, _ = context.info.image_shape
    aspect = 0.6 if context.info.is_signal else np.clip(height / width, 0.3, 1.5)
    return create_figure(PAGE_WIDTH, text_height + row_count * aspect * PAGE_WIDTH / column_count)


def _format_title(context: ReportContext, index: int, column_count: int) -> str:
    results, max_width = context.results, PAGE_WIDTH / column_count - 0.12
    return context.format_caption(results.labels[index], results.predictions[index], max_width)
