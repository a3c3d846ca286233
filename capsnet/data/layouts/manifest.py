"""A manifest: a table that lists image files with their classes, splits or groups."""

import re
from collections.abc import Collection
from typing import NamedTuple

from capsnet.config.options.reader import ReaderOptions
from capsnet.data.io.columns import (
    LABEL_HEADERS,
    find_column,
    find_group_column,
    find_split_column,
    get_header_key,
    parse_indicator,
    parse_split_cell,
    select_label_column,
)
from capsnet.data.io.files import DatasetFile
from capsnet.data.io.sheets import LIST_SEPARATOR, Sheet
from capsnet.data.labels import get_class_key, is_missing_value
from capsnet.data.layouts.directories import Annotation, Label
from capsnet.data.layouts.file_index import FileIndex, has_image_suffix
from capsnet.errors import UserError
from capsnet.utils.text import format_truncated_list

_FILE_WORDS = ("file", "image", "img", "path", "name", "id")
_SAMPLE_ROWS = 200
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


class ManifestEntry(NamedTuple):
    """One row: its image, what it says of it, and its manifest and row index for messages."""

    image: DatasetFile
    annotation: Annotation
    manifest: Manifest
    row: int


class Manifest:
    """One table, and the meaning of its columns.

    Args:
        file: The file that holds it.
        sheet: Its rows.
        index: The images that it may list.
        options: Gives `label_column` and `group_column`.
    """

    def __init__(
        self, file: DatasetFile, sheet: Sheet, index: FileIndex, options: ReaderOptions
    ) -> None:
        self.file, self._sheet, self._index, self._options = file, sheet, index, options
        self._width = max(map(len, sheet.rows))
        self._rows = [cells + [""] * (self._width - len(cells)) for cells in sheet.rows]
        self._file_column = self._find_file_column()
        self._start = self._find_first_row()
        self.header = self._rows[self._start - 1] if self._start else [""] * self._width
        self._split_column = find_split_column(self.header)
        self._group_column = find_group_column(self.header, options)

    @property
    def lists_images(self) -> bool:
        """Whether a column names the images."""
        return self._file_column is not None

    @property
    def is_empty(self) -> bool:
        """Whether it has only a header."""
        return self._start >= len(self._rows)

    @property
    def has_label_header(self) -> bool:
        """Whether a header such as "label" says that a column holds the classes."""
        return find_column(self.header, LABEL_HEADERS) is not None

    @property
    def has_splits(self) -> bool:
        """Whether a column, or the name of the file or sheet, gives the split."""
        return self._split_column is not None or bool(self._sheet.split or self.file.split)

    @property
    def has_groups(self) -> bool:
        """Whether a column gives the patient or source."""
        return self._group_column is not None

    def locate_row(self, row: int) -> str:
        """Return "line N of FILE" for the index `row`."""
        return f"line {self._sheet.row_numbers[row]} of {self.file}"

    def find_declared_label_columns(self, classes: Collection[int | str]) -> list[int]:
        """Return the columns of `--label_column`, of a label header, or that name `classes`."""
        others = self._list_other_columns()
        headers = [self.header[column] for column in others]
        if (choice := self._options.label_column) and others:
            is_one_header = find_column(headers, [get_header_key(choice)]) is not None
            choices = [choice] if is_one_header else choice.split(",")
            return [others[select_label_column(each, headers, self.file)] for each in choices]
        if (index := find_column(headers, LABEL_HEADERS)) is not None:
            return [others[index]]
        for column in others if not self._start else ():
            if all(get_class_key(cells[column]) in classes for cells in self._rows):
                return [column]
        return []

    def infer_label_columns(self) -> list[int]:
        """Return the only remaining column, or the one-hot or multi-hot columns.

        Raises:
            UserError: If several columns could be the class.
        """
        others = self._list_other_columns()
        if len(others) < 2:
            return others
        rows = self._rows[self._start :]
        # A few other cells are errors in a one-hot column, which `list_entries` names.
        invalid_counts = {c: sum(parse_indicator(row[c]) is None for row in rows) for c in others}
        binary = [column for column in others if invalid_counts[column] <= len(rows) / 10]
        is_one_hot = all(sum(bool(parse_indicator(row[c])) for c in binary) == 1 for row in rows)
        if self._start and len(binary) > 1 and (binary == others or is_one_hot):
            return binary
        headers = format_truncated_list((self.header[column] for column in others), 8)
        choices = f": {headers}" if self._start else ""
        raise UserError(
            f"Cannot tell which column of {self.file} is the class{choices}. "
            "Name it with --label_column, or several one-hot columns with commas between."
        )

    def list_entries(self, label_columns: list[int], skipped: FileIndex) -> list[ManifestEntry]:
        """Return an entry for each row, except those that list one of the `skipped` images."""
        assert self._file_column is not None
        rows = range(self._start, len(self._rows))
        splits = [self._get_split(row) for row in rows]
        labels = self._list_labels(label_columns, splits)
        entries = []
        for row, split, label in zip(rows, splits, labels, strict=True):
            cells = self._rows[row]
            name = cells[self._file_column]
            images = self._index.find_images(name, self.file)
            is_optional = not (label_columns or self.has_splits)  # metadata of a larger dataset
            if not images and (is_optional or skipped.find_images(name, self.file)):
                continue
            if len(images) != 1:
                problem = f"could be {format_truncated_list(images)}" if images else "is not here"
                raise UserError(f"{self.locate_row(row)} lists '{name}', which {problem}.")
            group = None if self._group_column is None else cells[self._group_column]
            entries.append(ManifestEntry(images[0], Annotation(split, label, group), self, row))
        return entries

    def _get_split(self, row: int) -> str | None:
        if self._split_column is None:
            return self._sheet.split
        return parse_split_cell(self._rows[row][self._split_column], self.locate_row(row))

    def _list_labels(self, columns: list[int], splits: list[str | None]) -> list[Label | None]:
        rows = range(self._start, len(self._rows))
        if len(columns) != 1:
            return [self._parse_indicators(row, columns) if columns else None for row in rows]
        cells = [self._rows[row][columns[0]] for row in rows]
        if self._options.is_legacy:
            return list(cells)

        cells = [" ".join(_INVISIBLE.sub("", cell).split()) for cell in cells]
        keys = {cell: get_class_key(cell) for cell in set(cells)}
        is_signed = set(keys.values()) == {-1, 1}
        missing = {c for c in keys if is_missing_value(c) or (keys[c] == -1 and not is_signed)}
        # A whole split may be unlabeled, as a competition's test split is.
        labeled = {split for split, cell in zip(splits, cells, strict=True) if cell not in missing}
        unlabeled_rows = [
            row
            for row, split, cell in zip(rows, splits, cells, strict=True)
            if cell in missing and split in labeled
        ]
        if unlabeled_rows:
            row, count = unlabeled_rows[0], len(unlabeled_rows)
            name, cell = self._rows[row][self._file_column or 0], cells[row - self._start]
            raise UserError(
                f"{self.locate_row(row)} gives {name} no label: '{cell}' marks a missing value. "
                f"Label or remove the {count:,} row{'s' * (count > 1)} of this kind."
            )
        return [None if cell in missing else _split_labels(cell) for cell in cells]

    def _parse_indicators(self, row: int, columns: list[int]) -> Label:
        values = {self.header[c]: parse_indicator(self._rows[row][c]) for c in columns}
        for name, value in values.items():
            if value is None:
                raise UserError(f"The column {name} in {self.locate_row(row)} is neither 0 nor 1.")
        names = tuple(name for name, value in values.items() if value)
        return names[0] if len(names) == 1 else names

    def _find_file_column(self) -> int | None:
        """Row numbers can match files named 1.png as well, so the likeliest column is chosen."""
        sample = self._rows[:: 1 + len(self._rows) // _SAMPLE_ROWS]

        def rank_column(column: int) -> tuple[bool, bool, int]:
            cells = {row[column] for row in sample}
            key = get_header_key(self._rows[0][column])
            match_count = sum(bool(self._index.find_images(cell, self.file)) for cell in cells)
            has_suffixes = sum(map(has_image_suffix, cells)) > (len(sample) - 1) / 2
            is_row_number = not key and self._width > 1
            if is_row_number or not (has_suffixes or match_count > (len(sample) - 1) / 2):
                return False, False, 0
            return has_suffixes, any(word in key for word in _FILE_WORDS), match_count

        ranks = list(map(rank_column, range(self._width)))
        return ranks.index(max(ranks)) if ranks and any(max(ranks)) else None

    def _find_first_row(self) -> int:
        """Return the index of the row after the header, which is 0 if there is none."""
        for row, cells in enumerate(self._rows[:3]):
            names_image = self._file_column is not None and self._is_image(row, self._file_column)
            if find_column(cells, LABEL_HEADERS[:2]) is not None and not names_image:
                return row + 1
        return 0 if self._file_column is not None and self._is_image(0, self._file_column) else 1

    def _is_image(self, row: int, column: int) -> bool:
        name = self._rows[row][column]
        return has_image_suffix(name) or bool(self._index.find_images(name, self.file))

    def _list_other_columns(self) -> list[int]:
        return [
            column
            for column in range(self._width)
            if column not in (self._file_column, self._split_column, self._group_column)
            and (get_header_key(self.header[column]) or not self._start)  # not pandas' index
            and any(cells[column] for cells in self._rows[self._start :])
        ]


def _split_labels(cell: str) -> Label:
    """Return the labels in a cell such as "Effusion|Mass", or its only one."""
    if LIST_SEPARATOR not in cell:
        return cell
    labels = tuple(dict.fromkeys(filter(None, map(str.strip, cell.split(LIST_SEPARATOR)))))
    return labels[0] if len(labels) == 1 else labels
