import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import ExifTags, Image

import capsnet
from capsnet import Config
from capsnet.exporters.formats import packed
from tests.conftest import ROOT
from tests.inference.helpers import write_noisy_test_set
from tests.support import writers
from tests.support.processes import read_directory

pytestmark = pytest.mark.slow


def edit_settings(run, **changes):
    stored = json.loads((run / "config.json").read_text())
    stored["settings"] |= changes
    (run / "config.json").write_text(json.dumps(stored))


def test_a_quantized_export_is_reported_beside_the_float_run(copy):
    images, labels = write_noisy_test_set("noisy.npz")
    report = capsnet.export(Config(run="copy", dataset="noisy.npz", bits=1), "packed")
    assert report["path"] == "logdir/copy/exports/model-bits=1.capsnet"
    for key, run in (("original", copy), ("export", report["path"])):
        predictions = capsnet.load(run).predict(images).argmax(axis=1)
        assert report[key]["accuracy"] == np.mean(predictions == labels) < 1
    assert report["export"]["accuracy"] != report["original"]["accuracy"]
    metadata = json.loads(Path(f"{report['path']}.json").read_text())
    assert (metadata["class_names"], metadata["value_range"]) == (list("0123"), [0, 255])


def test_int8_is_calibrated_on_the_runs_data_and_scored_on_another_dataset(cli, trained):
    writers.write_easy_npz("other.npz", train=8, test=41)
    arguments = ("--format", "litert", "--int8", "--dataset", "other.npz", "--output", "m.tflite")
    outcome = cli("export", "--run", trained, *arguments, "--json")
    report = outcome.json
    assert report["examples"] == 41 and "Warning" not in outcome.errors
    assert report["export"]["bytes"] < 0.5 * report["original"]["bytes"]
    assert 1e-4 < report["largest_score_difference"] < 0.05


def test_int8_without_the_runs_data_is_calibrated_on_the_other_dataset(cli, copy):
    edit_settings(copy, dataset="moved.npz")
    writers.write_easy_npz("other.npz", train=8, test=9)
    outcome = cli("export", "--run", copy, "--format", "litert", "--int8", "--dataset", "other.npz")
    assert outcome.status == 0 and "calibrated on the images of other.npz" in outcome.output


def test_a_failed_export_leaves_the_earlier_one(cli, trained, monkeypatch):
    arguments = ("export", "--run", trained, "--format", "packed", "--output", "old", "--overwrite")
    assert cli(*arguments).status == 0
    before = read_directory(".")
    faulty = dataclasses.replace(packed.FORMAT, load=lambda _: lambda x: np.ones((len(x), 4)))
    monkeypatch.setattr(packed, "FORMAT", faulty)
    outcome = cli(*arguments, "--bits", 4)
    assert outcome.status == 1 and "failed its check" in outcome.errors
    assert read_directory(".") == before


def test_the_docs_example_agrees_with_predict_on_a_rotated_photo(cli, copy):
    # A gradient that any rotation or crop changes, stored sideways as a phone stores it.
    rows, columns = np.mgrid[:300, :400]
    photo = np.stack([rows * 0.8, columns * 0.6, (rows + columns) // 100 % 2 * 255], axis=-1)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    writers.write_image("new.jpg", photo.astype("uint8"), exif=exif)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1]

    results = []
    for resize in ("stretch", "crop"):
        edit_settings(copy, resize=resize)
        capsnet.export(Config(run=copy), "onnx", "model.onnx", overwrite=True)
        namespace = {}
        exec(example, namespace)
        results.append(cli("predict", "new.jpg", "--run", copy, "--json").json["scores"])
        assert_allclose(namespace["scores"][0], results[-1], atol=1e-3)
    assert np.abs(np.subtract(*results)).max() > 0.01
