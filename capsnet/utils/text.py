"""Formatting users' text for messages and terminals."""

import re
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_control_characters(text: object) -> str:
    """Escape control characters, so that class and file names cannot control the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def format_truncated_list(items: Iterable[object], max_count: int = 4) -> str:
    """Join the first `max_count` of `items` with commas, and say how many more there are."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
