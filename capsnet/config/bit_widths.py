"""Parsing the values of `--bits` and `--layer_bits`."""

import re

from capsnet.errors import UserError

MAX_BITS = 16
_FLOAT_NAMES = ("float", "32")


def parse_bit_widths(text: str) -> list[int]:
    """Return the distinct bit widths in `text`: '1,2,4' gives [1, 2, 4]."""
    parts = text.replace(",", " ").split()
    if not parts or not all(map(_is_bit_width, parts)):
        raise UserError(
            f"--bits must be bit widths from 1 to {MAX_BITS}, as in 2,4,8, not {text!r}."
        )
    return list(dict.fromkeys(map(int, parts)))


def parse_layer_bits(text: str | None) -> dict[str, int | None]:
    """Return bit widths by layer name, with None for float, from 'conv1=8,conv2=float'."""
    widths: dict[str, int | None] = {}
    for part in filter(str.strip, re.split("[,;]", (text or "").lower())):
        name, _, width = (word.strip() for word in part.replace(":", "=").partition("="))
        if not (_is_bit_width(width) or width in _FLOAT_NAMES):
            raise UserError(
                f"--layer_bits must be like conv1=8,class_capsules=float, with bit widths "
                f"from 1 to {MAX_BITS}, not {text!r}."
            )
        widths[name] = None if width in _FLOAT_NAMES else int(width)
    return widths


def _is_bit_width(text: str) -> bool:
    return text.isdecimal() and 1 <= int(text) <= MAX_BITS
