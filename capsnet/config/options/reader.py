"""Settings that locate a dataset and tell its reader how to parse it."""

import re
from dataclasses import dataclass
from typing import ClassVar

from capsnet.config.fields import define_field, define_runtime_field
from capsnet.utils.shapes import ImageShape, format_shape, parse_shape


def _normalize_pattern(value: object) -> str:
    try:
        return re.compile(str(value)).pattern
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """The options of dataset discovery and of the format readers."""

    #: Whether to read as runs of formats 1 and 2 did. See `capsnet.data.legacy`.
    is_legacy: ClassVar[bool] = False

    dataset: str = define_field(
        "mnist", "Data", "A built-in dataset's name, or the path of a file or directory."
    )
    data_dir: str = define_runtime_field("data", "Data", "Directory of the built-in datasets.")
    tfds_data_dir: str | None = define_runtime_field(
        None, "Data", "Data directory of TensorFlow Datasets. Default: the library's own."
    )
    cache_dir: str | None = define_runtime_field(
        None, "Data", "Cache for extracted and decoded images. Default: the user cache directory."
    )
    record_shape: str | None = define_field(
        None,
        "Data",
        "Image shape, HxWxC, of pixels that are stored as one flat row.",
        normalize=lambda value: format_shape(parse_shape(value)),
    )
    label_column: str | None = define_field(
        None,
        "Data",
        "Label column of a table, or label key: its name, first or last; none for no labels.",
    )
    num_threads: int = define_runtime_field(
        8, "Data", "Input pipeline threads.", min_value=1, max_value=1024, aliases=("num_workers",)
    )
    layout: str | None = define_field(
        None,
        "Data",
        "Axis order of arrays: N examples, H height, W width, C channels, L signal length. "
        "Default: inferred.",
        choices=("nhwc", "nchw", "nhw", "nl", "nlc", "ncl"),
        aliases=("channel_axis", "data_format", "channels_first", "signal"),
    )
    label_pattern: str | None = define_field(
        None,
        "Data",
        "Regular expression whose first group, in an image's path, is its class.",
        normalize=_normalize_pattern,
    )
    group_column: str | None = define_field(
        None,
        "Splits",
        "Group column, or key: a group (a patient, a track) never spans two splits; none for no "
        "groups. Default: a column such as patient_id.",
    )
    group_pattern: str | None = define_field(
        None,
        "Splits",
        "Regular expression whose first group, in an image's path, is its patient or source.",
        normalize=_normalize_pattern,
    )

    @property
    def row_shape(self) -> ImageShape | None:
        """`record_shape` as (height, width, channels)."""
        return parse_shape(self.record_shape) if self.record_shape else None

    @property
    def ignores_labels(self) -> bool:
        """Whether `label_column` is "none"."""
        return (self.label_column or "").lower() == "none"

    @property
    def ignores_groups(self) -> bool:
        """Whether `group_column` is "none", or the run predates groups."""
        return self.is_legacy or (self.group_column or "").lower() == "none"
