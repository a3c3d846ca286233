"""Parsing `--stack`, which describes a sequence of convolutions in a short string."""

import re
from typing import NamedTuple

_MAX_ENTRIES = 100
_MAX_WIDTH = 256
_CONVOLUTION = re.compile(r"(\d+(?:\.\d+)?)(?:k([13579]))?([ps]?)")
_EXPECTED = (
    f"up to {_MAX_ENTRIES} entries as in 1,2p,r,4s,r: a width of up to {_MAX_WIDTH} times "
    "--filters, then optionally a kernel size (k5) and p (max pooling) or s (stride 2); or, "
    "after the first, r (a residual block)"
)


class StackEntry(NamedTuple):
    """One convolution, or one residual block of two.

    Attributes:
        width: The output channels in multiples of `--filters`. None for a residual block.
        kernel_size: The side of the kernel.
        is_pooled: Whether 2x2 max pooling follows.
        stride: 1 or 2.
    """

    width: float | None
    kernel_size: int = 3
    is_pooled: bool = False
    stride: int = 1


def normalize_stack(value: object) -> str:
    """Return `value` with commas as separators. Hyphens also separate, which suits a sweep.

    Raises:
        ValueError: With a description of the expected form, if `value` is invalid.
    """
    text = ",".join(re.split(r"[\s,-]+", str(value).strip().lower()))
    parse_stack(text)
    return text


def parse_stack(text: str) -> list[StackEntry]:
    """Return the entries of the comma-separated `text`, or raise a `ValueError`."""
    entries: list[StackEntry] = []
    for token in text.split(","):
        match = _CONVOLUTION.fullmatch(token)
        if match and 0 < float(match[1]) <= _MAX_WIDTH:
            stride = 2 if match[3] == "s" else 1
            entries.append(StackEntry(float(match[1]), int(match[2] or 3), match[3] == "p", stride))
        elif token == "r" and entries:
            entries.append(StackEntry(None))
        else:
            raise ValueError(_EXPECTED)
    if len(entries) > _MAX_ENTRIES:
        raise ValueError(_EXPECTED)
    return entries
