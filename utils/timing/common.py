"""Clocks, peak memory and Markdown tables."""

import itertools
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

MAIN = [sys.executable, str(Path(__file__).parents[2] / "main.py")]
_BYTES_IN_RSS_UNIT = 1 if platform.system() == "Darwin" else 1024


def measure_seconds_per_call(job: Callable[[], object], min_seconds: float) -> float:
    """Return the mean time of `job` over `min_seconds`, after one warm-up call."""
    job()
    started = time.perf_counter()
    for calls in itertools.count(1):
        job()
        if (elapsed := time.perf_counter() - started) > min_seconds:
            return elapsed / calls
    raise AssertionError


def convert_rss_to_gigabytes(peak_rss: int) -> float:
    return peak_rss * _BYTES_IN_RSS_UNIT / 1e9


def measure_command(
    command: Sequence[object], directory: Path, expected_status: int = 0
) -> tuple[float, float, str]:
    """Run `command` in `directory`, and return its seconds, peak gigabytes and standard output."""
    started = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)),
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        output = "".join(process.stdout or ())
        _, wait_status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(wait_status) != expected_status:
        raise SystemExit(f"Unexpected exit status from {command}")
    return time.perf_counter() - started, convert_rss_to_gigabytes(usage.ru_maxrss), output


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def describe_machine() -> str:
    """Return the CPU's name and core count."""
    from capsnet.backend.hardware import get_cpu_name

    return f"{get_cpu_name()}, {multiprocessing.cpu_count()} cores"
