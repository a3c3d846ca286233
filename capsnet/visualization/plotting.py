"""What all plots share: style, users' text in labels, examples as panels, and saving."""

import functools
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import font_manager, textpath
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capsnet.data.info import DatasetInfo, normalize_values
from capsnet.errors import UserError
from capsnet.utils import atomic
from capsnet.visualization.grids import SOFTWARE_TAG, create_thumbnails
from capsnet.visualization.previews import CHANNEL_COLORS, render_examples, stretch_false_colors

DPI = 300
#: The width of a figure across a page, in inches.
PAGE_WIDTH = 7.0
FONT_SIZE, SMALL_FONT_SIZE = 9, 7
ROC_AXIS_LABELS = ("False positive rate (1 - specificity)", "True positive rate (sensitivity)")

_FONT = "DejaVu Sans"
_SOFTWARE_KEYS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_MAX_EXAMPLE_SIDE = 384
_MAX_LABEL_CHARACTERS = 200

#: Decorates every function that plots. A name such as `$5 or $10` is not a formula.
with_plot_style = matplotlib.rc_context(
    {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": _FONT,
        "font.size": FONT_SIZE,
        "axes.titlesize": FONT_SIZE,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
        "grid.alpha": 0.3,
        "legend.frameon": False,
        "legend.fontsize": 8,
        "pdf.fonttype": 42,  # publishers reject the default, Type 3
    }
)


def create_figure(width: float, height: float) -> Figure:
    """Return a figure of this size in inches, whose layout keeps labels inside it."""
    return Figure(figsize=(width, height), layout="constrained")


def create_unit_plot(xlabel: str, ylabel: str, legend_rows: int) -> tuple[Figure, Axes]:
    """Return axes that run from 0 to 1, in a figure with room for `add_legend` below them."""
    figure = create_figure(4.4, 4.2 + 0.18 * legend_rows)
    axes = figure.subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid()
    return figure, axes


def add_legend(figure: Figure, axes: Axes) -> None:
    """List the labeled lines of `axes` below it, where the legend hides no data."""
    # Matplotlib would itself omit a user's name that starts with an underscore.
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    figure.legend(lines, [str(line.get_label()) for line in lines], loc="outside lower center")


def measure_text_width(text: str, font_size: float = FONT_SIZE) -> float:
    """Return the width of one line of `text`, in inches."""
    font = font_manager.FontProperties(family=[_FONT], size=font_size)
    return textpath.text_to_path.get_text_width_height_descent(text, font, False)[0] / 72


def format_plot_label(
    text: str, fallback: str, max_width: float, font_size: float = FONT_SIZE, prefix: str = ""
) -> str:
    """Return a user's `text` as one line that is at most `max_width` inches wide.

    Args:
        text: Its middle is elided if it is too wide, as long names tend to differ at their ends.
        fallback: Replaces it if the font lacks one of its characters.
        max_width: In inches.
        font_size: In points.
        prefix: Precedes an elided text, to keep it distinct from others.
    """
    text = " ".join(text.split())
    if not _load_font_code_points().issuperset(map(ord, text)):
        return fallback
    label, kept_count = text, min(len(text), _MAX_LABEL_CHARACTERS)
    while kept_count > 1 and (
        len(label) > _MAX_LABEL_CHARACTERS or measure_text_width(label, font_size) > max_width
    ):
        kept_count -= 1 + kept_count // 16
        label = f"{prefix}{text[: kept_count // 2]}…{text[len(text) - (kept_count + 1) // 2 :]}"
    return label


def validate_plot_path(path: Path) -> None:
    """Raise a `UserError` unless `save_figure` supports the suffix of `path`."""
    if path.suffix.lower() not in _SOFTWARE_KEYS:
        raise UserError(
            f"A plot's name must end in one of {', '.join(_SOFTWARE_KEYS)}, unlike {path}."
        )


@with_plot_style
def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` at 300 dpi, in the format that the suffix of `path` names."""
    metadata = {_SOFTWARE_KEYS[path.suffix.lower()]: SOFTWARE_TAG}
    with atomic.replace_file(path) as partial:
        # The layout alone can clip the labels of axes with a fixed aspect ratio.
        figure.savefig(partial, dpi=DPI, metadata=metadata, bbox_inches="tight", pad_inches=0.04)
    figure.set_layout_engine("none")  # another format reuses the layout


def show_image(axes: Axes, image: np.ndarray, shape: tuple[int, ...] | None = None) -> None:
    """Show a uint8 `image` without a frame. Coordinates are pixels of `shape`, or of `image`."""
    height, width = (shape or image.shape)[:2]
    extent = (0, width, height, 0)
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest", extent=extent)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def plot_signal(axes: Axes, values: np.ndarray, color: str | None = None) -> None:
    """Plot the first channels of `values` [1, length, channels], on a scale of 0 to 1."""
    length = values.shape[1]
    for channel, rgb in zip(values[0].T, CHANNEL_COLORS, strict=False):
        line_color = color or np.divide(rgb, 255)
        axes.plot(np.arange(length) + 0.5, channel.clip(0, 1), c=line_color, lw=0.8)
    axes.set(xlim=(0, length), ylim=(-0.04, 1.04), xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.8")


def show_example(axes: Axes, example: np.ndarray, info: DatasetInfo) -> None:
    """Show one raw `example` [H, W, C] as an image, or as a line plot if it is a signal."""
    if info.is_signal:
        plot_signal(axes, normalize_values(example, info.value_range))
    else:
        rendered = stretch_false_colors(render_examples(example[None], info), info)
        show_image(axes, create_thumbnails(rendered, _MAX_EXAMPLE_SIDE)[0], rendered.shape[1:])


def show_background(axes: Axes, example: np.ndarray, info: DatasetInfo) -> None:
    """Like `show_example`, but in gray, so that a color map can be drawn over it."""
    values = normalize_values(example, info.value_range).clip(0, 1)
    if info.is_signal:
        plot_signal(axes, values, "black")
    else:
        show_image(axes, 255 * values.mean(axis=2))


@functools.cache
def _load_font_code_points() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(_FONT)).get_charmap())
