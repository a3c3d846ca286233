"""One whole report: its numbers, its files, and its page in a real browser."""

import ast
import json
import os
import re
import shutil
import subprocess
import urllib.parse

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import capsnet
from tests.conftest import run_cli
from tests.support import writers
from tests.support.processes import make_debug_args

pytestmark = pytest.mark.slow

NAMES = ["<script>document.title='ran'", "$x^_$ & co", "猫", "{{ 7 * 7 }}"]
FIGURES = (
    "curves class_accuracy confusion roc precision_recall calibration mistakes gradcam routing"
)
FIGURES += " couplings iterations reconstructions perturbation-image-2 robustness attacks"


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A run with markup in its class names, whose first test image has a wrong label."""
    directory = tmp_path_factory.mktemp("reported")
    (images, labels), names = writers.create_easy_images(200), np.array(NAMES)
    test_images, _ = writers.create_easy_images(12, seed=1)
    test = {"x_test": test_images, "y_test": names[[1, *labels[1:12]]]}
    np.savez(directory / "set.npz", x_train=images, y_train=names[labels], **test)
    args = make_debug_args(directory / "set.npz", "--run", directory / "run", "--iter_routing", 2)
    assert run_cli(*args).status == 0
    summary = run_cli("report", "--run", directory / "run", "--perturb_image", 2, "--json").json
    return directory / "run", summary, test_images


def test_the_classification_numbers_are_right(reported):
    _, summary, _ = reported
    assert summary["left_out"] == {} and summary["accuracy"] == 11 / 12
    assert summary["class_accuracy"] == dict.fromkeys(NAMES, 1.0) | {NAMES[1]: 0.75}
    order = [entry["class"] for entry in summary["per_class"]]
    assert summary["confusion"][order.index(NAMES[1])][order.index(NAMES[0])] == 1


def test_each_robustness_curve_passes_through_the_clean_accuracy(reported):
    _, summary, _ = reported
    for name, amount in (("iterations", 2), ("rotation", 0), ("scale", 1), ("fgsm", 0), ("pgd", 0)):
        assert dict(summary[name])[amount] == 11 / 12
    assert dict(summary["rotation"])[60] < 11 / 12
    assert summary["entropy"][0] == pytest.approx(1, abs=1e-5) and summary["entropy"][1] < 1


def test_the_layer_table_sums_to_the_runs_parameters(reported):
    run, summary, _ = reported
    expected = json.loads((run / "results/metrics.json").read_text())["parameters"]
    assert sum(part["parameters"] for part in summary["architecture"].values()) == expected
    assert r"\toprule" in (run / "report/layers.tex").read_text()


def test_every_figure_is_a_pdf_and_a_300_dpi_png(reported):
    directory = reported[0] / "report"
    for name in FIGURES.split():
        assert (directory / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert Image.open(directory / f"{name}.png").info["dpi"][0] == pytest.approx(300, abs=0.1)
    assert not re.search(r'(src|href)="(?!data:|#)', (directory / "report.html").read_text())


def test_the_perturbation_dump_changes_one_dimension_per_row(reported):
    run, _, images = reported
    lines = (run / "report/perturbation-image-2.txt").read_text().splitlines()
    frames = np.reshape([ast.literal_eval(line) for line in lines], (16, 11, 144))
    model = capsnet.load(run).model
    capsules = np.asarray(model.encode(images[2:3])["class_capsules"])[0]
    longest = np.linalg.norm(capsules, axis=1).argmax()
    for dimension, column, offset in ((0, 5, 0), (3, 0, -0.25), (15, 9, 0.2)):
        masked = np.zeros_like(capsules)
        masked[longest] = capsules[longest] + offset * np.eye(16)[dimension]
        expected = np.ravel(model.decoder(masked.reshape(1, -1)))
        assert_allclose(frames[dimension, column], expected, atol=1e-3)


def test_in_a_browser_names_stay_text_and_sliders_change_their_frame(reported, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    probe = """<script>addEventListener("load", () => {
      const readFrames = () => [...document.querySelectorAll("canvas")].map(c => c.toDataURL());
      const before = readFrames(), slider = document.querySelectorAll("input")[3];
      slider.value = 0;
      slider.dispatchEvent(new Event("input", {bubbles: true}));
      document.body.textContent = "|" + encodeURIComponent(JSON.stringify({
        title: document.title, text: document.body.textContent,
        changed: readFrames().flatMap((frame, row) => frame == before[row] ? [] : [row]),
        offset: document.querySelectorAll("output")[3].value,
        broken: [...document.images].filter(image => !image.naturalWidth).length,
      })) + "|";
    })</script>"""
    page = tmp_path / "standalone.html"
    page.write_text((reported[0] / "report/report.html").read_text() + probe)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path}/profile", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    observed = json.loads(urllib.parse.unquote(dom.split("|")[-2]))
    text = observed.pop("text")
    assert all(name in text for name in NAMES)
    assert observed == {"title": "run", "changed": [3], "offset": "-0.25", "broken": 0}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--perturb_class cat", "Unknown class 'cat'"),
        ("--perturb_image 37", "below 37"),
        ("--perturb_image no.png", "no.png"),
    ],
)
def test_an_invalid_request_is_refused_before_anything_is_written(cli, copy, args, message):
    cli("report", "--run", "copy", *args.split()).assert_refused(message)
    assert not (copy / "report").exists()
