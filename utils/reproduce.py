"""Reproduce the accuracy table: `python -m utils.reproduce [--only PATTERN] [-- FLAGS]`.

Each run is the command that a user would type, with FLAGS such as `--backend jax` appended.
Finished runs are not repeated, so give a new --logdir after changing the code.
"""

import argparse
import json
import re
import statistics
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from capsnet.runs.naming import sanitize_file_name
from utils.timing import common

_CIFAR = "cifar10-jpeg"
_HEADERS = ["`--dataset`", "Flags", "Parameters", "Test accuracy, %", "Seeds", "MSE"]


class Experiment(NamedTuple):
    """One row of the table."""

    dataset: str
    flags: str
    seed_count: int = 3


EXPERIMENTS = [
    Experiment("fashion-mnist", ""),
    Experiment("fashion-mnist", "--epoch 10"),
    Experiment("fashion-mnist", "--epoch 2"),
    Experiment("fashion-mnist", "--preset fast"),
    Experiment("mnist", "--preset fast"),
    Experiment("fashion-mnist", "--preset best"),
    Experiment("mnist", "--preset best"),
    Experiment(_CIFAR, "--preset best --flip"),
    Experiment("fashion-mnist", "--epoch 2 --precision bfloat16"),
    Experiment("fashion-mnist", "--preset fast --precision float32"),
    *(Experiment("fashion-mnist", f"--preset fast --bits {bits}") for bits in (4, 2, 1)),
    Experiment("fashion-mnist", "--preset fast --model cnn"),
    Experiment("fashion-mnist", "--preset fast --routing uniform"),
]


def run_experiment(
    experiment: Experiment, seed: int, options: argparse.Namespace
) -> dict[str, Any]:
    """Return the `metrics.json` of one seed, after training it if necessary."""
    name = f"{experiment.dataset} {experiment.flags} seed {seed}".replace("--", "")
    run_directory = Path(options.logdir).absolute() / sanitize_file_name(name)
    metrics_path = run_directory / "results/metrics.json"
    if not metrics_path.exists():
        dataset = options.cifar10_jpeg if experiment.dataset == _CIFAR else experiment.dataset
        arguments = [f"--dataset={dataset}", f"--seed={seed}", f"--run={run_directory}"]
        command = [*common.MAIN, *arguments, *experiment.flags.split(), *options.flags]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return json.loads(metrics_path.read_bytes())


def format_row(experiment: Experiment, results: Sequence[dict[str, Any]]) -> list[object]:
    """Return the table cells for the `results` of all seeds."""
    accuracies = [100 * metrics["test_accuracy"] for metrics in results]
    deviation = f" ± {statistics.stdev(accuracies):.2f}" if len(results) > 1 else ""
    return [
        experiment.dataset,
        experiment.flags and f"`{experiment.flags}`",
        f"{results[0]['parameters']:,}",
        f"{statistics.mean(accuracies):.2f}{deviation}",
        len(results),
        f"{statistics.mean(metrics['test_reconstruction_error'] for metrics in results):.4f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the dataset and flags to run")
    parser.add_argument("--logdir", default="logdir/reproduce")
    parser.add_argument("--jobs", type=int, default=1, help="runs in parallel; default: 1")
    parser.add_argument("--cifar10_jpeg", help="the directory of CIFAR-10 as JPEG files")
    parser.add_argument("flags", nargs="*", help="further flags for every run, after --")
    options = parser.parse_args()
    experiments = [
        experiment
        for experiment in EXPERIMENTS
        if (experiment.dataset != _CIFAR or options.cifar10_jpeg)
        and re.search(options.only, f"{experiment.dataset} {experiment.flags}")
    ]
    with ThreadPoolExecutor(options.jobs) as executor:
        futures = {
            experiment: [
                executor.submit(run_experiment, experiment, seed, options)
                for seed in range(experiment.seed_count)
            ]
            for experiment in experiments
        }
        rows = (
            format_row(experiment, [future.result() for future in seeds])
            for experiment, seeds in futures.items()
        )
        common.print_table(_HEADERS, rows)


if __name__ == "__main__":
    main()
