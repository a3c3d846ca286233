"""The cluster of a multi-process job, from `TF_CONFIG` or from Slurm's environment variables."""

import itertools
import json
import os
import re
from typing import Any

from capsnet.errors import UserError

# Jobs that share a node start at different ports.
_FIRST_PORT, _PORT_BLOCK_COUNT, _PORT_BLOCK_SIZE = 20_000, 500, 16
_TF_CONFIG_EXAMPLE = (
    '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
)


def configure_cluster() -> int:
    """Set `TF_CONFIG` if this is one of several Slurm tasks, and return the worker count.

    Raises:
        UserError: If `TF_CONFIG` or Slurm's variables are invalid.
    """
    if "TF_CONFIG" not in os.environ and _is_slurm_step():
        os.environ["TF_CONFIG"] = json.dumps(get_slurm_cluster())
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = config.get("cluster", {})
        if unsupported := jobs.keys() - {"chief", "worker"}:
            raise ValueError(f"'{min(unsupported)}' tasks are not supported")
        if jobs and not 0 <= int(config["task"]["index"]) < len(jobs[config["task"]["type"]]):
            raise ValueError("its task is not in its cluster")
        return max(1, sum(map(len, jobs.values())))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"Cannot use TF_CONFIG: {cause}. It should look like {_TF_CONFIG_EXAMPLE}"
        ) from error


def get_slurm_cluster() -> dict[str, Any]:
    """Return the `TF_CONFIG` of this Slurm task. Workers are numbered node by node."""
    try:
        hosts = expand_hostlist(os.environ["SLURM_STEP_NODELIST"])
        task_counts = _get_task_counts()
        block = int(os.environ.get("SLURM_JOB_ID", 0)) % _PORT_BLOCK_COUNT
        workers = [
            f"{host}:{_FIRST_PORT + block * _PORT_BLOCK_SIZE + local_index}"
            for host, task_count in zip(hosts, task_counts, strict=True)
            for local_index in range(task_count)
        ]
        index = sum(task_counts[: int(os.environ["SLURM_NODEID"])])
        index += int(os.environ["SLURM_LOCALID"])
    except (KeyError, ValueError) as error:
        raise UserError(
            f"Cannot derive the cluster from Slurm's variables ({error}). Set TF_CONFIG instead."
        ) from error
    return {"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}}


def expand_hostlist(hostlist: str) -> list[str]:
    """Expand Slurm's compact form: 'a[9-10]-ib,b' becomes ['a9-ib', 'a10-ib', 'b']."""
    hosts = []
    for pattern in re.findall(r"(?:\[[^]]*\]|[^,[])+", hostlist):
        # The odd items are the contents of brackets.
        parts = re.split(r"\[([^]]*)\]", pattern)
        choices = [
            _expand_ranges(part) if index % 2 else [part] for index, part in enumerate(parts)
        ]
        hosts += ["".join(combination) for combination in itertools.product(*choices)]
    return hosts


def select_task_gpus[T](gpus: list[T]) -> list[T]:
    """Return this task's share of `gpus`, if Slurm shows a node's GPUs to all of its tasks."""
    if not _is_slurm_step() or len(gpus) != int(os.environ.get("SLURM_GPUS_ON_NODE", len(gpus))):
        return gpus
    if "SLURM_GPUS_PER_TASK" in os.environ:
        return gpus
    task_count = _get_task_counts()[int(os.environ.get("SLURM_NODEID", 0))]
    share = max(1, len(gpus) // task_count)
    start = int(os.environ.get("SLURM_LOCALID", 0)) * share % max(1, len(gpus))
    return gpus[start : start + share]


def _is_slurm_step() -> bool:
    """In an interactive `srun --pty` shell, the other tasks never run the command."""
    task_count = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    return task_count > 1 and "SLURM_PTY_PORT" not in os.environ


def _get_task_counts() -> list[int]:
    """Parse the tasks per node: '2(x3),1' becomes [2, 2, 2, 1]."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    return [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]


def _expand_ranges(ranges: str) -> list[str]:
    numbers = []
    for item in ranges.split(","):
        first, _, last = item.partition("-")
        numbers += [str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1)]
    return numbers
