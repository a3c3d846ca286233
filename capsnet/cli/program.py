"""Selecting and running a command, and converting failures to a message and an exit status."""

import contextlib
import os
import sys
from collections.abc import Sequence

from capsnet.backend.startup import initialize_backend, select_backend, wrap_out_of_memory_errors
from capsnet.cli.command import Invocation
from capsnet.cli.commands import compare, data, evaluate, export, predict, report, sweep, train
from capsnet.cli.flags import expand_flagfiles, parse_flags, parse_global_flags
from capsnet.cli.help import format_help
from capsnet.cli.terminal import Terminal
from capsnet.config.entry_points import load_entry_points
from capsnet.errors import JobError, UserError, create_unknown_name_error
from capsnet.plugins import load_plugin
from capsnet.utils import progress
from capsnet.utils.text import escape_control_characters
from capsnet.version import VERSION

COMMANDS = {
    module.COMMAND.name: module.COMMAND
    for module in (train, evaluate, predict, data, report, export, sweep, compare)
}

_EXIT_FAILURE, _EXIT_USAGE_ERROR, _EXIT_INTERRUPTED = 1, 2, 130
_HELP_FLAGS = {"-h", "--help", "--helpfull", "--helpshort"}
_PATH_ERRORS = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return its exit status."""
    try:
        with wrap_out_of_memory_errors():
            _run_command(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        return _report_error(str(error), _EXIT_USAGE_ERROR)
    except JobError as error:
        return _report_error(str(error), _EXIT_FAILURE)
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_FAILURE
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        is_usage_error = isinstance(error, _PATH_ERRORS)
        return _report_error(message, _EXIT_USAGE_ERROR if is_usage_error else _EXIT_FAILURE)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    return 0


def _report_error(message: str, status: int) -> int:
    print(f"error: {escape_control_characters(message)}", file=sys.stderr)
    return status


def _run_command(argv: list[str]) -> None:
    name = argv.pop(0) if argv and not argv[0].startswith("-") else None
    if name is not None and name not in COMMANDS:
        raise create_unknown_name_error("command", name, COMMANDS)
    if "--version" in argv:
        print(VERSION)
        return
    is_training, plugins, backend, argv = parse_global_flags(expand_flagfiles(argv))
    command = COMMANDS[name or "train"]
    if command is train.COMMAND and not is_training:
        command = evaluate.COMMAND
    if backend:
        select_backend(backend)
    if plugins:
        initialize_backend()  # silently, before a plugin imports it
    # Nothing that a plugin or a library prints may end up in output that a program reads.
    with contextlib.redirect_stdout(sys.stderr):
        load_entry_points()
        for plugin in plugins:
            load_plugin(plugin)
    if _HELP_FLAGS & set(argv):
        program = "python main.py" if sys.argv[0].endswith("main.py") else "capsnet"
        print(format_help(program, command, [] if name else COMMANDS.values()))
        return

    config, options, arguments = parse_flags(command, argv)
    config = config.replace(backend=backend) if backend else config
    terminal = Terminal(options.machine_readable)
    with progress.use_display(terminal), contextlib.redirect_stdout(sys.stderr):
        command.run(Invocation(config, options, arguments, terminal))
