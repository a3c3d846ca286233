"""Training on JAX. A step is one XLA program over the global batch, sharded among local devices."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from capsnet.backend.devices import list_gpus
from capsnet.backend.engine import CompiledSteps, Engine, StepFunction, StepInputs, Tensors
from capsnet.backend.kernels import Tensor, uses_accelerator
from capsnet.backend.process_group import ProcessGroup
from capsnet.config.options.runtime import DeviceOptions


class JaxEngine(Engine):
    """Runs stateful Keras code as pure functions, through `keras.StatelessScope`."""

    def __init__(self, options: DeviceOptions) -> None:
        self._devices = list_gpus(options) or jax.local_devices(backend="cpu")
        self.group = ProcessGroup()
        self.device_count = len(self._devices)
        self.fuses_steps = uses_accelerator()
        mesh = Mesh(np.array(self._devices), ("batch",))
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._sharded = NamedSharding(mesh, PartitionSpec(None, "batch"))
        self._traced_variables: Sequence[keras.Variable] = ()

    def create_variable_scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def compute_gradients(
        self, function: Callable[[], tuple[Tensor, Tensors]], variables: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Tensors]:
        differentiated = set(map(id, variables))
        others = [v for v in self._traced_variables if id(v) not in differentiated]
        other_values = [variable.value for variable in others]

        def run_stateless(values: list[Tensor]) -> tuple[Tensor, Any]:
            mapping = list(zip([*variables, *others], [*values, *other_values], strict=True))
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                loss, outputs = function()
            return loss, (outputs, [scope.get_current_value(variable) for variable in others])

        gradients, (outputs, updated) = jax.grad(run_stateless, has_aux=True)(
            [variable.value for variable in variables]
        )
        for variable, value in zip(others, updated, strict=True):
            variable.assign(value)
        return gradients, outputs

    def average_over_devices(self, tensors: Any) -> Any:
        return tensors  # they are already over the global batch

    def place_variables(self, variables: Sequence[keras.Variable]) -> None:
        for variable in variables:
            variable.assign(jax.device_put(variable.value, self._replicated))

    def compile_steps(
        self, function: StepFunction, variables: Sequence[keras.Variable]
    ) -> CompiledSteps:
        def run_steps(
            values: list[Tensor], inputs: StepInputs, is_active: Tensor, constants: Tensors
        ) -> tuple[list[Tensor], Tensors]:
            def run_step(values: list[Tensor], step: Any) -> tuple[list[Tensor], Tensors]:
                (examples, scalars), is_step_active = step
                with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                    outputs = function(examples, scalars, constants)
                # A fixed trip count keeps the host out of the loop, so padding steps are masked.
                pairs = zip(variables, values, strict=True)
                updated = [
                    jnp.where(is_step_active, scope.get_current_value(v), x) for v, x in pairs
                ]
                return updated, outputs

            self._traced_variables = variables
            with jax.default_matmul_precision("highest"):
                # XLA on a CPU runs the convolutions inside a loop on one thread.
                return jax.lax.scan(
                    run_step, values, (inputs, is_active), unroll=len(is_active) == 1
                )

        compiled = jax.jit(run_steps, donate_argnums=0, out_shardings=self._replicated)

        def call_compiled(inputs: StepInputs, step_count: int, constants: Tensors) -> Tensors:
            length = len(next(iter(inputs.scalars.values())))
            values = jax.device_put([variable.value for variable in variables], self._replicated)
            values, outputs = compiled(
                values, self._copy_inputs(inputs), np.arange(length) < step_count, constants
            )
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
            return outputs

        return call_compiled

    def copy_to_device(self, array: np.ndarray) -> Tensor:
        return jax.device_put(array, self._replicated)

    def get_device_memory(self) -> int | None:
        return (self._devices[0].memory_stats() or {}).get("bytes_limit")

    def prefetch_inputs(
        self, load: Callable[[int], StepInputs], indices: range, thread_count: int
    ) -> Iterator[StepInputs]:
        pending: collections.deque[Future[StepInputs]] = collections.deque()
        with ThreadPoolExecutor(thread_count) as pool:
            for index in indices:
                pending.append(pool.submit(lambda index: self._copy_inputs(load(index)), index))
                if len(pending) > thread_count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _copy_inputs(self, inputs: StepInputs) -> StepInputs:
        return jax.device_put(inputs, StepInputs(self._sharded, self._replicated))
