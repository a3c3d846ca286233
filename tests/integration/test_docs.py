"""The manual's commands and snippets are run in order, page by page, on tiny data and models."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from capsnet.cli.program import COMMANDS
from capsnet.config.presets import MODEL_DEFAULTS
from capsnet.experiments import sweeps
from capsnet.reporting import context, robustness, routing
from capsnet.training.schedule import Schedule
from tests.conftest import ROOT, run_cli
from tests.support import writers

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"^    python main\.py ((?:.*\\\n)*.*)|^```python\n((?s:.*?))```", re.MULTILINE
)


def write_photos(directory, side):
    for number, (image, label) in enumerate(
        zip(*writers.create_easy_images(24, 2, side, 3), strict=True)
    ):
        writers.write_image(directory / ("cat", "dog")[label] / f"{number}.jpg", image)


def write_medmnist(path):
    arrays = {}
    for seed, split in enumerate(("train", "val", "test")):
        images, labels = writers.create_easy_images(16, classes=2, seed=seed)
        arrays |= {f"{split}_images": images[..., 0], f"{split}_labels": labels[:, None]}
    path.parent.mkdir()
    np.savez(path, **arrays)


@pytest.fixture(scope="module")
def user_directory(tmp_path_factory):
    """What the manual takes a reader to have."""
    directory = tmp_path_factory.mktemp("reader")
    write_photos(directory / "photos", 12)
    write_photos(directory / "other_photos", 20)
    shutil.copy(directory / "photos/cat/0.jpg", directory / "new.jpg")
    for name in ("mnist", "fashion-mnist"):
        for seed, split in enumerate(("train", "t10k")):
            images, labels = writers.create_easy_images(60, classes=10, seed=seed)
            writers.write_idx_pair(directory / "data" / name, split, images, labels)
    write_medmnist(directory / "data/medmnist/breastmnist.npz")
    args = ("--dataset", directory / "photos", "--preset", "debug", "--steps", 2)
    assert run_cli(*args, "--run", directory / "logdir/mine").status == 0
    shutil.copytree(directory / "logdir/mine", directory / "logdir/another")
    return directory


@pytest.fixture
def small_runs(monkeypatch, restore_registries):
    """Narrow models, two steps a run, and sweeps in this process."""
    for name, recipe in MODEL_DEFAULTS.items():
        narrow = {"filters": 8, "primary_types": 2, "decoder_units": 8, "val_sum_freq": 0}
        monkeypatch.setitem(MODEL_DEFAULTS, name, recipe | narrow)
    create_schedule = Schedule.from_config
    monkeypatch.setattr(
        Schedule,
        "from_config",
        lambda config, dataset: create_schedule(config.replace(steps=2, val_sum_freq=0), dataset),
    )
    monkeypatch.setattr(sweeps, "has_unimportable_components", lambda config: True)
    # tests/reporting renders the figures, and covers the full range of each curve.
    monkeypatch.setattr(context, "save_figure", lambda _, path: Image.new("L", (1, 1)).save(path))
    monkeypatch.setattr(context, "_MAX_SAMPLE_VALUES", 0)
    monkeypatch.setattr(robustness, "_EPSILON_LEVELS", (0,))
    monkeypatch.setattr(routing, "_ITERATION_COUNTS", ())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, user_directory, small_runs):
    shutil.copytree(user_directory, ".", dirs_exist_ok=True)
    if page.name == "README.md":  # which makes its own
        shutil.rmtree("logdir")
    for command, snippet in EXAMPLE.findall(page.read_text()):
        if file_name := re.match(r"# (\w+\.py)\n", snippet):
            Path(file_name[1]).write_text(snippet)
            continue
        if snippet:
            exec(snippet, {"__name__": "example"})
            continue
        command = re.sub(r"--seeds \d", "--seeds 1", command.replace("\\\n", " "))
        command = re.sub(r"folds([ =])\d", r"folds\g<1>2", command)
        outcome = run_cli(*shlex.split(command, comments=True))
        assert outcome.status == 0, f"{command}\n{outcome.errors}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_flags_and_links_in_the_docs_exist(page):
    text = re.sub("#SBATCH.*", "", page.read_text())
    known = {name for command in COMMANDS.values() for name in command.get_flags()}
    scripts = {
        "side",
        "channels",
        "classes",
        "wide",
        "rounds",
        "gpu",
        "plugin",
        "only",
        "table",
        "cifar10_jpeg",
        "jobs",
        "hidden_dim",
    }
    named = set(re.findall(r"(?<![-\w])--([a-z]\w+)", text))
    assert named <= known | scripts | {"help", "wrong_flag"}
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
