"""Every model and routing on a GPU. The cases compile in parallel, and are timed one at a time."""

import contextlib
import itertools
import os
import statistics
from collections.abc import Iterator, Sequence

from utils.timing import common, models
from utils.timing.models import Case

CASES = [
    *(Case(batch_size=size) for size in (16, 128, 1024)),
    Case(settings={"precision": "float32"}),
    Case(classes=200),
    Case(224, 3, batch_size=64),
    *(
        Case(settings={"routing": name})
        for name in ("uniform", "em", "attention", "inverted", "self", "vb")
    ),
    *(Case(settings={"preset": name}) for name in ("fast", "best")),
    Case(224, 3, 200, 64, {"preset": "fast"}),
    *(Case(settings={"model": name}) for name in ("efficient", "cnn", "deepcaps")),
    Case(batch_size=16, settings={"model": "matrix"}),
    Case(batch_size=64, settings={"preset": "matrix_full"}),
]


def main(round_count: int, cases: Sequence[Case] = CASES) -> None:
    """Print the table of `cases`."""
    headers = [*models.CASE_HEADERS, "Step, ms", "Training, images/s", "Inference, images/s"]
    common.print_table(headers, _measure_rows(cases, round_count))


def _measure_rows(cases: Sequence[Case], round_count: int) -> Iterator[list[object]]:
    jobs = ("train", "infer")
    for group in itertools.batched(cases, 2 * (os.cpu_count() or 1), strict=False):
        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(models.start_worker(models.create_capsnet_jobs, case))
                for case in group
            ]
            for future in [w.submit(models.warm_up_job, job) for w in workers for job in jobs]:
                future.result()
            for case, worker in zip(group, workers, strict=True):
                training, inference = (
                    statistics.median(
                        worker.submit(models.measure_throughput, job).result()
                        for _ in range(round_count)
                    )
                    for job in jobs
                )
                step = f"{1e3 * case.batch_size / training:.2f}"
                yield [*case.format_cells(), step, f"{training:,.0f}", f"{inference:,.0f}"]
