"""Registering a model, a routing or a format enrolls it in these tests."""

import dataclasses
import functools
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import layers, models
from capsnet.backend.kernels import is_tensorflow
from capsnet.data.info import DatasetInfo
from capsnet.exporters.formats import EXPORT_FORMATS, get_export_format
from capsnet.exporters.graph.standard import build_standard_model
from capsnet.exporters.graph.target import ExportTarget
from capsnet.models import blocks
from tests.exporters.helpers import compute_scores, create_inputs, create_source, export_and_load

pytestmark = pytest.mark.slow

CLASSES = tuple("abc")
CT_INFO = DatasetInfo((12, 14, 1), CLASSES, value_range=(-1000.0, 3000.0), dtype="int16")
FLOAT_INFO = DatasetInfo((11, 12, 5), CLASSES, value_range=(-0.02, 0.03), dtype="float32")
SIGNAL_INFO = dataclasses.replace(FLOAT_INFO, image_shape=(1, 40, 2), is_signal=True)
# Each model also covers other features, so that few conversions are needed.
VARIANTS = {
    "capsnet": {"info": CT_INFO, "standardize": True, "zca": True, "leaky": True, "bits": 3},
    "compact": {"info": SIGNAL_INFO, "depth": 1},
    "efficient": {"info": FLOAT_INFO, "pixel_range": "signed"},
    "cnn": {"depth": 1},
    "matrix": {"hidden_types": 2},
}
CASES = {name: {"model": name} | VARIANTS.get(name, {}) for name in models.MODELS} | {
    name: {"routing": name} for name in layers.ROUTINGS if name not in ("dynamic", "attention")
}
CASES["backbone"] = {
    "model": "compact",
    "backbone": "resnet18",
    "backbone_stages": 1,
    "backbone_size": 24,
}


def build_nested_model(config, info):
    pixels, x = blocks.create_preprocessed_input(config, info)
    shared = layers.Convolution(4, 3, padding="same", **blocks.get_kernel_options(config, "shared"))
    inner = keras.Sequential([keras.layers.Conv2D(4, 3), layers.BatchNormalization()])
    outer = keras.Sequential([inner, layers.Convolution(4, 3, 2), keras.layers.Dropout(0.5)])
    primary = layers.GlobalCapsules(2)(shared(shared(outer(x))))
    activations = blocks.apply_class_capsules(config, info, primary)
    return blocks.build_capsule_model(config, info, pixels, activations)


@pytest.fixture(autouse=True)
def register_nested_model(monkeypatch):
    monkeypatch.setitem(models.MODELS, "nested", build_nested_model)


@functools.cache
def create_case(name):
    source = create_source(**CASES.get(name, {"model": name, "bits": 4}))
    images = create_inputs(source.metadata.dataset_info, 3)
    return source, images, compute_scores(source.model, images)


def assert_export_matches(case, format):
    source, images, expected = create_case(case)
    assert np.ptp(expected, axis=0).max() > 1e-4  # the scores depend on the input
    path, scorer = export_and_load(format, source)
    assert_allclose(scorer(images), expected, atol=1e-5)
    if format == "keras":
        assert b"capsnet>" not in zipfile.ZipFile(path).read("config.json")


@pytest.mark.parametrize("format", EXPORT_FORMATS)
@pytest.mark.parametrize("case", [*CASES, "nested"])
def test_every_model_and_routing_exports_in_every_format(case, format):
    assert_export_matches(case, format)


@pytest.mark.both_backends
@pytest.mark.parametrize("format", ["keras", "packed"])
def test_the_formats_that_need_no_tensorflow_work_on_either_backend(format):
    assert_export_matches("uniform", format)


@pytest.mark.both_backends
@pytest.mark.skipif(is_tensorflow(), reason="the backend is TensorFlow")
@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_the_other_formats_say_that_they_need_tensorflow(cli, format):
    cli("export", "--format", format).assert_refused(f"--format {format} needs TensorFlow")


def test_a_missing_library_names_its_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    cli("export", "--format", "onnx").assert_refused("needs tf2onnx", "'.[onnx]'")


def test_a_plugins_custom_layer_is_compiled_into_onnx_and_named_for_keras(monkeypatch, caplog):
    @keras.saving.register_keras_serializable("plugin")
    class Gate(keras.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight(input_shape[1:], "random_normal")

        def call(self, x):
            return x * keras.ops.sigmoid(self.gain)

    def build_gated_model(config, info):
        pixels, x = blocks.create_preprocessed_input(config, info)
        activations = blocks.apply_class_capsules(config, info, layers.GlobalCapsules(3)(Gate()(x)))
        return blocks.build_capsule_model(config, info, pixels, activations)

    monkeypatch.setitem(models.MODELS, "gated", build_gated_model)
    assert_export_matches("gated", "onnx")
    assert not caplog.text
    assert_export_matches("gated", "keras")
    assert "needs the plugin's custom layers: Gate" in caplog.text


def test_quantized_activations_are_traced_exactly():
    source = create_source(activation_bits=3)
    images = create_inputs(source.metadata.dataset_info, 20)
    expected = np.asarray(source.model(images))
    # At 3 bits, no value of these seeded inputs is within rounding error of a level's boundary.
    assert_allclose(build_standard_model(source.model, ExportTarget())(images), expected, atol=1e-5)


def test_exports_predict_in_a_process_without_capsnet():
    source, images, expected = create_case("uniform")
    np.save("pixels.npy", images[:1].astype("float32"))
    for name in ("saved_model", "keras", "litert", "onnx"):
        export_format = get_export_format(name)
        export_format.write(Path(f"model{export_format.suffix}"), source)
    script = """
import sys, numpy as np
sys.modules["capsnet"] = None
pixels = np.load("pixels.npy")
from ai_edge_litert.interpreter import Interpreter
scores = list(Interpreter("model.tflite").get_signature_runner()(pixels=pixels).values())
import onnxruntime
scores += onnxruntime.InferenceSession("model.onnx").run(["scores"], dict(pixels=pixels))
assert "tensorflow" not in sys.modules
import keras, tensorflow as tf
model = tf.saved_model.load("model")
scores += [model.serve(pixels), keras.saving.load_model("model.keras")(pixels)]
np.save("scores.npy", scores)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert_allclose(np.load("scores.npy"), [expected[:1]] * 4, atol=1e-5)
