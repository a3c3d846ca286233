"""Terminal output: progress bars on a terminal, plain lines in a pipe, tables and JSON."""

import contextlib
import datetime
import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import rich.progress
from rich.console import Console
from rich.table import Column

from capsnet.utils import progress
from capsnet.utils.tables import format_csv_row, format_table
from capsnet.utils.text import escape_control_characters

_LINE_INTERVAL_SECONDS = 10


class Terminal(progress.Display):
    """Prints results on standard output.

    Args:
        machine_readable: Whether a program reads the output, so that messages and progress go
            to standard error.
    """

    def __init__(self, machine_readable: bool) -> None:
        self.output = sys.stdout
        self._console = Console(
            file=sys.stderr if machine_readable else sys.stdout,
            markup=False,
            emoji=False,
            highlight=False,
            soft_wrap=True,
        )
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(max_width=40)
            ),
            rich.progress.BarColumn(bar_width=None),
            rich.progress.TaskProgressColumn(),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            rich.progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
        )

    def log_info(self, text: str) -> None:
        self._console.print(escape_control_characters(text))

    def log_warning(self, text: str) -> None:
        self._console.print(escape_control_characters(f"Warning: {text}"), style="yellow")

    def print_json(self, value: Any) -> None:
        """Print `value` as one line of JSON."""
        print(json.dumps(value), file=self.output, flush=True)

    def print_table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print `rows` as aligned columns under `headers`."""
        print(format_table(headers, rows), file=self.output, flush=True)

    def print_csv_row(self, cells: Sequence[object]) -> None:
        """Print one CSV record, in which no text can be taken for a formula."""
        print(format_csv_row(cells), file=self.output)

    @contextlib.contextmanager
    def track_task(self, label: str, total: int | None, done: int = 0) -> Iterator[progress.Task]:
        if not self._console.is_interactive:
            yield _LineTask(self, label, total, done)
            return
        self._bars.start()
        label = escape_control_characters(label)
        task_id = self._bars.add_task(label, total=total, completed=done, status="")
        try:
            yield _BarTask(self._bars, task_id)
        finally:
            self._bars.remove_task(task_id)
            if not self._bars.tasks:
                self._bars.stop()


class _BarTask(progress.Task):
    def __init__(self, bars: rich.progress.Progress, task_id: rich.progress.TaskID) -> None:
        self._bars, self._task_id = bars, task_id

    def advance(self, amount: int = 1, status: str = "") -> None:
        self._bars.update(self._task_id, advance=amount, status=status)


class _LineTask(progress.Task):
    def __init__(self, terminal: Terminal, label: str, total: int | None, done: int) -> None:
        self._terminal, self._label, self._total, self._done = terminal, label, total, done
        self._printed_time, self._printed_done = time.monotonic(), done

    def advance(self, amount: int = 1, status: str = "") -> None:
        self._done += amount
        if (elapsed := time.monotonic() - self._printed_time) < _LINE_INTERVAL_SECONDS:
            return
        parts = [f"{self._label}: {self._done:,}", status]
        if self._total:
            rate = max(1, self._done - self._printed_done) / elapsed
            remaining = datetime.timedelta(seconds=round((self._total - self._done) / rate))
            parts[0] += f" of {self._total:,}"
            parts.append(f"{remaining} left")
        self._terminal.log_info("  ".join(filter(None, parts)))
        self._printed_time, self._printed_done = time.monotonic(), self._done
