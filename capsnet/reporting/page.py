"""The report as one self-contained HTML file."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from capsnet.utils import atomic
from capsnet.visualization.grids import encode_image
from capsnet.visualization.plotting import DPI

_CSS_PIXELS_PER_INCH = 115


def write_page(path: Path, **contents: Any) -> None:
    """Render `page.html` with the variables `contents`, whose text is escaped, to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("capsnet.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"data_url": _to_data_url, "display_width": _get_display_width}
    atomic.write_text(path, environment.get_template("page.html").render(contents))


def _to_data_url(image: Path | np.ndarray) -> str:
    png = image.read_bytes() if isinstance(image, Path) else encode_image(image)
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _get_display_width(path: Path) -> int:
    with Image.open(path) as image:
        return image.width * _CSS_PIXELS_PER_INCH // DPI
