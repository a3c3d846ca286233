"""Running a compiled function over any number of examples, with few distinct batch shapes."""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from capsnet.backend.functions import compile_function
from capsnet.backend.kernels import uses_accelerator
from capsnet.models import CapsuleModel

MAX_CPU_BATCH_SIZE = 128
MAX_ACCELERATOR_BATCH_SIZE = 1024
# Limits on a batch that is enlarged for an accelerator, in float32 values.
_MAX_INPUT_VALUES = 1 << 22
_MAX_WORKSPACE_VALUES = 1 << 30
_MAX_BATCH_SIZE_FACTOR = 8
# An accelerator is no faster on fewer examples than this.
_MIN_ACCELERATOR_BATCH_SIZE = 16
# On a CPU, compiling takes about as long as this many full batches.
_COMPILE_COST_IN_BATCHES = 1.5
_MAX_EXACT_BATCH_SIZES = 16

type Outputs = dict[str, Any]


def select_batch_size(model: CapsuleModel, training_batch_size: int) -> int:
    """Return the inference batch size for `model`, given one at which it can be trained.

    An accelerator needs larger batches to be busy, and inference keeps no activations for a
    backward pass. The batch size is therefore doubled there while the model is small enough.
    """
    batch_size = min(training_batch_size, MAX_CPU_BATCH_SIZE)
    if not uses_accelerator():
        return batch_size
    workspace_size = sum(
        layer.estimate_workspace_size((1, *input_shape[1:]))
        for layer in model.get_kernel_layers()
        if (input_shape := (layer.get_build_config() or {}).get("input_shape"))
    )
    limit = min(
        MAX_ACCELERATOR_BATCH_SIZE,
        _MAX_BATCH_SIZE_FACTOR * training_batch_size,
        _MAX_INPUT_VALUES // math.prod(model.dataset_info.image_shape),
        _MAX_WORKSPACE_VALUES // max(1, workspace_size),
    )
    while 2 * batch_size <= limit:
        batch_size *= 2
    return batch_size


class BatchedFunction:
    """A function of one batch, applied to arrays of any length.

    A short batch is padded with zeros to a size that is already compiled, because compiling takes
    as long as many batches. Each call reads the current values of `variables`.

    Args:
        function: Maps batches of the input arrays to a dict of tensors whose first axis is the
            batch. It must treat examples independently.
        variables: The variables that `function` reads.
        batch_size: The maximum number of examples in one call.
        max_pending_batches: How many batches an accelerator may run ahead of the consumer.

    Attributes:
        compiled_batch_sizes: The batch sizes that have been used so far.
    """

    def __init__(
        self,
        function: Callable[..., Outputs],
        variables: Sequence[keras.Variable],
        batch_size: int,
        max_pending_batches: int,
    ) -> None:
        self.compiled_batch_sizes: set[int] = set()
        self._compiled = compile_function(function, variables)
        self._batch_size = batch_size
        self._uses_accelerator = uses_accelerator()
        self._max_pending_batches = max_pending_batches if self._uses_accelerator else 0
        self._padding_counts: collections.Counter[int] = collections.Counter()

    def __call__(self, *arrays: np.ndarray) -> Iterator[Outputs]:
        """Yield each batch's outputs as NumPy arrays. Empty `arrays` give one empty batch."""
        # Dispatch is asynchronous, and only reading an output waits for the device.
        pending: collections.deque[tuple[Outputs, int]] = collections.deque()
        for start in range(0, max(1, len(arrays[0])), self._batch_size):
            batch = [array[start : start + self._batch_size] for array in arrays]
            example_count = len(batch[0])
            padded_size = self._select_padded_size(example_count)
            self.compiled_batch_sizes.add(padded_size)
            outputs = self._compiled(*(_pad_batch(array, padded_size) for array in batch))
            pending.append((outputs, example_count))
            if len(pending) > self._max_pending_batches:
                yield _fetch_outputs(*pending.popleft())
        while pending:
            yield _fetch_outputs(*pending.popleft())

    def _select_padded_size(self, example_count: int) -> int:
        compiled_sizes = [size for size in self.compiled_batch_sizes if size >= example_count]
        if self._uses_accelerator:
            if example_count <= _MIN_ACCELERATOR_BATCH_SIZE < self._batch_size:
                return min(compiled_sizes, default=_MIN_ACCELERATOR_BATCH_SIZE)
            return self._batch_size
        power_of_two = min(self._batch_size, 1 << max(0, example_count - 1).bit_length())
        if not compiled_sizes or example_count <= 1:
            return power_of_two
        # A size gets its own compilation once padding it has cost as much.
        self._padding_counts[example_count] += min(compiled_sizes) - example_count
        if self._padding_counts[example_count] <= _COMPILE_COST_IN_BATCHES * self._batch_size:
            return min(compiled_sizes)
        is_full = len(self.compiled_batch_sizes) >= _MAX_EXACT_BATCH_SIZES
        return min(power_of_two, *compiled_sizes) if is_full else example_count


def _pad_batch(batch: np.ndarray, size: int) -> np.ndarray:
    if len(batch) == size:
        return np.asarray(batch)
    padded = np.zeros((size, *batch.shape[1:]), batch.dtype)
    padded[: len(batch)] = batch
    return padded


def _fetch_outputs(outputs: Outputs, example_count: int) -> Outputs:
    return {name: np.asarray(output)[:example_count] for name, output in outputs.items()}
