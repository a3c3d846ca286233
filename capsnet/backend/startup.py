"""Selecting a framework, and importing it without its start-up messages."""

import contextlib
import gc
import importlib.util
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capsnet.config.options.runtime import BACKENDS
from capsnet.errors import UserError

_BACKEND_VARIABLE = "KERAS_BACKEND"
_LOG_LEVEL_VARIABLE = "TF_CPP_MIN_LOG_LEVEL"
_QUIET_LOG_LEVEL = "3"


def configure_environment() -> None:
    """Set the environment variables that the frameworks read when they are imported."""
    # TensorFlow disables oneDNN on some CPUs, where the Toom-Cook convolution is then slow.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Both frameworks would otherwise reserve most of a GPU's memory at start-up.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not _is_installed("tensorflow"):
        os.environ.setdefault(_BACKEND_VARIABLE, "jax")


def get_backend_name() -> str:
    """Return the backend that Keras uses, or will use once it is imported."""
    if "keras" in sys.modules:
        return sys.modules["keras"].backend.backend()
    return os.environ.get(_BACKEND_VARIABLE) or "tensorflow"


def select_backend(name: str | None = None) -> None:
    """Make `name` the backend of Keras, without importing it. None keeps the default.

    Raises:
        UserError: If it is unsupported or not installed, or Keras already uses another.
    """
    current = get_backend_name()
    name = name or current
    if name not in BACKENDS:
        raise UserError(f"The Keras backend '{name}' is not supported. Use tensorflow or jax.")
    if "keras" in sys.modules and name != current:
        raise UserError(
            f"Keras already uses the {current} backend in this process. "
            f"To use {name}, set {_BACKEND_VARIABLE}={name} before it is imported."
        )
    if not _is_installed(name):
        target = "'.[jax]'" if name == "jax" else name
        raise UserError(f"The {name} backend is not installed. Run `pip install {target}`.")
    os.environ[_BACKEND_VARIABLE] = name


def initialize_backend(name: str | None = None) -> None:
    """Call `select_backend(name)`, then import the framework."""
    select_backend(name)
    if get_backend_name() == "tensorflow":
        import_tensorflow()


def preload_tensorflow() -> None:
    """Import TensorFlow silently if it is installed: on any backend, Keras does to seed or save."""
    if _is_installed("tensorflow"):
        import_tensorflow()


def enable_compilation_cache(directory: Path) -> None:
    """Keep XLA's compiled programs below `directory`, unless the user has chosen another.

    TensorFlow reads this setting once, so call it before the first `import_tensorflow`.
    """
    if get_backend_name() == "jax":
        import jax

        if not jax.config.jax_compilation_cache_dir:
            jax.config.update("jax_compilation_cache_dir", str(directory / "jax"))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    elif "tf_xla_persistent_cache" not in (flags := os.environ.get("TF_XLA_FLAGS", "")):
        path = shlex.quote(str(directory / "tensorflow"))
        os.environ["TF_XLA_FLAGS"] = (
            f"{flags} --tf_xla_persistent_cache_directory={path} "
            "--tf_xla_persistent_cache_device_types=GPU"
        )


@contextlib.contextmanager
def wrap_out_of_memory_errors() -> Iterator[None]:
    """Convert a framework's allocation failure to a `UserError`."""
    try:
        yield
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        raise UserError(
            "Out of memory. Lower --batch_size or --image_size or, in training, raise --accumulate."
        ) from error


def _is_out_of_memory(error: Exception) -> bool:
    if (tf := sys.modules.get("tensorflow")) and isinstance(
        error, tf.errors.ResourceExhaustedError
    ):
        return True
    # JAX has one exception type for all failures, whose message starts with the status code.
    return isinstance(error, MemoryError) or str(error).startswith("RESOURCE_EXHAUSTED")


def require_tensorflow_backend(feature: str) -> None:
    """Raise a `UserError` that names `feature` unless Keras uses TensorFlow."""
    if get_backend_name() != "tensorflow":
        import_tensorflow(feature)
        raise UserError(f"{feature} needs TensorFlow. Use --backend tensorflow.")


def import_tensorflow(feature: str = "This command") -> Any:
    """Import and return TensorFlow, silently unless the user has lowered its log level.

    Raises:
        UserError: If it is not installed. The message says that `feature` needs it.
    """
    if not _is_installed("tensorflow"):
        raise UserError(f"{feature} needs TensorFlow. Run `pip install tensorflow`.")
    # A child process inherits the quiet level, so its presence does not mean that the user set it.
    is_quiet = (
        "tensorflow" not in sys.modules
        and os.environ.setdefault(_LOG_LEVEL_VARIABLE, _QUIET_LOG_LEVEL) == _QUIET_LOG_LEVEL
    )
    # Its C++ code writes to stderr before it reads the log level.
    with suppress_stderr() if is_quiet else contextlib.nullcontext(), _disable_gc_during_import():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if is_quiet:
        tf.get_logger().setLevel(logging.ERROR)
    return tf


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard everything written to file descriptor 2, including the output of native code."""
    sys.stderr.flush()
    original = os.dup(2)
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


@contextlib.contextmanager
def _disable_gc_during_import() -> Iterator[None]:
    """The import creates many long-lived objects, so collecting during it only costs time."""
    if "tensorflow" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
