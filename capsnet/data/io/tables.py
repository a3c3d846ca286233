"""Finding the table in a CSV file as people and spreadsheets save it."""

import csv
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import charset_normalizer

from capsnet.data.images.decoding import IMAGE_SUFFIXES
from capsnet.data.io.files import DatasetFile, open_decompressed, read_decompressed
from capsnet.errors import UserError

TABLE_SUFFIXES = tuple(
    f".{kind}{compression}" for kind in ("csv", "tsv") for compression in ("", ".gz", ".bz2")
)
_SEPARATORS = "\t;,|"
_SAMPLE_LINES = 50
_MIN_PIXEL_COLUMNS = 15
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save
_TEXT_EXPANSION = 4  # the text, its lines, and float32 values
LINE_BREAK = re.compile(r"\r\n|\r|\n")
_MAX_LINES_PER_CELL = 100


@dataclass(frozen=True)
class Table:
    """The lines of a table, including its header, without titles, comments and empty rows."""

    file: DatasetFile
    separator: str
    lines: list[str]
    line_numbers: list[int]

    def get_cells(self, row: int) -> list[str]:
        """Return the cells of the line at the index `row`, without quotes and padding."""
        try:
            reader = csv.reader([self.lines[row]], delimiter=self.separator, skipinitialspace=True)
            return [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise UserError(f"Cannot read {self.locate_row(row)}: {error}.") from error

    def locate_row(self, row: int) -> str:
        """Return "line N of FILE" for the index `row`."""
        return f"line {self.line_numbers[row]} of {self.file}"


def is_table(file: DatasetFile) -> bool:
    """Return whether `file` is a CSV or TSV file, other than a Kaggle sample submission."""
    return file.name.endswith(TABLE_SUFFIXES) and "submission" not in file.name


def is_ucr_table(file: DatasetFile) -> bool:
    """Return whether `file` is named as the UCR archive's are, such as GunPoint_TRAIN.tsv."""
    return file.parts[-1].endswith(("_TRAIN.tsv", "_TEST.tsv"))


def is_manifest_table(file: DatasetFile) -> bool:
    """Return whether `file` is a table that names images, or has too few columns for pixels."""
    if not is_table(file):
        return False
    with open_decompressed(file, "a CSV file") as stream:
        start = stream.read(1 << 16).lower().replace(b"\0", b"")
    max_separators = max(max(map(line.count, b"\t;,| ")) for line in start.splitlines() or [b""])
    names_images = any(suffix.encode() in start for suffix in (*IMAGE_SUFFIXES, ".npy"))
    return names_images or (max_separators < _MIN_PIXEL_COLUMNS and not is_ucr_table(file))


def read_text(file: DatasetFile, kind: str) -> str:
    """Return the contents of `file` in any usual encoding. An error says it is not `kind`."""
    data = read_decompressed(file, kind, _TEXT_EXPANSION)
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    if text is None:
        raise UserError(f"{file} is not a text file.")
    return str(text)


def read_table(file: DatasetFile) -> Table:
    """Read the delimited text `file`, and infer its separator and where its rows start."""
    numbered = [
        (number, line)
        for number, line in _iter_records(read_text(file, "a CSV file"))
        if line.strip(_SEPARATORS + ' "\x1a\xa0')
    ]
    if not numbered:
        raise UserError(f"{file} is empty.")

    sample = [line for _, line in numbered[:: 1 + len(numbered) // _SAMPLE_LINES]]

    def get_median_width(separator: str) -> int:
        return statistics.median_high(_count_filled_cells(line, separator) for line in sample)

    # Commas may be decimal marks, so they only count when no other separator is about as common.
    widths = {separator: get_median_width(separator) for separator in _SEPARATORS}
    common = [s for s in _SEPARATORS if widths[s] > 1 and 2 * widths[s] >= max(widths.values())]
    everywhere = [s for s in _SEPARATORS if all(s in line for line in sample)]
    separator = (common or everywhere or [" "])[0]
    width = get_median_width(separator)

    def is_title(line: str) -> bool:
        return _count_filled_cells(line, separator) <= width // 2 and width > 1

    start = next(row for row, (_, line) in enumerate(numbered) if not is_title(line))
    rows = [(n, line) for n, line in numbered[start:] if not (line[0] == "#" and is_title(line))]
    return Table(file, separator, [line for _, line in rows], [number for number, _ in rows])


def _iter_records(text: str) -> Iterator[tuple[int, str]]:
    """Yield each record's line number and text. A quoted cell may contain line breaks."""
    lines = LINE_BREAK.split(text)
    index = 0
    while index < len(lines):
        end = index
        if lines[index].count('"') % 2 and re.search(r'(^|[\t;,|]) *"([^"]|"")*$', lines[index]):
            following = range(index + 1, min(len(lines), index + _MAX_LINES_PER_CELL))
            end = next((other for other in following if lines[other].count('"') % 2), index)
        yield index + 1, " ".join(lines[index : end + 1])
        index = end + 1


def _count_filled_cells(line: str, separator: str) -> int:
    return sum(1 for cell in line.split(separator) if cell.strip(' "'))
