"""The child process that trains a sweep's runs, so that a crash stops only one of them.

One process trains run after run, because importing a framework takes as long as a short run.
The parent sends each run's settings as a line of JSON. The child answers with lines of JSON:
progress messages, then the outcome.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TextIO

import psutil

import capsnet
from capsnet.backend.startup import initialize_backend
from capsnet.config.schema import Config
from capsnet.errors import JobError, UnusedSettingError, UserError
from capsnet.plugins import get_loaded_plugins, load_plugin
from capsnet.utils import progress
from capsnet.utils.signals import defer_signals

# The frameworks keep compiled functions permanently, so a process that has grown is replaced.
_MAX_MEMORY_GROWTH_BYTES = 1 << 30


class TrainingFailure(NamedTuple):
    """Why a run failed.

    Attributes:
        message: For the user.
        unused_setting: The setting that was rejected as having no effect, if that is the cause.
    """

    message: str
    unused_setting: str | None = None


def train_in_process(settings: Mapping[str, Any]) -> TrainingFailure | None:
    """Train `Config(**settings)` in this process. Return None, or the expected kind of failure."""
    try:
        capsnet.train(Config(**settings))
    except UnusedSettingError as error:
        return TrainingFailure(str(error), error.setting)
    except (UserError, JobError, OSError) as error:
        return TrainingFailure(str(error))
    return None


class TrainingWorker:
    """A context manager for a child process, which is started on demand and after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._initial_memory: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_process()

    def train(self, settings: Mapping[str, Any]) -> TrainingFailure | None:
        """Like `train_in_process`, but in the child. Its progress goes to the current display.

        Raises:
            KeyboardInterrupt: After Ctrl-C or SIGTERM, once the child has saved its run.
        """
        process = self._process = self._process or _start_process()
        assert process.stdin and process.stdout
        with defer_signals(process.terminate) as interrupted:
            with contextlib.suppress(BrokenPipeError):  # then there is no outcome either
                print(json.dumps(settings), file=process.stdin, flush=True)
            outcome = _relay_messages(map(json.loads, _read_whole_lines(process.stdout)))
        if interrupted.is_set():
            raise KeyboardInterrupt
        if outcome is None:
            if (status := self._stop_process()) < 0:
                return TrainingFailure(f"It was killed by signal {-status}, perhaps out of memory.")
            return TrainingFailure(f"It crashed with exit status {status}; see the traceback.")

        self._initial_memory = self._initial_memory or outcome["memory"]
        if outcome["memory"] > self._initial_memory + _MAX_MEMORY_GROWTH_BYTES:
            self._stop_process()
        return outcome["failure"] and TrainingFailure(*outcome["failure"])

    def _stop_process(self) -> int:
        process, self._process, self._initial_memory = self._process, None, None
        if process is None:
            return 0
        with contextlib.suppress(BrokenPipeError), process:  # closes the pipes, then waits
            pass
        return process.returncode


def _start_process() -> subprocess.Popen[str]:
    # capsnet, and a plugin module beside the user's script, need not be installed.
    paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *get_loaded_plugins()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        encoding="utf-8",
    )


def _read_whole_lines(stream: Any) -> Iterator[str]:
    """A child that is killed may leave a partial last line."""
    return (line for line in stream if line.endswith("\n"))


def _relay_messages(messages: Iterator[list[Any]]) -> dict[str, Any] | None:
    """Display the child's progress. Return its outcome, or None if it exits without one."""
    tasks: list[tuple[progress.Task, contextlib.ExitStack]] = []
    with contextlib.ExitStack() as open_tasks:
        for message in messages:
            match message:
                case ["info", text]:
                    progress.log_info("\n".join(f"  {line}" for line in text.split("\n")))
                case ["warning", text]:
                    progress.log_warning(text)
                case ["start", *arguments]:
                    stack = open_tasks.enter_context(contextlib.ExitStack())
                    tasks.append((stack.enter_context(progress.track_task(*arguments)), stack))
                case ["advance", depth, amount, status]:
                    tasks[depth][0].advance(amount, status)
                case ["stop"]:
                    tasks.pop()[1].close()
                case ["outcome", outcome]:
                    return outcome
    return None


class _PipeDisplay(progress.Display):
    """Sends the child's progress to `_relay_messages`."""

    def __init__(self, pipe: TextIO) -> None:
        self._pipe = pipe
        self._depth = 0

    def send_message(self, *message: Any) -> None:
        self._pipe.write(json.dumps(message) + "\n")
        self._pipe.flush()

    def log_info(self, text: str) -> None:
        self.send_message("info", text)

    def log_warning(self, text: str) -> None:
        self.send_message("warning", text)

    @contextlib.contextmanager
    def track_task(self, label: str, total: int | None, done: int = 0) -> Iterator[progress.Task]:
        self.send_message("start", label, total and int(total), int(done))
        self._depth += 1
        try:
            yield _PipeTask(self, self._depth - 1)
        finally:
            self._depth -= 1
            self.send_message("stop")


class _PipeTask(progress.Task):
    def __init__(self, display: _PipeDisplay, depth: int) -> None:
        self._display, self._depth = display, depth

    def advance(self, amount: int = 1, status: str = "") -> None:
        self._display.send_message("advance", self._depth, int(amount), status)


def _serve_requests(plugins: list[str]) -> None:
    # Only messages go to the parent. What a library or a plugin prints goes to standard error.
    display = _PipeDisplay(os.fdopen(os.dup(1), "w", encoding="utf-8"))
    os.dup2(2, 1)
    with progress.use_display(display), contextlib.suppress(KeyboardInterrupt):
        for index, line in enumerate(sys.stdin):
            settings = json.loads(line)
            if index == 0:  # a plugin may import Keras, which fixes the backend
                initialize_backend(settings.get("backend"))
                for plugin in plugins:
                    load_plugin(plugin)
            failure = train_in_process(settings)
            memory = psutil.Process().memory_info().rss
            display.send_message("outcome", {"failure": failure, "memory": memory})


if __name__ == "__main__":
    _serve_requests(sys.argv[1:])
