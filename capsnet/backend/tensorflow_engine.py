"""Training on TensorFlow, on any `tf.distribute` strategy."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from capsnet.backend.engine import CompiledSteps, Engine, StepFunction, StepInputs, Tensors
from capsnet.backend.kernels import Tensor, uses_accelerator
from capsnet.backend.process_group import ProcessGroup
from capsnet.config.options.runtime import DeviceOptions
from capsnet.errors import UserError, WorkerLostError
from capsnet.utils import progress

_CONNECTION_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.UnavailableError,
)

# AutoGraph conversion is slow, and no traced function has tensor-dependent Python control flow.
_without_autograph = tf.autograph.experimental.do_not_convert

# The first strategy for each tuple of devices. A second one would reuse its collective keys.
_mirrored_strategies: dict[tuple[str, ...], tf.distribute.Strategy] = {}


def create_strategy(options: DeviceOptions, worker_count: int) -> tf.distribute.Strategy:
    """Return the strategy for `worker_count` processes, each with up to `num_gpu` GPUs."""
    if worker_count > 1:
        progress.log_info(f"Waiting for all {worker_count} workers to start.")
        return _create_multi_worker_strategy()
    gpus = tf.config.list_logical_devices("GPU")
    selected = tuple(gpu.name for gpu in gpus[: options.num_gpu])
    if len(selected) > 1:
        return tf.distribute.MirroredStrategy(selected)
    if gpus and not selected:
        raise UserError("TensorFlow already uses a GPU, so --num_gpu 0 needs a new process.")
    return tf.distribute.get_strategy()


@functools.cache
def _create_multi_worker_strategy() -> tf.distribute.Strategy:
    implementations = tf.distribute.experimental.CommunicationImplementation
    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=implementations.NCCL if has_gpu else implementations.RING
    )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise WorkerLostError(f"Distributed initialization failed: {cause}") from error


class _StrategyGroup(ProcessGroup):
    """The workers of a strategy."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        replica_ids = strategy.experimental_local_results(
            strategy.experimental_distribute_values_from_function(
                lambda replica: tf.constant(replica.replica_id_in_sync_group)
            )
        )
        self.local_device_count = len(replica_ids)
        self.size = strategy.num_replicas_in_sync // len(replica_ids)
        self.rank = int(replica_ids[0]) // len(replica_ids)

    def all_reduce_sum(self, value: Any) -> np.ndarray:
        value = np.asarray(value)
        if self.size == 1:
            return value

        def get_summand(replica: Any) -> tf.Tensor:
            is_first = replica.replica_id_in_sync_group % self.local_device_count == 0
            return tf.constant(value if is_first else np.zeros_like(value))

        summands = self._strategy.experimental_distribute_values_from_function(get_summand)
        return np.asarray(self._strategy.reduce("SUM", summands, axis=None))

    @contextlib.contextmanager
    def monitor_workers(self) -> Iterator[None]:
        try:
            yield
            self.synchronize_workers()  # an early exit would look like a failure to the others
        except _CONNECTION_ERRORS as error:
            if self.size == 1:
                raise
            raise WorkerLostError(
                "Another worker has stopped or is unreachable; its own output may say why. "
                "Restart all workers to resume from the last checkpoint."
            ) from error


class TensorFlowEngine(Engine):
    """On one GPU, several steps are one XLA program. Elsewhere, each step is one graph."""

    group: _StrategyGroup

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        if isinstance(strategy, tf.distribute.MirroredStrategy):
            strategy = _mirrored_strategies.setdefault(strategy.extended.worker_devices, strategy)
        self._strategy = strategy
        self.group = _StrategyGroup(strategy)
        self.device_count = strategy.num_replicas_in_sync
        # XLA cannot compile the merge calls through which replicas synchronize.
        self.fuses_steps = uses_accelerator() and self.device_count == 1

    def create_variable_scope(self) -> contextlib.AbstractContextManager[Any]:
        return self._strategy.scope()

    def compute_gradients(
        self, function: Callable[[], tuple[Tensor, Tensors]], variables: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Tensors]:
        with tf.GradientTape() as tape:
            loss, outputs = function()
        gradients = tape.gradient(loss, list(variables), unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, gradients)), outputs

    def average_over_devices(self, tensors: Any) -> Any:
        if self.device_count == 1:
            return tensors
        return tf.distribute.get_replica_context().all_reduce("MEAN", tensors)

    def place_variables(self, variables: Sequence[keras.Variable]) -> None:
        """A TensorFlow variable stays on the devices on which it was created."""

    def compile_steps(
        self, function: StepFunction, variables: Sequence[keras.Variable]
    ) -> CompiledSteps:
        if self.fuses_steps:
            loop = functools.partial(_run_loop, tf.function(function, autograph=False))
            compiled = tf.function(loop, autograph=False, jit_compile=True)
            return lambda inputs, count, constants: compiled(inputs, tf.constant(count), constants)

        @tf.function(autograph=False)
        def run_step(inputs: StepInputs, constants: Tensors) -> Tensors:
            examples, scalars = _select_step(inputs, 0)

            def select_shard(replica: Any) -> Tensors:
                count = self.group.local_device_count
                index = replica.replica_id_in_sync_group % count
                return {name: tf.split(array, count)[index] for name, array in examples.items()}

            shards = self._strategy.experimental_distribute_values_from_function(select_shard)
            outputs = self._strategy.run(_without_autograph(function), (shards, scalars, constants))
            first_outputs = self._strategy.experimental_local_results(outputs)[0]
            return {name: output[None] for name, output in first_outputs.items()}

        return lambda inputs, _, constants: run_step(inputs, constants)

    def copy_to_device(self, array: np.ndarray) -> Tensor:
        return tf.identity(array)

    def get_device_memory(self) -> int | None:
        return None  # TensorFlow reports only the memory in use

    def prefetch_inputs(
        self, load: Callable[[int], StepInputs], indices: range, thread_count: int
    ) -> Iterator[StepInputs]:
        if not indices:
            return iter(())
        structure = load(indices[0])
        arrays = tf.nest.flatten(structure)

        def load_tensors(index: tf.Tensor) -> StepInputs:
            # Through NumPy, so that the dataset is not copied into the graph.
            tensors = tf.numpy_function(
                lambda index: tf.nest.flatten(load(int(index))),
                [index],
                [tf.as_dtype(array.dtype) for array in arrays],
            )
            shaped = [tf.ensure_shape(t, a.shape) for t, a in zip(tensors, arrays, strict=True)]
            return tf.nest.pack_sequence_as(structure, shaped)

        dataset = tf.data.Dataset.range(indices.start, indices.stop)
        dataset = dataset.map(_without_autograph(load_tensors), thread_count, deterministic=True)
        options = tf.data.Options()
        options.autotune.enabled = False  # its thread can delay the iterator's end by a minute
        return iter(dataset.prefetch(1).with_options(options))


def _select_step(inputs: StepInputs, index: Any) -> StepInputs:
    return tf.nest.map_structure(lambda array: array[index], inputs)


def _run_loop(function: Any, inputs: StepInputs, count: tf.Tensor, constants: Tensors) -> Tensors:
    length = next(iter(inputs.scalars.values())).shape[0]
    step = function.get_concrete_function(*_select_step(inputs, 0), constants)
    stacked = {
        name: tf.zeros((length, *output.shape), output.dtype)
        for name, output in step.structured_outputs.items()
    }

    def run_step(index: tf.Tensor, stacked: Tensors) -> tuple[tf.Tensor, Tensors]:
        outputs = function(*_select_step(inputs, index), constants)
        return index + 1, {
            name: tf.tensor_scatter_nd_update(stacked[name], [[index]], output[None])
            for name, output in outputs.items()
        }

    return tf.while_loop(lambda index, _: index < count, run_step, (0, stacked))[1]
