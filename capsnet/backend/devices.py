"""Device selection and description, and the compute dtype that suits the device."""

import contextlib
from typing import Any

from capsnet.backend.cluster import select_task_gpus
from capsnet.backend.hardware import get_cpu_name, has_cpu_bfloat16, has_nvidia_driver
from capsnet.backend.kernels import is_tensorflow
from capsnet.config.options.runtime import DeviceOptions

_MIN_BFLOAT16_CAPABILITY = 8


def restrict_devices(options: DeviceOptions) -> None:
    """Hide the GPUs beyond `num_gpu`, and make float32 exact on the others (no TF32)."""
    if is_tensorflow():
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)
        # Once initialized, TensorFlow's devices are fixed. The strategy then omits the others.
        with contextlib.suppress(RuntimeError):
            gpus = select_task_gpus(tf.config.list_physical_devices("GPU"))
            if len(gpus[: options.num_gpu]) < len(tf.config.get_visible_devices("GPU")):
                tf.config.set_visible_devices(gpus[: options.num_gpu], "GPU")
    else:
        import jax

        devices = list_gpus(options) or jax.local_devices(backend="cpu")
        jax.config.update("jax_default_device", devices[0])


def list_gpus(options: DeviceOptions) -> list[Any]:
    """Return the backend's device objects for the GPUs that this process uses."""
    if is_tensorflow():
        import tensorflow as tf

        return tf.config.get_visible_devices("GPU")[: options.num_gpu]
    import jax

    gpus = [device for device in jax.local_devices() if device.platform != "cpu"]
    return select_task_gpus(gpus)[: options.num_gpu]


def count_gpus(options: DeviceOptions) -> int:
    """Return the number of GPUs that this process uses."""
    return len(list_gpus(options))


def describe_device(options: DeviceOptions) -> str:
    """Return the model name of this process's GPU or CPU."""
    if gpus := list_gpus(options):
        return _get_gpu_details(gpus[0])[0]
    return f"CPU ({get_cpu_name()})"


def explain_unused_gpus(options: DeviceOptions) -> str | None:
    """Return why fewer GPUs are used than are requested or present, or None if all are used."""
    gpu_count = count_gpus(options)
    if options.num_gpu == 0 or gpu_count >= (options.num_gpu or 1):
        return None
    if gpu_count:
        return f"--num_gpu is {options.num_gpu}, but only {gpu_count} can be used."
    if not has_nvidia_driver():
        return f"--num_gpu is {options.num_gpu}, but there is no GPU." if options.num_gpu else None
    framework, extra = ("TensorFlow", "gpu") if is_tensorflow() else ("JAX", "jax-gpu")
    return (
        f"This machine has an NVIDIA GPU that {framework} cannot use: its CUDA libraries are "
        f"missing (`pip install '.[{extra}]'`), or CUDA_VISIBLE_DEVICES hides it."
    )


def resolve_precision(precision: str, options: DeviceOptions) -> str:
    """Return the compute dtype for `precision`: auto is bfloat16 where that is native."""
    if precision != "auto":
        return precision
    if gpus := list_gpus(options):
        is_native = _get_gpu_details(gpus[0])[1] >= _MIN_BFLOAT16_CAPABILITY
    else:
        is_native = is_tensorflow() and has_cpu_bfloat16()
    return "bfloat16" if is_native else "float32"


def _get_gpu_details(gpu: Any) -> tuple[str, int]:
    """Return the model name and the major compute capability."""
    if is_tensorflow():
        import tensorflow as tf

        details = tf.config.experimental.get_device_details(gpu)
        return details.get("device_name", "GPU"), details.get("compute_capability", (0,))[0]
    major = str(getattr(gpu, "compute_capability", "")).partition(".")[0]
    return gpu.device_kind, int(major) if major.isdecimal() else 0
