"""Facts about the machine that are known without importing a framework."""

import functools
import os
import platform
from pathlib import Path

_CPU_INFO_PATH = Path("/proc/cpuinfo")
_NVIDIA_DRIVER_PATH = Path("/dev/nvidiactl")


def get_cpu_name() -> str:
    """Return the processor's model name."""
    return _read_cpu_info().get("model name") or platform.processor() or platform.machine()


def has_cpu_bfloat16() -> bool:
    """Return whether bfloat16 is native. It needs both AVX-512 BF16 and oneDNN."""
    has_instructions = "avx512_bf16" in _read_cpu_info().get("flags", "")
    return has_instructions and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def has_nvidia_driver() -> bool:
    """Return whether the machine has an NVIDIA GPU, whether or not a framework can use it."""
    return _NVIDIA_DRIVER_PATH.exists()


@functools.cache
def _read_cpu_info() -> dict[str, str]:
    lines = _CPU_INFO_PATH.read_text().splitlines() if _CPU_INFO_PATH.exists() else []
    entries = (line.partition(":") for line in lines)
    return {key.strip(): value.strip() for key, _, value in entries}
