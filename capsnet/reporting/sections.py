"""The parts of a report."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class SectionNotApplicableError(Exception):
    """A section does not apply to this run. The message is the reason that the page gives."""


class Table(NamedTuple):
    """A table on the page.

    Attributes:
        headers: The column headers.
        rows: The cells.
        title: The text that expands the table. Without one, it is always shown.
        name: If given, the table is also written as `<name>.csv` and `<name>.tex`.
    """

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str | None = "As a table"
    name: str | None = None


@dataclasses.dataclass
class Section:
    """One section of the page.

    Attributes:
        text: Its explanation.
        figures: The PNG files that it shows.
        table: Its table, if any.
        sliders: The data of the perturbation sliders.
        summary: Its entries in `report.json`.
    """

    text: str
    figures: list[Path] = dataclasses.field(default_factory=list)
    table: Table | None = None
    sliders: dict[str, Any] | None = None
    summary: dict[str, Any] = dataclasses.field(default_factory=dict)
