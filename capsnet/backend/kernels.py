"""Hardware queries and kernel fusion, for layers that choose among equivalent implementations."""

import functools
import os
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

type Tensor = Any

#: Set this to 1 to take the accelerator code path on a CPU, as the tests do.
FORCE_ACCELERATOR_VARIABLE = "CAPSNET_FORCE_ACCELERATOR"


def is_tensorflow() -> bool:
    """Return whether Keras uses the TensorFlow backend."""
    return keras.backend.backend() == "tensorflow"


def uses_accelerator() -> bool:
    """Return whether computation runs on a GPU, or is forced to take a GPU's code path."""
    if os.environ.get(FORCE_ACCELERATOR_VARIABLE) == "1":
        return True
    if is_tensorflow():
        import tensorflow as tf

        return bool(tf.config.get_visible_devices("GPU"))
    if keras.backend.backend() != "jax":
        return False
    import jax

    return (jax.config.jax_default_device or jax.local_devices()[0]).platform != "cpu"


def is_tensorflow_cpu() -> bool:
    """Return whether the implementations tuned for TensorFlow's CPU kernels apply."""
    return is_tensorflow() and not uses_accelerator()


def is_symbolic(*tensors: Tensor) -> bool:
    """Return whether any of `tensors` is a symbolic Keras tensor, as during an export."""
    return any(map(keras.backend.is_keras_tensor, tensors))


def fuse_with_xla(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Decorate an element-wise `function` so that it makes one pass over memory.

    On a CPU, XLA is fast at element-wise work but slow at matrix products and convolutions, so
    it compiles these small functions and never the whole model. Elsewhere the whole step is
    compiled, and this has no effect.
    """

    @functools.cache
    def compile_once() -> Callable[..., Tensor]:
        import tensorflow as tf

        return tf.function(function, jit_compile=True, autograph=False)

    @functools.wraps(function)
    def run_fused(*arguments: Any) -> Tensor:
        should_fuse = is_tensorflow_cpu() and not is_symbolic(*arguments)
        return (compile_once() if should_fuse else function)(*arguments)

    return run_fused


def attach_gradient(
    function: Callable[..., Tensor], gradient: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """Return `function` with the custom gradient `gradient(upstream, *arguments)`."""

    @ops.custom_gradient
    def run_forward(*arguments: Tensor) -> Tensor:
        def run_backward(*given: Tensor, upstream: Tensor = None) -> Tensor:
            return gradient(given[0] if upstream is None else upstream, *arguments)

        return function(*arguments), run_backward

    return lambda *arguments: (function if is_symbolic(*arguments) else run_forward)(*arguments)


def enforce_ordered_sums() -> None:
    """Make TensorFlow's CPU graphs add the terms of a sum in a fixed order, process-wide.

    Once a graph needs more than about 200 MB, Grappler's memory optimizer rewrites a sum of three
    or more tensors, such as the gradient of a kernel that is used several times, to accumulate
    them in order of arrival. The last bits then depend on thread timing. The only public switch
    that disables that pass is auto-clustering, which otherwise has no effect without a GPU.
    """
    if is_tensorflow_cpu():
        import tensorflow as tf

        if not tf.config.optimizer.get_jit():
            tf.config.optimizer.set_jit("autoclustering")
