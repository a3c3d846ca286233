"""Rejecting settings that cannot fit in memory, before anything large is allocated."""

import math
from pathlib import Path

import keras
import psutil

from capsnet.backend.engine import Engine
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.errors import UserError
from capsnet.layers.kernel_layer import KernelLayer
from capsnet.training.tracing import trace_model
from capsnet.utils.shapes import format_shape

_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
_COPIES_PER_WEIGHT = 6  # itself, its gradient, Adam's two slots, and those that saving makes
_FLOAT_BYTES = 4


def estimate_memory(config: Config, info: DatasetInfo, shard_count: int = 1) -> tuple[int, int]:
    """Return the bytes that training needs for the weights, and for one of `shard_count` shards."""
    model, batch_size = trace_model(config, info).model, config.micro_batch_size // shard_count
    float_count = 0
    pending = [*model.encoder.layers, *model.decoder.layers]
    for layer in pending:
        if isinstance(layer, keras.Model):
            pending += layer.layers
        elif hasattr(layer, "output"):  # not in a subclassed model, which has no graph
            output = keras.tree.flatten(layer.output)[0]
            float_count += 2 * batch_size * math.prod(size or 1 for size in output.shape[1:])
            if isinstance(layer, KernelLayer):
                input_shape = keras.tree.flatten(layer.input)[0].shape[1:]
                float_count += layer.estimate_workspace_size((batch_size, *input_shape))
    weight_count = sum(math.prod(weight.shape) for weight in model.weights)
    return _FLOAT_BYTES * _COPIES_PER_WEIGHT * weight_count, _FLOAT_BYTES * float_count


def get_available_memory() -> int:
    """Return the host's free bytes, or the container's limit if that is lower."""
    available = psutil.virtual_memory().available
    limit = _CGROUP_LIMIT_PATH.read_text().strip() if _CGROUP_LIMIT_PATH.exists() else "max"
    return available if limit == "max" else min(available, int(limit))


def check_memory(config: Config, info: DatasetInfo, engine: Engine) -> None:
    """Raise a `UserError`, with the settings to lower, if the estimate exceeds the memory."""
    device_memory = engine.get_device_memory()
    shard_count = engine.device_count if device_memory else engine.group.size
    weight_bytes, batch_bytes = estimate_memory(config, info, shard_count)
    required, available = weight_bytes + batch_bytes, device_memory or get_available_memory()
    if required <= available:
        return
    advice = "Lower --image_size, --primary_types, --filters or --decoder_units."
    if (max_batch_size := config.batch_size * (available - weight_bytes) // batch_bytes) >= 1:
        power_of_two = 1 << max_batch_size.bit_length() - 1
        advice = f"Lower --batch_size to {power_of_two}, raise --accumulate, or lower --image_size."
    raise UserError(
        f"Batches of {config.batch_size} images of {format_shape(info.image_shape)} in "
        f"{len(info.class_names):,} classes need about {required / 1e9:,.1f} GB, and "
        f"{available / 1e9:.1f} GB is free. {advice}"
    )
