"""Deferring SIGINT and SIGTERM until the current step can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def defer_signals(callback: Callable[[], None] = lambda: None) -> Iterator[threading.Event]:
    """Yield an event that SIGINT or SIGTERM sets, after which `callback` is called.

    A second SIGINT interrupts at once. A second SIGTERM does not, as schedulers send several.
    """
    received = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.getsignal(number) for number in signals}

    def restore_handler(number: signal.Signals) -> None:
        signal.signal(number, previous_handlers[number] or signal.SIG_DFL)

    def handle_signal(number: int, frame: FrameType | None) -> None:
        received.set()
        callback()
        if number == signal.SIGINT:
            restore_handler(signal.SIGINT)

    for number in signals:
        signal.signal(number, handle_signal)
    try:
        yield received
    finally:
        for number in signals:
            restore_handler(number)
