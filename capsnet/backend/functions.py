"""Compiling and differentiating functions of a model whose weights they only read."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from capsnet.backend.kernels import Tensor, is_tensorflow, uses_accelerator


def compile_function(
    function: Callable[..., Any], variables: Sequence[keras.Variable]
) -> Callable[..., Any]:
    """Compile `function`, once for each input shape, with true float32 matrix products.

    Args:
        function: Takes and returns nested tensors, and assigns no variable.
        variables: The variables that it reads. Each call sees their current values.

    Returns:
        A function that also accepts NumPy arrays, and returns backend tensors.
    """
    if is_tensorflow():
        import tensorflow as tf

        return tf.function(function, autograph=False, jit_compile=uses_accelerator())
    import jax

    @jax.jit
    def run_stateless(values: list[Tensor], arguments: tuple[Any, ...]) -> Any:
        with (
            keras.StatelessScope(list(zip(variables, values, strict=True))),
            jax.default_matmul_precision("highest"),
        ):
            return function(*arguments)

    return lambda *arguments: run_stateless([variable.value for variable in variables], arguments)


def compute_input_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return the gradient of the scalar `function(x)` with respect to the float tensor `x`."""
    if is_tensorflow():
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            output = function(x)
        return tape.gradient(output, x)
    import jax

    return jax.grad(function)(x)


def copy_variables(variables: Mapping[str, keras.Variable]) -> dict[str, Tensor]:
    """Return the current values, on their device, as tensors that later steps do not change."""
    if is_tensorflow():
        import tensorflow as tf

        return {name: tf.identity(variable.value) for name, variable in variables.items()}
    return _compile_copy()({name: variable.value for name, variable in variables.items()})


@functools.cache
def _compile_copy() -> Callable[[Any], Any]:
    import jax

    return jax.jit(functools.partial(jax.tree.map, jax.numpy.copy))
