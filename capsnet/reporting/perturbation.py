"""The section on what each dimension of a class capsule encodes: Sabour et al.'s figure 4."""

import math
import os
from typing import NamedTuple

import numpy as np
from matplotlib import cm, colors
from matplotlib.figure import Figure

from capsnet.data.info import NO_LABEL
from capsnet.data.inputs import read_input_file
from capsnet.data.labels import get_class_key
from capsnet.errors import UserError, create_unknown_name_error
from capsnet.evaluation.classification import predict_labels
from capsnet.inference.predictor import Predictor
from capsnet.reporting.context import ReportContext
from capsnet.reporting.sections import Section
from capsnet.runs.naming import sanitize_file_name
from capsnet.utils import atomic
from capsnet.visualization import plotting
from capsnet.visualization.grids import create_thumbnails, image_grid
from capsnet.visualization.previews import render_normalized, stretch_false_colors
from capsnet.visualization.reconstructions import format_image_dump

_OFFSETS = np.arange(-5, 6) / 20
_MAX_DIMENSIONS = 64
_MAX_FRAME_SIDE = 64
_MAX_DUMP_FRAME_VALUES = 3 * _MAX_FRAME_SIDE**2
_MAX_TARGETS = 10
_CANDIDATE_COUNT = 16
_SIGNAL_COLUMNS = 4


class PerturbationTarget(NamedTuple):
    """An example and the capsule to perturb.

    Attributes:
        name: The suffix of its files.
        example: Raw values [H, W, C].
        capsule: Its index, or None for the longest capsule.
    """

    name: str
    example: np.ndarray
    capsule: int | None


def resolve_perturbation_target(
    context: ReportContext, class_name: str | None, image: str | None
) -> PerturbationTarget | None:
    """Return what `--perturb_class` and `--perturb_image` request; None if neither is given."""
    capsule = None if class_name is None else _find_class_index(context.predictor, class_name)
    if image is None:
        return None if capsule is None else _select_class_example(context, capsule)
    suffix = "" if capsule is None else f"-class-{capsule}"
    if image.isdecimal() and not os.path.exists(image):
        if int(image) >= len(context.split):
            raise UserError(f"--perturb_image must be below {len(context.split):,}, or a file.")
        example = context.split.images[np.array([int(image)])][0]
        return PerturbationTarget(f"image-{int(image)}{suffix}", example, capsule)
    path = os.path.expanduser(image)
    example = read_input_file(path, context.info, context.predictor.resize).images[0]
    return PerturbationTarget(
        os.path.splitext(os.path.basename(path))[0] + suffix, example, capsule
    )


def create_perturbation_section(
    context: ReportContext, requested: PerturbationTarget | None
) -> Section:
    """Plot and dump the frames of `requested`, or of the first class, with sliders for others."""
    context.require_capsules()
    class_names, labels = context.info.class_names, context.split.labels
    classes = np.unique(labels[labels != NO_LABEL])[:_MAX_TARGETS]
    targets = [_select_class_example(context, index) for index in classes] or [
        PerturbationTarget(f"image-{index}", example, None)
        for index, example in enumerate(context.split.images[np.arange(len(labels))[:_MAX_TARGETS]])
    ]
    if requested:
        targets = [requested, *(target for target in targets if target.name != requested.name)]

    sprites, figures = [], []
    for target in targets:
        capsule, frames, rendered = _decode_frames(context.predictor, target)
        dimension_count = len(frames) // len(_OFFSETS)
        grid = image_grid(rendered, dimension_count)
        capsule_name = class_names[capsule] if class_names else f"capsule {capsule}"
        sprites.append({"name": f"{capsule_name} ({target.name})", "grid": grid})
        if target is targets[0]:
            name = sanitize_file_name(f"perturbation-{target.name}")
            atomic.write_text(context.directory / f"{name}.txt", format_image_dump(frames))
            if context.info.is_signal:
                figure = _plot_signal_frames(frames, dimension_count)
            else:
                figure = _plot_image_frames(grid, dimension_count)
            title = "Capsule of the class " * bool(class_names) + context.format_class(capsule, 3.5)
            figure.suptitle(title, size=plotting.FONT_SIZE)
            figures.append(context.save_figure(name, figure))
    return Section(
        "The decoder's output when an offset is added to one dimension of a capsule.",
        figures,
        sliders={"sprites": sprites, "rows": dimension_count, "offsets": _OFFSETS.tolist()},
    )


def _find_class_index(predictor: Predictor, name: str) -> int:
    keys = [get_class_key(class_name) for class_name in predictor.class_names]
    if not keys:
        raise UserError("This run has no classes. Choose a --perturb_image.")
    if (key := get_class_key(name)) in keys:
        return keys.index(key)
    if isinstance(key, int) and 0 <= key < len(keys):
        return key
    raise create_unknown_name_error("class", name, predictor.class_names)


def _select_class_example(context: ReportContext, class_index: int) -> PerturbationTarget:
    """Select the highest-scoring of the class's first few examples."""
    indices = np.flatnonzero((context.split.labels == class_index).any(1))[:_CANDIDATE_COUNT]
    if not len(indices):
        name = context.info.class_names[class_index]
        raise UserError(f"This split has no example of '{name}'. Give a --perturb_image too.")
    examples = context.split.images[indices]
    best = context.predictor.predict(examples)[:, class_index].argmax()
    return PerturbationTarget(f"class-{class_index}", examples[best], class_index)


def _decode_frames(
    predictor: Predictor, target: PerturbationTarget
) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the capsule, and a frame per dimension and offset: from 0 to 1, and rendered."""
    model, info = predictor.model, predictor.dataset_info
    activations = next(predictor.inspect(target.example[None]))
    scores, capsules_1JE = activations["scores"], activations["class_capsules"]
    capsule = int(scores.argmax()) if target.capsule is None else target.capsule
    label_count = 1 if model.has_parts else max(1, info.labels_per_image)
    predicted = predict_labels(scores, label_count, info.is_multilabel)[0].tolist()
    unmasked = [capsule, *(c for c in predicted if c not in (capsule, NO_LABEL))][:label_count]

    frames, rendered = [], []
    for dimension in range(min(_MAX_DIMENSIONS, capsules_1JE.shape[2])):
        perturbed = np.repeat(capsules_1JE, len(_OFFSETS), 0)
        perturbed[:, capsule, dimension] += _OFFSETS
        decoded = np.asarray(model.decode(perturbed, np.tile(unmasked, (len(_OFFSETS), 1))))
        images = render_normalized(decoded, info)
        rendered.append(images if info.is_signal else create_thumbnails(images, _MAX_FRAME_SIDE))
        is_large = (
            max(decoded.shape[1:3]) > _MAX_FRAME_SIDE or decoded[0].size > _MAX_DUMP_FRAME_VALUES
        )
        frames.append(
            rendered[-1] / np.float32(255) if is_large and not info.is_signal else decoded
        )
    return capsule, np.concatenate(frames), stretch_false_colors(np.concatenate(rendered), info)


def _plot_image_frames(grid: np.ndarray, dimension_count: int) -> Figure:
    height, width, _ = grid.shape
    figure = plotting.create_figure(5.5, np.clip(0.7 + 5 * height / width, 1.5, 30))
    axes = figure.subplots()
    plotting.show_image(axes, grid)
    columns = (np.arange(len(_OFFSETS)) + 0.5) * width / len(_OFFSETS)
    axes.set_xticks(columns, [f"{offset:g}" for offset in _OFFSETS])
    rows = (np.arange(dimension_count) + 0.5) * height / dimension_count
    axes.set_yticks(rows, map(str, range(dimension_count)))
    axes.tick_params(labelsize=plotting.SMALL_FONT_SIZE)
    axes.set(xlabel="Offset", ylabel="Dimension")
    return figure


def _plot_signal_frames(frames: np.ndarray, dimension_count: int) -> Figure:
    row_count = math.ceil(dimension_count / _SIGNAL_COLUMNS)
    figure = plotting.create_figure(plotting.PAGE_WIDTH, 0.4 + 1.15 * row_count)
    scale = cm.ScalarMappable(colors.Normalize(_OFFSETS[0], _OFFSETS[-1]), "coolwarm")
    for dimension, signals in enumerate(np.split(frames, dimension_count)):
        axes = figure.add_subplot(row_count, _SIGNAL_COLUMNS, dimension + 1)
        axes.set_title(f"Dimension {dimension}", size=plotting.SMALL_FONT_SIZE)
        for signal, color in zip(signals, scale.to_rgba(_OFFSETS), strict=True):
            plotting.plot_signal(axes, signal[..., :1], colors.to_hex(color))
    figure.colorbar(scale, ax=figure.axes, shrink=0.6, aspect=30, label="Offset (first channel)")
    return figure
