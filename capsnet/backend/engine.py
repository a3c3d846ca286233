"""The interface through which one training step runs on either framework."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from capsnet.backend.cluster import configure_cluster
from capsnet.backend.kernels import Tensor, is_tensorflow
from capsnet.backend.process_group import ProcessGroup
from capsnet.config.schema import Config
from capsnet.errors import UserError

type Tensors = dict[str, Tensor]
#: (examples, scalars, constants) -> outputs. It may assign variables.
type StepFunction = Callable[[Tensors, Tensors, Tensors], Tensors]


class StepInputs(NamedTuple):
    """The inputs of consecutive steps. Every array has the step as its first axis.

    Attributes:
        examples: Arrays whose second axis is the batch, which is split among the devices.
        scalars: One value per step, which every device gets.
    """

    examples: dict[str, Any]
    scalars: dict[str, Any]


#: (inputs, step_count, constants) -> outputs, stacked by step. Runs the first `step_count` steps.
type CompiledSteps = Callable[[StepInputs, int, Tensors], Tensors]


class Engine(abc.ABC):
    """Compilation, gradients and collectives on the devices of one process.

    Attributes:
        group: The processes that train together.
        device_count: The devices of all processes, among which a batch is split.
        fuses_steps: Whether to run several steps per call, on data that stays on the device.
    """

    group: ProcessGroup
    device_count: int
    fuses_steps: bool

    @abc.abstractmethod
    def create_variable_scope(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which variables that the step assigns must be created."""

    @abc.abstractmethod
    def compute_gradients(
        self, function: Callable[[], tuple[Tensor, Tensors]], variables: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Tensors]:
        """Inside a step, differentiate the first result of `function` by `variables`.

        Returns:
            This device's gradients, and the second result of `function`.
        """

    @abc.abstractmethod
    def average_over_devices(self, tensors: Any) -> Any:
        """Inside a step, return the mean over all devices of the nested `tensors`."""

    @abc.abstractmethod
    def place_variables(self, variables: Sequence[keras.Variable]) -> None:
        """Put the values where a step leaves them, so that functions of them compile once."""

    @abc.abstractmethod
    def compile_steps(
        self, function: StepFunction, variables: Sequence[keras.Variable]
    ) -> CompiledSteps:
        """Compile a loop over `function`, which reads and assigns only `variables`."""

    @abc.abstractmethod
    def copy_to_device(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor that can be a constant of a step."""

    @abc.abstractmethod
    def get_device_memory(self) -> int | None:
        """Return the bytes of memory of one GPU, or None if that is unknown."""

    @abc.abstractmethod
    def prefetch_inputs(
        self, load: Callable[[int], StepInputs], indices: range, thread_count: int
    ) -> Iterator[StepInputs]:
        """Yield `load(index)` for `indices` in order, computed ahead on `thread_count` threads."""


def create_engine(config: Config, strategy: Any = None) -> Engine:
    """Return the engine for the active backend, after joining the cluster if there is one.

    Args:
        config: Gives `num_gpu` and `cache_dir`.
        strategy: A `tf.distribute.Strategy` to use in place of the automatic choice.
    """
    worker_count = 1 if strategy else configure_cluster()
    if is_tensorflow():
        from capsnet.backend.tensorflow_engine import TensorFlowEngine, create_strategy

        return TensorFlowEngine(strategy or create_strategy(config, worker_count))
    if strategy or worker_count > 1:
        raise UserError(
            "Training with several processes or a tf.distribute strategy needs --backend "
            "tensorflow. To run each process independently, set TF_CONFIG='{}'."
        )
    from capsnet.backend.jax_engine import JaxEngine

    return JaxEngine(config)
