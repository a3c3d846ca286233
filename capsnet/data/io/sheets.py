"""Reading CSV, JSON, JSON Lines, Excel and parquet tables as rows of text."""

import json
import statistics
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from capsnet.data.io.extras import import_extra
from capsnet.data.io.files import DatasetFile, parse_split_name
from capsnet.data.io.memory import check_fits_memory
from capsnet.data.io.tables import LINE_BREAK, read_table, read_text
from capsnet.errors import UserError
from capsnet.utils.parse_errors import wrap_parse_errors

SHEET_SUFFIXES = (".jsonl", ".ndjson", ".xlsx", ".xlsm", ".parquet")
#: Joins the items of a list in one cell.
LIST_SEPARATOR = "|"


class Sheet(NamedTuple):
    """One table of a file.

    Attributes:
        rows: The cells of each row, including any header.
        row_numbers: The number of each row in the file, for error messages.
        split: The split that the table's own name mentions, as an Excel sheet's may.
    """

    rows: list[list[str]]
    row_numbers: Sequence[int]
    split: str | None = None


def read_sheets(file: DatasetFile) -> list[Sheet]:
    """Return the tables in `file`, which is delimited text unless its suffix says otherwise."""
    if file.name.endswith((".jsonl", ".ndjson")):
        return [_read_json_lines(file)]
    if file.name.endswith(".json"):
        return _read_json(file)
    if file.name.endswith((".xlsx", ".xlsm")):
        return _read_workbook(file)
    if file.name.endswith(".parquet"):
        parquet = import_extra("pyarrow.parquet", "parquet", file)
        with wrap_parse_errors(file, "a parquet file"):
            return [_tabulate_records(enumerate(parquet.read_table(file.path).to_pylist(), 1))]
    table = read_table(file)
    return [Sheet(list(map(table.get_cells, range(len(table.lines)))), table.line_numbers)]


def _format_cell(value: Any) -> str:
    if isinstance(value, list):  # the leading separator keeps an empty list from being missing
        return "".join(LIST_SEPARATOR + _format_cell(item) for item in value) or LIST_SEPARATOR
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def _tabulate_records(numbered: Iterable[tuple[int, dict[str, Any]]]) -> Sheet:
    records = dict(numbered)
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [[_format_cell(record.get(key)) for key in header] for record in records.values()]
    return Sheet([header, *rows], [0, *records])


def _parse_json(text: str, location: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{location} is not valid JSON: {error}.") from error


def _read_json_lines(file: DatasetFile) -> Sheet:
    records = {}
    for number, line in enumerate(LINE_BREAK.split(read_text(file, "JSON Lines")), 1):
        if line.strip(" \t\r\x1a"):
            records[number] = _parse_json(line, f"line {number} of {file}")
            if not isinstance(records[number], dict):
                raise UserError(f"line {number} of {file} is not a JSON object.")
    if not records:
        raise UserError(f"{file} is empty.")
    return _tabulate_records(records.items())


def _read_json(file: DatasetFile) -> list[Sheet]:
    """Read a list of objects, {file: label}, or lists of files or objects by split or class."""
    contents = _parse_json(read_text(file, "JSON"), file)
    if isinstance(contents, list):
        contents = {"": contents}
    if not isinstance(contents, dict) or not contents:
        raise UserError(f"{file} holds no table.")
    lists = {key: value for key, value in contents.items() if isinstance(value, list) and value}
    if not lists:
        records = ({"file": name, "label": label} for name, label in contents.items())
        return [_tabulate_records(enumerate(records, 1))]
    sheets = []
    for key, items in lists.items():
        split = parse_split_name(key)
        label = {"label": key} if key and not split else {}
        objects = (item if isinstance(item, dict) else {"file": item} | label for item in items)
        sheets.append(_tabulate_records(enumerate(objects, 1))._replace(split=split))
    return sheets


def _read_workbook(file: DatasetFile) -> list[Sheet]:
    import openpyxl  # slow to import

    sheets = []
    with wrap_parse_errors(file, "an Excel workbook"), open(file.path, "rb") as stream:
        with zipfile.ZipFile(stream) as archive:
            check_fits_memory(file, 4 * sum(member.file_size for member in archive.infolist()))
        try:
            for worksheet in openpyxl.load_workbook(stream, read_only=True, data_only=True):
                worksheet.reset_dimensions()  # some programs store wrong ones
                rows = (list(map(_format_cell, row)) for row in worksheet.values)
                if numbered := {number: row for number, row in enumerate(rows, 1) if any(row)}:
                    sheet = _drop_titles(numbered)
                    sheets.append(sheet._replace(split=parse_split_name(worksheet.title)))
        except (KeyError, SyntaxError) as error:  # a missing part, or invalid XML
            raise ValueError(error) from error
    return sheets


def _drop_titles(numbered: dict[int, list[str]]) -> Sheet:
    widths = {number: sum(map(bool, row)) for number, row in numbered.items()}
    median_width = statistics.median_high(widths.values())
    start = next(number for number, width in widths.items() if width > median_width // 2)
    numbers = [number for number in numbered if number >= start]
    return Sheet([numbered[number] for number in numbers], numbers)
