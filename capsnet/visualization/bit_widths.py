"""A plot of a metric against model size, for post-training quantization."""

import itertools
from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter, PercentFormatter
from PIL import Image

from capsnet.visualization.grids import SOFTWARE_TAG
from capsnet.visualization.plotting import create_figure, save_figure, with_plot_style


@with_plot_style
def save_bit_width_plot(rows: list[dict[str, Any]], metric: str, directory: Path) -> Path:
    """Plot `metric` from `rows`, which also have `bits` and `bytes`, and return the file's path.

    It is `quantization.png` in `directory`, with a number if another program's file has that name.
    """
    rows = sorted(rows, key=lambda row: row["bytes"])
    figure = create_figure(5.5, 3.6)
    axes = figure.subplots()
    axes.semilogx([row["bytes"] for row in rows], [row[metric] for row in rows], "o-")
    for row in rows:
        label = "float" if row["bits"] == 32 else f"{row['bits']}-bit"
        point = (row["bytes"], row[metric])
        axes.annotate(label, point, xytext=(0, 7), textcoords="offset points", ha="center")
    axes.set(xlabel="Size of the classifier", ylabel=f"Test {metric.replace('_', ' ')}")
    axes.set_xticks([row["bytes"] for row in rows])
    axes.xaxis.set_major_formatter(EngFormatter("B", places=1))
    axes.tick_params("x", labelrotation=30)
    axes.minorticks_off()
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(0.1, 0.15)
    axes.grid()
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    path = next(filter(_is_replaceable, (directory / f"quantization{s}.png" for s in suffixes)))
    save_figure(figure, path)
    return path


def _is_replaceable(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == SOFTWARE_TAG
    except FileNotFoundError:
        return True
    except OSError:
        return False
