"""Status messages and progress of long jobs. Without a display, messages go to `logging`."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar


class Task:
    """The progress of one job. This base class ignores it."""

    def advance(self, amount: int = 1, status: str = "") -> None:
        """Record that `amount` more units are done. `status` holds the latest metrics."""


class Display:
    """The default sink for messages and progress. The command line has one that prints."""

    def log_info(self, text: str) -> None:
        """Show a status message."""
        logging.getLogger("capsnet").info(text)

    def log_warning(self, text: str) -> None:
        """Show a message about something that the user may not have intended."""
        logging.getLogger("capsnet").warning(text)

    @contextlib.contextmanager
    def track_task(self, label: str, total: int | None, done: int = 0) -> Iterator[Task]:
        """Yield the `Task` of a job with `total` units, of which `done` are already complete."""
        yield Task()


class SilentDisplay(Display):
    """Discards all messages."""

    def log_info(self, text: str) -> None:
        pass

    log_warning = log_info


_display: ContextVar[Display] = ContextVar("display", default=Display())  # noqa: B039


@contextlib.contextmanager
def use_display(display: Display) -> Iterator[None]:
    """Send this context's messages and progress to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def log_info(text: str) -> None:
    """Call `Display.log_info` on the current display."""
    _display.get().log_info(text)


def log_warning(text: str) -> None:
    """Call `Display.log_warning` on the current display."""
    _display.get().log_warning(text)


def track_task(
    label: str, total: int | None, done: int = 0
) -> contextlib.AbstractContextManager[Task]:
    """Call `Display.track_task` on the current display."""
    return _display.get().track_task(label, total, done)
