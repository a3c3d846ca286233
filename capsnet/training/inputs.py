"""The inputs of each training step, as a function of the seed and the step."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from capsnet.backend.engine import Engine, StepInputs, Tensors
from capsnet.config.options.training import AugmentationOptions
from capsnet.config.schema import Config
from capsnet.data.augmentation import sample_augmentation
from capsnet.data.dataset import Split
from capsnet.data.info import DatasetInfo
from capsnet.data.sampling import BatchSampler
from capsnet.training.schedule import Schedule

_MAX_STEPS_PER_CALL = 50
_MAX_CALL_BYTES = 32 << 20
_MAX_PREFETCH_BYTES = 64 << 20
_MAX_RESIDENT_BYTES = 2 << 30
_MAX_RESIDENT_FRACTION = 0.25  # of the device's memory


class TrainingInputs:
    """Loads batches and augmentation parameters for calls of one or more steps.

    On an accelerator, a split that fits is copied to the device once, and a batch is indices.

    Args:
        split: The training split.
        info: Its specification.
        config: The run's settings.
        schedule: The run's length and validation interval, at which every call ends.
        engine: Gives this worker's rank, and the prefetching.
        can_fuse_steps: Whether the step allows several per call.

    Attributes:
        constants: The tensors that stay on the device.
        steps_per_call: The length of every `StepInputs`.
    """

    def __init__(
        self,
        split: Split,
        info: DatasetInfo,
        config: Config,
        schedule: Schedule,
        engine: Engine,
        can_fuse_steps: bool = True,
    ) -> None:
        self._split, self._info, self._config = split, info, config
        self._schedule, self._engine = schedule, engine
        self._augmentation = config.select(AugmentationOptions)
        self._sampler = BatchSampler(split, config.batch_size, config.seed)
        shard_size = config.batch_size // engine.group.size
        self._shard = slice(engine.group.rank * shard_size, (engine.group.rank + 1) * shard_size)

        self.constants: Tensors = {}
        if engine.fuses_steps and self._fits_on_device():
            self.constants["images"] = engine.copy_to_device(split.images[np.arange(len(split))])
        self._step_bytes = sum(array.nbytes for array in self.load_examples(0).values())
        self.steps_per_call = 1
        if engine.fuses_steps and can_fuse_steps:
            limit = max(1, min(_MAX_STEPS_PER_CALL, _MAX_CALL_BYTES // self._step_bytes))
            interval = schedule.get_next_validation(0)
            self.steps_per_call = math.ceil(interval / math.ceil(interval / limit))

    def iterate_calls(
        self, first_step: int, get_scalars: Callable[[int], dict[str, float]]
    ) -> Iterator[tuple[StepInputs, int]]:
        """Yield the prefetched inputs and the step count of each call, to the end of the run."""
        starts = [first_step]
        while (start := starts[-1]) < self._schedule.total_steps:
            starts.append(
                min(start + self.steps_per_call, self._schedule.get_next_validation(start))
            )

        def load_call(index: int) -> StepInputs:
            last_step = starts[index + 1] - 1  # repeated to fill a short call
            steps = [min(starts[index] + i, last_step) for i in range(self.steps_per_call)]
            examples, scalars = list(map(self.load_examples, steps)), list(map(get_scalars, steps))
            return StepInputs(
                {name: np.stack([each[name] for each in examples]) for name in examples[0]},
                {name: np.array([each[name] for each in scalars], "f4") for name in scalars[0]},
            )

        # Indices are cheap, so more threads would only contend for the interpreter.
        thread_count = 1 if self.constants else self._config.num_threads
        max_thread_count = _MAX_PREFETCH_BYTES // (self._step_bytes * self.steps_per_call)
        calls = self._engine.prefetch_inputs(
            load_call, range(len(starts) - 1), max(1, min(thread_count, max_thread_count))
        )
        yield from zip(calls, np.diff(starts).tolist(), strict=True)

    def load_examples(self, step: int) -> dict[str, np.ndarray]:
        """Return this worker's shard of the batch of `step`.

        Returns:
            `labels` [B, K]; `parts` [B, P, H, W, C], or `indices` [B] into `constants`; and the
            augmentation parameters, each [B, P, ...].
        """
        split, config = self._split, self._config
        indices = self._sampler.get_indices(step)
        if split.generator:
            parts, labels = split.generator(indices, np.random.RandomState([config.seed, step]))
            examples = {"parts": parts[self._shard], "labels": labels[self._shard]}
        else:
            indices = indices[self._shard]
            examples = {"labels": split.labels[indices]}
            if self.constants:
                examples["indices"] = indices.astype("int32")
            else:
                examples["parts"] = split.images[indices][:, None]

        # They are sampled for the global batch, so that sharding changes nothing.
        part_count = examples["parts"].shape[1] if "parts" in examples else 1
        parameters = sample_augmentation(
            self._augmentation,
            self._info,
            config.batch_size * part_count,
            config.seed,
            step,
            is_enabled=step < self._schedule.augmented_steps,
            crop=config.crop,
        )
        for name, values in parameters.items():
            examples[name] = values.reshape(-1, part_count, *values.shape[1:])[self._shard]
        return examples

    def _fits_on_device(self) -> bool:
        split, memory = self._split, self._engine.get_device_memory()
        limit = _MAX_RESIDENT_FRACTION * memory if memory else _MAX_RESIDENT_BYTES
        size = len(split) * split.images[np.arange(1)].nbytes
        # A streamed split passes through host memory on its way.
        fits_in_host = not split.streamed or size <= _MAX_RESIDENT_BYTES
        return not split.generator and size <= limit and fits_in_host
