"""The `.keras` format, with built-in layers only, for any Keras 3 backend."""

from pathlib import Path

import keras
import numpy as np

from capsnet.backend.functions import compile_function
from capsnet.exporters.formats.base import ExportFormat, ExportInput, Scorer
from capsnet.exporters.graph.portable import PortableTarget
from capsnet.exporters.graph.standard import (
    build_standard_model,
    list_custom_layers,
    wrap_with_batch_padding,
)
from capsnet.exporters.graph.target import ExportTarget
from capsnet.utils import progress


def _write_keras(path: Path, source: ExportInput) -> None:
    target = ExportTarget() if source.native_ops else PortableTarget()
    model = wrap_with_batch_padding(build_standard_model(source.model, target))
    if names := list_custom_layers(model):
        progress.log_warning(
            f"Loading this file needs the plugin's custom layers: {', '.join(names)}. "
            "The saved_model, litert and onnx formats do not."
        )
    model.save(path)


def _load_keras(path: Path) -> Scorer:
    model = keras.saving.load_model(path)
    compute_scores = compile_function(model, model.variables)
    return lambda images: np.asarray(compute_scores(images.astype("float32")))


FORMAT = ExportFormat(".keras", _write_keras, _load_keras, requires_suffix=True)
