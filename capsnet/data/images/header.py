"""What an image file's header says, and the limit on its size."""

import math
from typing import NamedTuple

from capsnet.data.images.values import ValueRange
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape

MAX_PIXELS = 250_000_000


class ImageHeader(NamedTuple):
    """The shape and dtype that decoding gives, and the display window if the file has one."""

    shape: ImageShape
    dtype: str
    window: ValueRange | None = None


def check_pixel_count(shape: tuple[int, ...], name: str) -> None:
    """Refuse the image `name` if its `shape` has over `MAX_PIXELS`, counting bands as pixels."""
    if math.prod(shape) > MAX_PIXELS:
        raise UserError(f"{name} is over the limit of {MAX_PIXELS:,} pixels.")
