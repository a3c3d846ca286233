"""Parsing and formatting image shapes."""

import re

type ImageShape = tuple[int, int, int]

MAX_SIDE = 4096


def format_shape(shape: tuple[int, ...]) -> str:
    """Return `shape` as text, such as "28x28x1"."""
    return "x".join(map(str, shape))


def parse_size(value: object) -> tuple[int, int]:
    """Return (height, width) from a side such as 64, or from text such as "48x64".

    Raises:
        ValueError: With a description of the expected form.
    """
    sizes = _parse_sizes(value, (1, 2), "a side or HEIGHTxWIDTH")
    return sizes[0], sizes[-1]


def parse_shape(value: object) -> ImageShape:
    """Return (height, width, channels) from text such as "28x28" or "32x32x3".

    Raises:
        ValueError: With a description of the expected form.
    """
    sizes = _parse_sizes(value, (2, 3), "HEIGHTxWIDTH or HEIGHTxWIDTHxCHANNELS")
    return sizes[0], sizes[1], sizes[2] if len(sizes) == 3 else 1


def _parse_sizes(value: object, counts: tuple[int, ...], expected_form: str) -> list[int]:
    parts = re.split(r"\s*[xX×*,]\s*", str(value).strip("()[] "))
    sizes = [int(part) if part.isdecimal() else 0 for part in parts]
    if len(sizes) not in counts or not all(1 <= size <= MAX_SIDE for size in sizes):
        raise ValueError(f"{expected_form}, each from 1 to {MAX_SIDE}")
    return sizes
