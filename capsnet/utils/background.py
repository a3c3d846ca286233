"""Running file writes in order on a background thread."""

import collections
import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_MAX_PENDING_JOBS = 256


class JobQueue:
    """Runs jobs one at a time, in order. A job's exception is raised by a later call.

    Args:
        is_asynchronous: If false, `submit` runs each job at once on the calling thread.
    """

    def __init__(self, is_asynchronous: bool) -> None:
        self._executor = ThreadPoolExecutor(1) if is_asynchronous else None
        self._pending: collections.deque[Future[Any]] = collections.deque()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Schedule `function(*arguments)`. It blocks only if many jobs are pending."""
        if self._executor is None:
            function(*arguments)
            return
        while self._pending and (self._pending[0].done() or len(self._pending) > _MAX_PENDING_JOBS):
            self._pending.popleft().result()
        context = contextvars.copy_context()
        self._pending.append(self._executor.submit(context.run, function, *arguments))

    def wait_until_empty(self) -> None:
        """Block until every submitted job has finished."""
        while self._pending:
            self._pending.popleft().result()
