"""Settings that turn a reader's output into the splits that training sees."""

import csv
import io
import math
from dataclasses import dataclass

from capsnet.config.fields import define_field
from capsnet.config.options.reader import ReaderOptions
from capsnet.utils.shapes import format_shape, parse_size


def parse_value_range(value: object) -> tuple[float, float]:
    """Return (min_value, max_value) from a pair, or from text such as "-1000,400"."""
    parts = value if isinstance(value, list | tuple) else str(value).strip("()[] ").split(",")
    try:
        min_value, max_value = map(float, parts)
    except ValueError:
        min_value = max_value = math.nan
    if not -math.inf < min_value < max_value < math.inf:
        raise ValueError("LOW,HIGH, two numbers of which the first is smaller")
    return min_value, max_value


def parse_class_names(value: object) -> list[str]:
    """Return the names in a list, or in one line of CSV."""
    if not isinstance(value, list | tuple):
        value = next(csv.reader([" ".join(str(value).splitlines())], skipinitialspace=True))
    names = [str(name).strip() for name in value]
    if not names or not all(names) or len(set(names)) < len(names):
        raise ValueError("distinct names, separated by commas")
    return names


def _normalize_class_names(value: object) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(parse_class_names(value))
    return line.getvalue()


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """The size and channels to which every image is converted."""

    image_size: str | None = define_field(
        None,
        "Data",
        "Input resolution: a side or HxW; a signal's length. "
        "Default: as stored, or about 224 if over 256.",
        normalize=lambda value: format_shape(parse_size(value)),
    )
    resize: str | None = define_field(
        None,
        "Data",
        "Resize mode for another aspect ratio. Default: stretch; crop for CelebA and LSUN.",
        choices=("stretch", "crop"),
    )
    grey: bool = define_field(
        False, "Data", "Convert color images to grayscale.", aliases=("gray", "grayscale")
    )
    value_range: str | None = define_field(
        None,
        "Data",
        "LOW,HIGH: the input values that map to 0 and 1, such as a CT window. "
        "Default: 0,255 for 8-bit images, else fitted on the training split.",
        normalize=lambda value: "{:.12g},{:.12g}".format(*parse_value_range(value)),
        aliases=("window",),
    )
    class_names: str | None = define_field(
        None,
        "Data",
        "Names for numeric classes, in the order of their numbers, separated by commas.",
        normalize=_normalize_class_names,
    )
    patch_size: int = define_field(
        11, "Data", "Side of the patches of a hyperspectral scene; odd.", min_value=3, max_value=255
    )


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """How the splits that the data lacks are drawn."""

    folds: int | None = define_field(
        None,
        "Splits",
        "Cross-validation: the number of stratified folds. `sweep` runs them all.",
        min_value=2,
        max_value=100,
        aliases=("kfold", "n_splits", "cv"),
    )
    fold: int = define_field(
        0, "Splits", "The held-out fold of --folds, counted from 0.", min_value=0
    )
    val_fraction: float | None = define_field(
        None,
        "Splits",
        "Fraction of the stored training data held out for validation. "
        "Default: a tenth of what testing leaves, up to 5,000.",
        min_value=0.001,
        max_value=0.9,
        aliases=("validation_split", "val_split"),
    )
    test_fraction: float | None = define_field(
        None,
        "Splits",
        "Fraction held out for testing, if the data has no test split. Default: 0.1, up to 10,000.",
        min_value=0.001,
        max_value=0.99,
        aliases=("test_size", "test_split"),
    )
    patch_split: str = define_field(
        "spatial",
        "Splits",
        "Split protocol of a scene: spatially disjoint, or the papers' random pixels, whose "
        "patches overlap.",
        choices=("spatial", "random"),
    )


@dataclass(frozen=True, kw_only=True)
class DataOptions(SplitOptions, ReaderOptions, ImageOptions):
    """Everything that decides a dataset's examples and splits."""
