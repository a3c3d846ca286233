"""Splits whose images have their final form, and whose labels are still as stored."""

from collections.abc import Mapping
from typing import NamedTuple

from capsnet.data.dataset import Images
from capsnet.data.images.values import ValueRange
from capsnet.data.keys import ExampleKeys
from capsnet.data.labels import RawLabels
from capsnet.errors import UserError
from capsnet.utils.shapes import ImageShape, format_shape


class LoadedSplit(NamedTuple):
    """One split's images [N, H, W, C], labels and keys."""

    images: Images
    labels: RawLabels | None
    keys: ExampleKeys


class LoadedSplits(NamedTuple):
    """All splits, the shape of a typical stored image, and the value range if the files fix it."""

    splits: dict[str, LoadedSplit]
    stored_shape: ImageShape
    value_range: ValueRange | None = None


def check_equal_shapes(origins: Mapping[ImageShape, object]) -> None:
    """Refuse raw pixels of several shapes, which are probably several datasets."""
    if len(origins) > 1:
        found = ", but ".join(f"{origin} is {format_shape(s)}" for s, origin in origins.items())
        raise UserError(f"The images differ in size: {found}. Give --image_size to resize them.")
