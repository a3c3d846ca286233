"""What the columns of a table mean, judging by their headers."""

import re
from collections.abc import Sequence

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.files import parse_split_name
from capsnet.errors import UserError
from capsnet.utils.text import format_truncated_list

#: Header keys of a label column. Of several in one table, the earliest here applies.
LABEL_HEADERS = (
    *("label", "labels", "class", "classid", "classname", "classlabel", "labelname"),
    *("category", "target", "y", "digit", "breed", "species"),
)
_SPLIT_HEADERS = ("split", "set", "subset", "partition", "usage")
# In the same order of precedence: a patient may have several lesions or studies.
_GROUP_HEADERS = [
    *(
        f"{noun}{suffix}"
        for noun in ("patient", "subject", "participant")
        for suffix in ("id", "", "no", "number", "name")
    ),
    *(f"{noun}id" for noun in ("person", "case", "lesion", "study", "slide", "video", "track")),
    *("groupid", "groups"),
]
_METADATA_KEY = re.compile(
    r"(^|[\W_])(id|idx|index|key|name|file|filename|path|url|sha256|format|colorspace|shape"
    r"|height|width|depth|channels|rows|cols|caption|text|notes?|remarks?|comments?)($|[\W_])"
)
_FER_SPLITS = {"publictest": "valid", "privatetest": "test"}
_BOOLEANS = {"true": True, "false": False}


def get_header_key(header: str) -> str:
    """Return `header` in lower case, without spaces and punctuation."""
    return "".join(filter(str.isalnum, header.lower()))


def find_column(headers: Sequence[str], keys: Sequence[str]) -> int | None:
    """Return the index of the header that matches the earliest of the header `keys`."""
    header_keys = list(map(get_header_key, headers))
    return next((header_keys.index(key) for key in keys if key in header_keys), None)


def find_split_column(headers: Sequence[str]) -> int | None:
    """Return the index of the column that assigns rows to splits."""
    return find_column(headers, _SPLIT_HEADERS)


def find_group_column(headers: Sequence[str], options: ReaderOptions) -> int | None:
    """Return the index of `--group_column`, or else of a column such as patient_id."""
    if options.ignores_groups:
        return None
    if options.group_column:
        return find_column(headers, [get_header_key(options.group_column)])
    label_key = get_header_key(options.label_column or "")
    return find_column(headers, [key for key in _GROUP_HEADERS if key != label_key])


def select_label_column(choice: str, headers: Sequence[str], origin: object) -> int:
    """Return the index in `headers`, of the table `origin`, that `--label_column` means."""
    if (column := find_column(headers, [get_header_key(choice)])) is not None:
        return column
    if choice.lower() in ("first", "last"):
        return 0 if choice.lower() == "first" else len(headers) - 1
    choices = format_truncated_list([*filter(None, headers[:8]), "first", "last"], 10)
    raise UserError(f"{origin} has no column '{choice}'. Give --label_column one of: {choices}.")


def parse_split_cell(cell: str, location: str) -> str:
    """Return the split that `cell`, at `location`, names."""
    if split := _FER_SPLITS.get(get_header_key(cell)) or parse_split_name(cell):
        return split
    raise UserError(f"{location} has the split '{cell}', not train, valid or test.")


def parse_indicator(cell: str) -> bool | None:
    """Return the value of a cell of a one-hot column, or None if it is neither 0 nor 1."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _BOOLEANS.get(cell.lower())


def infer_label_key(keys: Sequence[str], origin: object, options: ReaderOptions) -> str | None:
    """Return which of the `keys` of the records in `origin` holds the label, if any.

    Raises:
        UserError: If no key is clearly the label, but some could be.
    """
    if options.ignores_labels:
        return None
    if options.label_column:
        return keys[select_label_column(options.label_column, keys, origin)]
    if (index := find_column(keys, LABEL_HEADERS)) is not None:
        return keys[index]
    candidates = [key for key in keys if not _METADATA_KEY.search(key.lower())]
    likely = [key for key in keys if re.search("label|class|categor", key.lower())]
    if len(likely) == 1:
        return likely[0]
    if likely or candidates:
        raise UserError(
            f"Cannot tell which key of {origin} is the class: "
            f"{format_truncated_list(likely or candidates, 8)}. Name it with --label_column, or "
            "give --label_column none to train without labels."
        )
    return None
