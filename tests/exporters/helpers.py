from pathlib import Path

import numpy as np

from capsnet import Config
from capsnet.backend.functions import compile_function
from capsnet.data.info import DatasetInfo
from capsnet.exporters.formats import get_export_format
from capsnet.exporters.formats.base import ExportInput
from capsnet.inference.saved_run import build_zeroed_model
from capsnet.runs.metadata import RunMetadata

TINY_SETTINGS = {"preset": "debug", "filters": 8, "primary_types": 2, "iter_routing": 2}


def create_source(info=None, **settings):
    """Return a tiny model with seeded weights, none of which is a neutral 0 or 1."""
    config = Config(**TINY_SETTINGS | settings)
    info = info or DatasetInfo((13, 16, 3), tuple("abc"))
    model = build_zeroed_model(config, info)
    generator = np.random.default_rng(0)
    input_axes = {id(layer.kernel): layer.input_axes for layer in model.get_kernel_layers()}
    for weight in model.encoder.weights:
        axes = input_axes.get(id(weight), range(weight.ndim - 1))
        stddev = 2 / np.sqrt(np.prod([weight.shape[axis] for axis in axes]))
        mean = 1 if weight.name in ("gamma", "moving_variance") else 0
        stddev = stddev if weight.name in ("kernel", "whitening") else 0.05
        weight.assign(generator.normal(mean, stddev, weight.shape).astype("float32"))
    return ExportInput(model, RunMetadata(config, info, "fingerprint", "run"))


def create_inputs(info, count):
    """Return raw examples that span the value range, each with its own brightness."""
    generator = np.random.default_rng(1)
    noise = generator.random((count, *info.image_shape)) * generator.random((count, 1, 1, 1))
    min_value, max_value = info.value_range
    return (min_value + noise * (max_value - min_value)).astype(info.dtype)


def compute_scores(model, images):
    """Call `model` as one compiled program, because JAX would compile each eager op."""
    return np.asarray(compile_function(model, model.variables)(images))


def export_and_load(name, source):
    """Return the path of the export in the format `name`, and its scorer."""
    export_format = get_export_format(name)
    path = Path(f"model{export_format.suffix}")
    export_format.write(path, source)
    return path, export_format.load(path)
