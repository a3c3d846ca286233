"""Rendering tables as plain text, Markdown, LaTeX or CSV. Cells always stay literal text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from capsnet.utils.text import escape_control_characters

TABLE_FORMATS = ("table", "markdown", "csv", "latex")

_TABULATE_FORMATS = {"table": "plain", "markdown": "github", "latex": "latex_booktabs"}
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
# After a row separator, LaTeX reads these as arguments of the separator.
_LATEX_ROW_ARGUMENT = re.compile(r"^( *)([\[*])", re.MULTILINE)
_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@]")


def format_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], table_format: str = "table"
) -> str:
    """Render a table.

    Args:
        headers: The column headers.
        rows: The cells, one sequence per row. They are converted with `str`.
        table_format: One of `TABLE_FORMATS`. "latex" needs the booktabs package.

    Returns:
        The lines of the table, without a final newline.
    """
    if table_format == "csv":
        return "\n".join(map(format_csv_row, (headers, *rows)))
    from tabulate import tabulate

    cells = [
        [" ".join(escape_control_characters(cell).split()) for cell in row]
        for row in (headers, *rows)
    ]
    if table_format == "markdown":
        cells = [[_MARKDOWN_SYNTAX.sub(r"\\\g<0>", cell) for cell in row] for row in cells]
    text = tabulate(cells[1:], cells[0], _TABULATE_FORMATS[table_format], disable_numparse=True)
    return _LATEX_ROW_ARGUMENT.sub(r"\1{\2}", text) if table_format == "latex" else text


def format_csv_row(cells: Iterable[object]) -> str:
    """Return one CSV record without its line terminator. None becomes an empty cell.

    A string that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(map(_escape_csv_cell, cells))
    return buffer.getvalue().removesuffix("\n")


def _escape_csv_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return escape_control_characters(f"'{cell}" if _SPREADSHEET_FORMULA.match(cell) else cell)
