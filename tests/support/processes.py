"""Running the command line in a subprocess, and reading the files that it writes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.conftest import ROOT

_TIMEOUT_SECONDS = 300


def start_python(script, *args, **environment):
    inherited = {
        name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"
    }
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, args)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=inherited | {"PYTHONPATH": str(ROOT)} | environment,
    )


def start_cli(*args, before="", **environment):
    """`before` is Python code that runs first in the new process."""
    script = f"{before}\nfrom capsnet.cli import main\nraise SystemExit(main())"
    return start_python(script, *args, **environment)


def wait_for_exit(process, status=0):
    """Return the output, after asserting the exit status."""
    try:
        output, _ = process.communicate(timeout=_TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == status and "Traceback" not in output, output
    return output


def wait_until(condition, process):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read_csv_rows(path):
    header, *lines = Path(path).read_text().splitlines()
    return header, [tuple(map(float, line.split(","))) for line in lines]


def read_checkpoint_arrays(path):
    with np.load(path) as stored:
        return {name: stored[name] for name in stored if name != "state"}


def read_directory(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def make_debug_args(dataset, *args):
    return ("--dataset", dataset, "--preset", "debug", "--json", *args)
