"""Table rendering in each format."""

import pytest

from capsnet.utils.tables import format_table


def test_plain_columns_are_aligned_and_numbers_keep_their_digits():
    text = format_table(["name", "x"], [["a\n\x1b", "0.50"], ["bcdefgh", 7]])
    assert text.splitlines() == ["name     x", "a \\x1b   0.50", "bcdefgh  7"]


@pytest.mark.parametrize(
    ("table_format", "cell", "expected"),
    [
        ("csv", "=1|<b>_$%", "'=1|<b>_$%"),
        ("markdown", "=1|<b>_$%", r"=1\|\<b\>\_\$%"),
        ("latex", "_$%", r"\_\$\%"),
        ("latex", "[1cm]", "{[}1cm]"),
    ],
)
def test_markup_in_a_cell_stays_text(table_format, cell, expected):
    assert expected in format_table(["name"], [[cell]], table_format)
