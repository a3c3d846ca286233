"""End-to-end times of each command, and of each export, on the paper's CapsNet."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import capsnet
from capsnet.backend.startup import initialize_backend
from capsnet.exporters.formats import get_export_format
from utils.timing import common

_DATASET_FLAG = "--dataset fashion-mnist"
_COMMANDS = [
    "--help",
    "--wrong_flag",
    f"data {_DATASET_FLAG}",
    f"train {_DATASET_FLAG} --steps 100 --run r",
    "eval --run r",
    "report --run r",
    "predict --run r images/0.png",
    "predict --run r images",
    "compare",
]
_PYTHON_PROGRAMS = {
    "Python: load the run, predict one image": (
        "import capsnet, numpy; capsnet.load('r').predict(numpy.zeros((28, 28), 'uint8'))"
    ),
    "Python: `import tensorflow` alone": "import os, tensorflow; os._exit(0)",
}
_EXPORTS = [
    "packed",
    "saved_model",
    "keras",
    "onnx",
    "litert",
    "litert --native_ops",
    "litert --int8",
]
_FILE_COUNT = 2000
_BATCH_SIZE = 128
_CALLS_PER_ROUND = 3

type Row = list[object]


def main(round_count: int) -> None:
    """Print the tables of commands and exports. Speeds are medians of `round_count` rounds."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        images, _ = capsnet.data.load("fashion-mnist-mini").splits["train"].arrays()
        (directory / "images").mkdir()
        for index, image in enumerate(images[:_FILE_COUNT]):
            Image.fromarray(image[..., 0]).save(directory / f"images/{index}.png")
        common.print_table(["Command", "Seconds", "Peak GB"], _time_commands(directory))
        headers = ["`--format`", "Bytes", "Accuracy", "Seconds to export", "Peak GB"]
        common.print_table(headers, _run_exports(directory))
        # Last, because a subprocess's peak memory starts at that of this process.
        headers = ["`--format`", "Batch size 1, ms", "Images/s", "Relative to `capsnet.load`"]
        common.print_table(headers, _time_exports(directory, images[:_BATCH_SIZE], round_count))


def _time_commands(directory: Path) -> Iterator[Row]:
    for arguments in _COMMANDS:
        status = 2 if arguments == "--wrong_flag" else 0
        seconds, peak_gb, _ = common.measure_command(
            [*common.MAIN, *arguments.split()], directory, status
        )
        yield [f"`{arguments}`", f"{seconds:.1f}", f"{peak_gb:.2f}"]
    prelude = f"import sys; sys.path.insert(0, {str(Path(common.MAIN[1]).parent)!r})"
    for name, program in _PYTHON_PROGRAMS.items():
        seconds, peak_gb, _ = common.measure_command(
            [sys.executable, "-c", f"{prelude}; {program}"], directory
        )
        yield [name, f"{seconds:.1f}", f"{peak_gb:.2f}"]
    yield ["`train`, to the end of its first step", f"{_time_first_step(directory):.1f}", ""]


def _time_first_step(directory: Path) -> float:
    """Return the seconds until the first step's row is in loss.csv."""
    run_path, start_time = Path(tempfile.mkdtemp(dir=directory), "run"), time.perf_counter()
    command = [*common.MAIN, *_DATASET_FLAG.split(), "--run", str(run_path)]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        while not (run_path / "results/loss.csv").exists():
            if process.poll() is not None:
                raise SystemExit(f"This command failed: {command}")
            time.sleep(0.02)
        process.kill()
        return time.perf_counter() - start_time


def _get_export_path(directory: Path, arguments: str) -> Path:
    return directory / f"export.{arguments.replace(' ', '')}"  # Keras needs the suffix .keras


def _run_exports(directory: Path) -> Iterator[Row]:
    for arguments in _EXPORTS:
        command = [*common.MAIN, "export", "--run", "r", "--json", "--format", *arguments.split()]
        output_flag = f"--output={_get_export_path(directory, arguments)}"
        seconds, peak_gb, output = common.measure_command([*command, output_flag], directory)
        metrics = json.loads(output)["export"]
        cells = f"{metrics['bytes']:,}", f"{metrics['accuracy']:.2%}", f"{seconds:.0f}"
        yield [f"`{arguments}`", *cells, f"{peak_gb:.2f}"]


def _time_exports(directory: Path, images: np.ndarray, round_count: int) -> Iterator[Row]:
    """Alternate each export with `capsnet.load`, and report medians."""
    initialize_backend()
    baseline = capsnet.load(directory / "logdir/r").predict
    for arguments in _EXPORTS:
        path = _get_export_path(directory, arguments)
        scorer = get_export_format(arguments.split()[0]).load(path)
        pairs = [
            (_time_call(baseline, images), _time_call(scorer, images)) for _ in range(round_count)
        ]
        yield [
            f"`{arguments}`",
            f"{1e3 * _time_call(scorer, images[:1]):.1f}",
            f"{len(images) / statistics.median(seconds for _, seconds in pairs):,.0f}",
            f"{statistics.median(expected / actual for expected, actual in pairs):.2f}",
        ]


def _time_call(scorer: Callable[[np.ndarray], object], images: np.ndarray) -> float:
    """Return the median seconds of a call, after one that warms up."""
    durations = []
    for _ in range(1 + _CALLS_PER_ROUND):
        start_time = time.perf_counter()
        scorer(images)
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])
