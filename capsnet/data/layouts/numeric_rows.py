"""Which columns of a table of numbers are the values, and which the label."""

import itertools
import re

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.images.layout import infer_flat_shape
from capsnet.data.io.columns import (
    LABEL_HEADERS,
    get_header_key,
    parse_indicator,
    select_label_column,
)
from capsnet.errors import UserError

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_INDICATOR_HEADER = re.compile(r"(label|class|target)\d+")
_MIN_SIMILARITY_GAP = 0.4


def is_header_row(cells: list[str]) -> bool:
    """Return whether `cells` are mostly words, or count up as pandas' column numbers do."""
    cells = [cell for cell in cells if cell and cell.lower() != "nan"]
    word_count = sum(not NUMBER.fullmatch(cell) for cell in cells)
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    steps = {second - first for first, second in itertools.pairwise(numbers)}
    return word_count > len(cells) / 2 or (len(numbers) > 3 and steps == {1})


def select_label_columns(
    header: list[str] | None,
    sample: list[list[str]],
    columns: list[int],
    origin: object,
    options: ReaderOptions,
) -> list[int]:
    """Return the label column among `columns`, or the one-hot columns, or none.

    Args:
        header: The table's header, if it has one.
        sample: Some of its rows, each at least as long as `columns` needs.
        columns: The indices of the columns that hold values or labels.
        origin: The table's location, for error messages.
        options: Gives `label_column` and `record_shape`.
    """
    headers = [header[column] if header else "" for column in columns]
    keys = list(map(get_header_key, headers))
    is_all_values = infer_flat_shape(len(columns), options.row_shape) is not None
    if options.label_column and not options.ignores_labels:
        if is_all_values and options.is_legacy:
            return []
        return [columns[select_label_column(options.label_column, headers, origin)]]
    for column, key in zip(columns, keys, strict=True):
        if key in LABEL_HEADERS:
            return [column]
    if len(columns) < 4:
        return columns[:1]  # the caller reports the size
    if not options.is_legacy and (evident := _find_evident_labels(keys, sample, columns)):
        return evident
    if is_all_values:
        return []
    has_pixel_count = infer_flat_shape(len(columns) - 1, options.row_shape) is not None
    if not has_pixel_count and (options.is_legacy or options.row_shape):
        return columns[:1]

    first, last = (
        _measure_value_likeness(*([cells[c] for cells in sample] for c in end_and_neighbor))
        for end_and_neighbor in (columns[:2], columns[:-3:-1])
    )
    if not has_pixel_count and first == last == 1:
        return []
    if abs(first - last) < _MIN_SIMILARITY_GAP:
        if options.ignores_labels:
            return []
        raise UserError(
            f"Cannot tell whether the label is the first or the last column of {origin}. "
            "Give --label_column first, last or none."
        )
    return [columns[0] if first < last else columns[-1]]


def _find_evident_labels(keys: list[str], sample: list[list[str]], columns: list[int]) -> list[int]:
    """Return the columns that their headers or their kind of value set apart from the others."""
    named = [
        column
        for column, key in zip(columns, keys, strict=True)
        if key and (_INDICATOR_HEADER.fullmatch(key) or not re.search(r"\d", key))
    ]
    if 0 < len(named) < len(columns) / 2:  # values have numbered headers
        binary = [c for c in named if all(parse_indicator(row[c]) is not None for row in sample)]
        return binary if len(binary) > 1 else named[:1]

    def count_fractions(column: int) -> int:
        values = (row[column].replace(",", ".") for row in sample if NUMBER.fullmatch(row[column]))
        return sum(not float(value).is_integer() for value in values)

    return [
        end
        for end, neighbor in (columns[:2], columns[:-3:-1])
        if count_fractions(end) == 0 and count_fractions(neighbor) > len(sample) / 2
        if len(sample) < 8 or len({row[end] for row in sample}) < len(sample)  # not an id
    ][:1]


def _measure_value_likeness(cells: list[str], neighbors: list[str]) -> float:
    """Return 0 to 1: a pixel or sample resembles the one beside it, and a label does not."""
    try:
        own, near = (
            np.array([cell.replace(",", ".") for cell in column], float)
            for column in (cells, neighbors)
        )
    except ValueError:
        return 0.0 if not all(map(NUMBER.fullmatch, cells)) else 0.5
    if np.any(own != np.rint(own)):
        return 1.0
    likeness = float(np.mean(own == near))
    if own.std() and near.std():
        likeness = max(likeness, min(own.std(), near.std()) / max(own.std(), near.std()))
    return likeness
