"""Training and inference throughput, beside the reference implementation where it applies.

Each implementation has its own process, so that its peak memory is its own. They are timed
alternately, and the results are medians over the rounds.
"""

import contextlib
import dataclasses
import functools
import itertools
import multiprocessing
import resource
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import capsnet
from capsnet.backend.startup import initialize_backend
from capsnet.data.info import DatasetInfo
from capsnet.utils.shapes import format_shape
from utils.timing import common

#: "train" and "infer": each processes some images, waits for the device and returns their count.
type Jobs = dict[str, Callable[[], int]]
type JobFactory = Callable[[Case], Jobs]

_ROUND_SECONDS = 0.7
_MAX_REFERENCE_SIDE = 48  # above that, capsnet is no longer the paper's model
_STEP_COUNT = 50_000
_jobs: Jobs = {}


@dataclasses.dataclass(frozen=True)
class Case:
    """An input shape, and the settings of the model to time on it."""

    side: int = 28
    channels: int = 1
    classes: int = 10
    batch_size: int = 128
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def create_examples(self, batch_count: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return random uint8 images and their labels."""
        random, count = np.random.default_rng(0), batch_count * self.batch_size
        images = random.integers(0, 256, (count, self.side, self.side, self.channels), np.uint8)
        return images, random.integers(0, self.classes, count, np.int32)

    def format_cells(self) -> list[object]:
        """Return the table cells that identify it."""
        flags = " ".join(f"`--{name} {value}`" for name, value in self.settings.items())
        shape = format_shape((self.side, self.side, self.channels))
        return [shape, self.classes, self.batch_size, flags]


CASE_HEADERS = ["Images", "Classes", "Batch", "Flags"]
_FLOAT32 = {"precision": "float32"}
CASES = [
    *(Case(batch_size=size, settings=_FLOAT32) for size in (1, 16, 128, 512)),
    Case(32, 3, settings=_FLOAT32),
    Case(41, 2, 7, 50, _FLOAT32),
    Case(classes=200, batch_size=16, settings=_FLOAT32),
    Case(224, 3, batch_size=16),
    Case(224, 3, 200, 16, {"model": "compact"}),
    *(
        Case(settings={"routing": name})
        for name in ("uniform", "em", "attention", "inverted", "self", "vb")
    ),
    Case(settings={"bits": 4}),
    *(Case(settings={"preset": name}) for name in ("fast", "best")),
    *(Case(settings={"model": name}) for name in ("efficient", "cnn", "deepcaps")),
    Case(batch_size=16, settings={"model": "matrix"}),
]


def create_capsnet_jobs(case: Case) -> Jobs:
    """Training includes the input pipeline. Inference goes through `Predictor.predict`."""
    from capsnet.backend.devices import resolve_precision, restrict_devices
    from capsnet.backend.engine import create_engine
    from capsnet.inference.saved_run import create_frozen_predictor
    from capsnet.training.inputs import TrainingInputs
    from capsnet.training.objective import Objective
    from capsnet.training.schedule import Schedule
    from capsnet.training.step import TrainStep

    config = capsnet.Config(batch_size=case.batch_size, flip=True, **case.settings)
    restrict_devices(config)
    engine = create_engine(config)
    images, labels = case.create_examples(16 if engine.fuses_steps else 4)
    info = DatasetInfo(images.shape[1:], tuple(map(str, range(case.classes))))
    with engine.create_variable_scope():
        model = capsnet.models.build_model(
            config, info, resolve_precision(config.precision, config)
        )
        train_step = TrainStep(model, Objective(config, info), config, engine)
    split = capsnet.data.Split(images, labels[:, None], case.classes)
    schedule = Schedule(_STEP_COUNT, _STEP_COUNT, 100, 500, _STEP_COUNT)
    inputs = TrainingInputs(split, info, config, schedule, engine, train_step.is_fused)
    calls = inputs.iterate_calls(0, lambda step: train_step.get_scalars(step, _STEP_COUNT))

    def run_training() -> int:
        step_count = 0
        for step_inputs, count in itertools.islice(calls, 2 if engine.fuses_steps else 1):
            outputs = train_step(step_inputs, 0, count, inputs.constants)
            step_count += count
        np.asarray(outputs["total_loss"])
        return step_count * case.batch_size

    @functools.cache
    def load_predictor() -> Any:
        return create_frozen_predictor(capsnet.models.build_model(config, info), config)

    batch = images if engine.fuses_steps else images[: case.batch_size]
    return {"train": run_training, "infer": lambda: len(load_predictor().predict(batch))}


def create_reference_jobs(case: Case) -> Jobs:
    """The same jobs for the paper's formulas in Keras's own layers, on TensorFlow."""
    import tensorflow as tf

    from utils.baseline import ReferenceCapsNet

    images, labels = case.create_examples()
    model = ReferenceCapsNet(images.shape[1:], case.classes)
    train, infer = (tf.function(job, autograph=False) for job in (model.train_batch, model))
    return {
        "train": lambda: train(images, labels).numpy().size * len(images),
        "infer": lambda: len(infer(images).numpy()),
    }


def start_worker(create_jobs: JobFactory, case: Case) -> ProcessPoolExecutor:
    """Return the process of one implementation. Submit `measure_throughput` to it."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, _initialize_worker, (create_jobs, case))


def measure_throughput(job: str) -> float:
    """In a worker, return the images per second of `job`."""
    return _jobs[job]() / common.measure_seconds_per_call(_jobs[job], _ROUND_SECONDS)


def warm_up_job(job: str) -> None:
    """In a worker, run `job` once so that it is compiled."""
    _jobs[job]()


def compare_implementations(
    factories: Sequence[JobFactory], case: Case, round_count: int
) -> np.ndarray:
    """Return a row per implementation: training images/s, peak GB, and inference images/s."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(start_worker(factory, case)) for factory in factories]
        for future in [worker.submit(warm_up_job, "train") for worker in workers]:
            future.result()

        def measure_medians(job: str) -> list[float]:
            rounds = [
                [worker.submit(measure_throughput, job).result() for worker in workers]
                for _ in range(round_count)
            ]
            return list(map(statistics.median, zip(*rounds, strict=True)))

        training = measure_medians("train")
        peaks = [worker.submit(_get_peak_gigabytes).result() for worker in workers]
        return np.transpose([training, peaks, measure_medians("infer")])


def main(round_count: int, cases: Iterable[Case] = CASES) -> None:
    """Print the table of `cases`."""
    headers = [*CASE_HEADERS, "Training, images/s", "Peak GB", "Inference, images/s"]
    common.print_table(headers, _measure_rows(cases, round_count))


def _initialize_worker(create_jobs: JobFactory, case: Case) -> None:
    initialize_backend()
    _jobs.update(create_jobs(case))


def _get_peak_gigabytes() -> float:
    return common.convert_rss_to_gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _measure_rows(cases: Iterable[Case], round_count: int) -> Iterator[list[object]]:
    for case in cases:
        has_reference = case.settings == _FLOAT32 and case.side <= _MAX_REFERENCE_SIDE
        factories = [create_capsnet_jobs, create_reference_jobs][: 1 + has_reference]
        actual, *reference = compare_implementations(factories, case, round_count)
        cells = [f"{actual[0]:,.0f}", f"{actual[1]:.2f}", f"{actual[2]:,.0f}"]
        if reference:
            ratios = actual / reference[0]
            cells = [f"{cell} ({ratio:.1f}x)" for cell, ratio in zip(cells, ratios, strict=True)]
        yield [*case.format_cells(), *cells]
