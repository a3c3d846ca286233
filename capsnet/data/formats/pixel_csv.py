"""Delimited text with one image or signal per row, including the UCR archive's `.tsv` files."""

import re
import statistics
from typing import NamedTuple

import numpy as np

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.formats.ucr import fill_missing_samples
from capsnet.data.images.layout import infer_flat_shape
from capsnet.data.io.columns import (
    LABEL_HEADERS,
    find_column,
    find_group_column,
    find_split_column,
    get_header_key,
    infer_label_key,
    parse_indicator,
    parse_split_cell,
)
from capsnet.data.io.files import DatasetFile, create_ambiguous_split_error, select_one_per_split
from capsnet.data.io.tables import Table, is_manifest_table, is_table, is_ucr_table, read_table
from capsnet.data.labels import is_missing_value
from capsnet.data.layouts.numeric_rows import NUMBER, is_header_row, select_label_columns
from capsnet.data.raw import RawArrays, RawDataset
from capsnet.errors import UserError
from capsnet.utils import progress

_ROW_NUMBER_KEY = re.compile(r"(image|img|row|sample)?(id|index)?|unnamed0")
_SAMPLE_ROWS = 500
_MIN_PACKED_VALUES = 16


class _Columns(NamedTuple):
    """Column indices by role. If `is_packed`, one value column holds all of an example."""

    values: list[int]
    labels: list[int]
    split: int | None
    group: int | None
    is_packed: bool
    width: int


def select_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Select the CSV and TSV files."""
    return list(filter(is_table, files))


def read_files(files: list[DatasetFile], options: ReaderOptions) -> RawDataset:
    """Read the rows of `files`. A split column, or else a file's name, gives the split."""
    manifests = list(filter(is_manifest_table, files))
    if manifests == files or any("label" in file.name for file in manifests):
        read_table(manifests[0])  # which reports an empty file
        raise UserError(
            f"{manifests[0]} has too few columns for pixels. If it lists image files, give the "
            "directory that holds both it and them. Labels of pixel rows belong in those rows."
        )
    splits: dict[str, RawArrays] = {}
    class_names = None
    for file_split, file in select_one_per_split([f for f in files if f not in manifests]).items():
        arrays, class_names = _read_file(file, file_split, options)
        if repeated := arrays.keys() & splits.keys():
            raise create_ambiguous_split_error(min(repeated), [splits[min(repeated)].origin, file])
        splits |= arrays
    return RawDataset(splits, class_names)


def _read_file(
    file: DatasetFile, file_split: str, options: ReaderOptions
) -> tuple[dict[str, RawArrays], list[str] | None]:
    """Return the splits in `file`, and the class names if the labels are one-hot columns."""
    table = read_table(file)
    header = first if is_header_row(first := table.get_cells(0)) else None
    rows = range(1 if header else 0, len(table.lines))
    if not rows:
        raise UserError(f"{file} has a header but no images.")
    is_ucr = is_ucr_table(file) and not (header or options.is_legacy or options.row_shape)
    columns = _assign_columns(table, header, rows, is_ucr, options)
    values = (
        _read_packed(table, rows, columns)
        if columns.is_packed
        else _read_values(table, rows, columns, is_ucr)
    )
    layout = None
    if is_ucr:
        fill_missing_samples(values, file)
        has_pixel_values = values.min() >= 0 and values.max() <= 255 and not (values % 1).any()
        layout = None if has_pixel_values and infer_flat_shape(values.shape[1], None) else "nl"

    labels, class_names = None, None
    if len(columns.labels) > 1 and header:
        labels = _read_indicators(table, rows, columns.labels)
        class_names = [header[column] for column in columns.labels]
    elif columns.labels:
        labels = _read_labels(table, rows, columns.labels[0], options.is_legacy)
    groups = None if columns.group is None else np.array(_read_cells(table, rows, columns.group))
    if columns.split is None:
        return {file_split: RawArrays(file, values, labels, groups, layout=layout)}, class_names

    cells = zip(rows, _read_cells(table, rows, columns.split), strict=True)
    row_splits = np.array([parse_split_cell(cell, table.locate_row(row)) for row, cell in cells])
    splits = {}
    for split in np.unique(row_splits).tolist():
        ids = np.flatnonzero(row_splits == split)
        split_labels, split_groups = (None if x is None else x[ids] for x in (labels, groups))
        splits[split] = RawArrays(f"{file} ({split})", values[ids], split_labels, split_groups, ids)
    return splits, class_names


def _assign_columns(
    table: Table, header: list[str] | None, rows: range, is_ucr: bool, options: ReaderOptions
) -> _Columns:
    sample = [table.get_cells(row) for row in rows[:: 1 + len(rows) // _SAMPLE_ROWS]]
    # Spreadsheets save empty columns on either side.
    width = max(len(header or []), statistics.median_high(map(len, sample)))
    filled = [c for c in range(width) if any(c < len(cells) and cells[c] for cells in sample)]
    width = max(filled) + 1
    if header and len(header) < width:
        raise UserError(f"{table.locate_row(0)} has fewer headers than the rows have values.")
    if header and _ROW_NUMBER_KEY.fullmatch(get_header_key(header[filled[0]])):
        filled = filled[1:]
    sample = [cells for cells in sample if len(cells) >= width] or [[""] * width]
    headers = [] if options.is_legacy else header or []
    label_column = find_column(headers, LABEL_HEADERS)
    is_required = table.file.split != "test" and not options.label_column
    if label_column not in (None, *filled) and is_required:
        raise UserError(f"The class column of {table.file} is empty.")
    split, group = find_split_column(headers), find_group_column(headers, options)
    filled = [column for column in filled if column not in (split, group)]

    packed = [c for c in filled if len(_split_packed(sample[0][c])) >= _MIN_PACKED_VALUES]
    if len(packed) == 1 and len(filled) < _MIN_PACKED_VALUES:
        others = [column for column in filled if column not in packed]
        if len(others) > 1 or options.label_column:
            names = [header[column] if header else f"column {column + 1}" for column in others]
            key = infer_label_key(names, table.file, options)
            others = [others[names.index(key)]] if key else []
        return _Columns(packed, others, split, group, True, width)

    if is_ucr and not options.label_column:
        labels = filled[:1]
    else:
        labels = select_label_columns(header, sample, filled, table.file, options)
    values = [column for column in filled if column not in labels]
    if header and not infer_flat_shape(len(values), options.row_shape):
        numbered = [column for column in values if re.search(r"\d", header[column])]
        if len(numbered) > len(values) / 2 and len(numbered) < len(values):
            ignored = ", ".join(header[column] for column in values if column not in numbered)
            progress.log_info(f"Skipped these columns of {table.file}: {ignored}.")
            values = numbered
    if not values:
        raise UserError(f"{table.file} has no columns of pixels.")
    return _Columns(values, labels, split, group, False, width)


def _split_packed(cell: str) -> list[str]:
    return cell.strip("[]() ").replace(",", " ").split()


def _read_packed(table: Table, rows: range, columns: _Columns) -> np.ndarray:
    values = np.empty((0, 0), "float32")
    for index, cell in enumerate(_read_cells(table, rows, columns.values[0])):
        numbers = _split_packed(cell)
        if index == 0:
            values = np.empty((len(rows), len(numbers)), "float32")
        try:
            values[index] = np.array(numbers, "float32").reshape(values.shape[1])
        except ValueError:
            raise UserError(
                f"The pixels in {table.locate_row(rows[index])} are not {values.shape[1]:,} "
                "numbers, as those of the first row are."
            ) from None
    return values


def _read_values(table: Table, rows: range, columns: _Columns, allows_nan: bool) -> np.ndarray:
    lines = table.lines[rows.start :]
    if table.separator != ",":
        lines = [line.replace(",", ".") for line in lines]
    separator_counts = {line.count(table.separator) for line in lines}
    try:
        delimiter = None if table.separator == " " else table.separator
        values = np.loadtxt(
            lines, "float32", None, delimiter, usecols=columns.values, ndmin=2, quotechar='"'
        )
        if len(separator_counts) == 1 and (allows_nan or np.isfinite(values).all()):
            return values
    except ValueError:
        pass
    # The slow path names the faulty line, and parses what NumPy does not.
    return np.stack([_parse_row(table, row, columns, allows_nan) for row in rows])


def _parse_row(table: Table, row: int, columns: _Columns, allows_nan: bool) -> np.ndarray:
    cells, width = table.get_cells(row), columns.width
    if len(cells) < width or any(cells[width:]):
        raise UserError(
            f"{table.locate_row(row)} has {len(cells)} values, where others have {width}."
        )
    for column in columns.values:
        if not (NUMBER.fullmatch(cells[column]) or (allows_nan and cells[column] == "NaN")):
            raise UserError(
                f"Column {column + 1} in {table.locate_row(row)} is '{cells[column]}', "
                "not a number."
            )
    return np.array([cells[column].replace(",", ".") for column in columns.values], "float32")


def _read_cells(table: Table, rows: range, column: int) -> list[str]:
    def get_cell(row: int) -> str:
        line = table.lines[row]
        is_plain = '"' not in line and table.separator != " "
        cells = line.split(table.separator, column + 1) if is_plain else table.get_cells(row)
        return cells[column].strip() if column < len(cells) else ""

    return list(map(get_cell, rows))


def _read_indicators(table: Table, rows: range, columns: list[int]) -> np.ndarray:
    indicators = [list(map(parse_indicator, _read_cells(table, rows, c))) for c in columns]
    for column, values in zip(columns, indicators, strict=True):
        if None in values:
            location = table.locate_row(rows[values.index(None)])
            raise UserError(f"Column {column + 1} in {location} is neither 0 nor 1.")
    return np.array(indicators).T


def _read_labels(table: Table, rows: range, column: int, is_legacy: bool) -> np.ndarray:
    labels = _read_cells(table, rows, column)
    for row, label in zip(rows, labels, strict=True):
        if not label or (is_missing_value(label) and not is_legacy):
            raise UserError(f"{table.locate_row(row)} has no label.")
    words = [index for index, label in enumerate(labels) if not NUMBER.fullmatch(label)]
    if not words:
        return np.array([label.replace(",", ".") for label in labels], float)
    if len(words) == 1 and len(rows) > 2:  # a row of totals, or a typing error
        raise UserError(
            f"{table.locate_row(rows[words[0]])} has the label '{labels[words[0]]}' among numbers."
        )
    return np.array(labels if is_legacy else [" ".join(label.split()) for label in labels])
