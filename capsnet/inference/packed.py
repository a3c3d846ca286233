"""The packed format: a classifier's weights at their true bit width.

docs/export.md specifies the layout.
"""

import math
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

from capsnet.config.schema import RESULT_SETTINGS
from capsnet.errors import UserError
from capsnet.layers.kernel_layer import KernelLayer
from capsnet.layers.quantizers import MAX_ROUNDED_BITS
from capsnet.models import CapsuleModel
from capsnet.runs.checkpoints import open_checkpoint, save_checkpoint
from capsnet.runs.metadata import RunMetadata

_PATH_SETTINGS = ("dataset", "init_from", "backbone")


def pack_codes(codes: np.ndarray, bits: int) -> np.ndarray:
    """Concatenate the integers `codes`, each below 2^`bits`, least significant bit first.

    Returns:
        uint8 [ceil(codes.size * bits / 8)].
    """
    byte_pairs = codes.astype("<u2").reshape(-1, 1).view(np.uint8)
    return np.packbits(np.unpackbits(byte_pairs, 1, bits, "little"), bitorder="little")


def unpack_codes(packed: np.ndarray, bits: int, count: int) -> np.ndarray:
    """Return the `count` integers that `pack_codes` stored in `packed`.

    Raises:
        ValueError: If `packed` has the wrong length.
    """
    if len(packed) != math.ceil(count * bits / 8):
        raise ValueError(f"{len(packed):,} bytes cannot hold {count:,} weights of {bits} bits")
    digits = np.unpackbits(packed, count=count * bits, bitorder="little").reshape(count, bits)
    return digits @ (1 << np.arange(bits, dtype=np.uint16))


def pack_weights(model: CapsuleModel) -> dict[str, np.ndarray]:
    """Return the arrays of the packed file. `model` must not be frozen, which drops quantizers."""
    quantized_layers = _get_quantized_layers(model)
    arrays = {}
    for name, weight in _get_encoder_weights(model).items():
        if id(weight) not in quantized_layers:
            arrays[name] = weight.numpy()
            continue
        layer = quantized_layers[id(weight)]
        quantizer = layer.kernel_quantizer
        assert quantizer
        scale = np.asarray(quantizer.compute_scale(weight.numpy(), layer.input_axes))
        min_level, step = _get_quantization_grid(quantizer.bits)
        codes = np.rint((np.asarray(layer.get_effective_kernel()) / scale - min_level) / step)
        arrays |= {f"{name}/codes": pack_codes(codes, quantizer.bits), f"{name}/scale": scale}
    return arrays


def write_packed(path: Path, model: CapsuleModel, metadata: RunMetadata) -> None:
    """Write the encoder of `model` to `path`, with `metadata` stripped of local paths."""
    state = metadata.to_dict()
    state["settings"] = {
        name: _strip_directories(name, value)
        for name, value in state["settings"].items()
        if name in RESULT_SETTINGS
    }
    # These can name the dataset's files, and earlier commands.
    state = {key: value for key, value in state.items() if key not in ("splits", "history")}
    save_checkpoint(path, pack_weights(model), state)


def read_packed_metadata(path: Path) -> RunMetadata:
    """Return the metadata of the packed file `path`.

    Raises:
        UserError: If it is corrupt or another kind of file, such as a checkpoint.
    """
    try:
        with open_checkpoint(path) as (_, state):
            is_packed = "settings" in state
    except UserError:
        is_packed = False
    if not is_packed:
        raise UserError(f"{path} is corrupt, or was not written by `export --format packed`.")
    return RunMetadata.from_dict(state, path)


def restore_packed(path: Path, model: CapsuleModel) -> None:
    """Assign the encoder weights of `model` from the packed file `path`."""
    quantized_layers = _get_quantized_layers(model)
    with open_checkpoint(path) as (arrays, _):
        for name, weight in _get_encoder_weights(model).items():
            if id(weight) not in quantized_layers:
                weight.assign(arrays[name])
                continue
            layer = quantized_layers[id(weight)]
            assert layer.kernel_quantizer
            bits = layer.kernel_quantizer.bits
            min_level, step = _get_quantization_grid(bits)
            codes = unpack_codes(arrays[f"{name}/codes"], bits, math.prod(weight.shape))
            levels = (codes * step + min_level).astype("float32").reshape(weight.shape)
            weight.assign(levels * arrays[f"{name}/scale"])
            layer.kernel_quantizer = None  # quantizing is not idempotent


def _strip_directories(name: str, value: Any) -> Any:
    """Return the value of the setting `name`, reduced to its last component if it is a path."""
    if not isinstance(value, str):
        return value
    # A plugin's setting may be a path too.
    is_path = not name.endswith("_pattern") and (
        value.startswith("~") or os.path.isabs(value) or os.path.exists(value)
    )
    return Path(value).name or value if is_path or name in _PATH_SETTINGS else value


def _get_quantization_grid(bits: int) -> tuple[float, float]:
    """Return the lowest level that `quantize` gives, and the step between levels."""
    step = 2.0 ** (1 - bits)
    return (-1.0, 2.0) if bits == 1 else (step - 1, step)


def _get_quantized_layers(model: CapsuleModel) -> dict[int, KernelLayer]:
    """Return the layers whose kernels are stored as codes, by the `id` of the kernel."""
    return {
        id(layer.kernel): layer
        for layer in model.get_kernel_layers()
        if layer.kernel_quantizer and layer.kernel_quantizer.bits <= MAX_ROUNDED_BITS
    }


def _get_encoder_weights(model: CapsuleModel) -> dict[str, keras.Variable]:
    encoder_ids = set(map(id, model.encoder.weights))
    named_weights = model.get_named_weights().items()
    return {name: weight for name, weight in named_weights if id(weight) in encoder_ids}
