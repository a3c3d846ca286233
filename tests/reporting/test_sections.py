"""Sections for other kinds of data and models: what applies, and whether the labels fit."""

import itertools
from pathlib import Path

import keras
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.text import Text

from capsnet import Config, models
from capsnet.data.dataset import Split
from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.inference.predictor import Predictor
from capsnet.reporting.context import ReportContext
from capsnet.reporting.examples import select_diverse_examples
from capsnet.reporting.job import list_sections
from capsnet.reporting.learning import LearningCurves
from capsnet.reporting.routing import create_coupling_norm
from capsnet.reporting.sections import SectionNotApplicableError
from capsnet.visualization.plotting import (
    PAGE_WIDTH,
    format_plot_label,
    measure_text_width,
    with_plot_style,
)

CURVES = {name: [(0, 0.5), (30, 0.6)] for name in ("loss", "val_loss", "val_acc", "val_auc")}
SECTIONS = list_sections(LearningCurves(CURVES, 30, 10), None)
LONG_NAMES = tuple(f"Tomato___WWW_spider_mites Two-spotted_spider_mite_{n}" for n in range(12))


@pytest.fixture(autouse=True)
def texts_by_figure(monkeypatch):
    """Instead of saving a figure, check that it fits a page and no texts collide, and record it."""
    recorded = {}

    def check_figure(context, name, figure):
        FigureCanvasAgg(figure)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        texts, draw = [], Text.draw
        with monkeypatch.context() as patch:
            patch.setattr(
                Text, "draw", lambda text, renderer: (texts.append(text), draw(text, renderer))
            )
            figure.draw_without_rendering()
        renderer = RendererAgg(1, 1, figure.dpi)
        boxes = {
            t: t.get_window_extent(renderer) for t in texts if t.get_visible() and t.get_text()
        }
        assert figure.get_tightbbox().width < PAGE_WIDTH + 0.1, name
        upright = [text for text in boxes if text.get_rotation() % 90 == 0]
        for first, second in itertools.combinations(upright, 2):
            assert not boxes[first].padded(-1).overlaps(boxes[second]), (name, first, second)
        recorded[name] = [text.get_text() for text in boxes]
        return Path(name)

    monkeypatch.setattr(ReportContext, "save_figure", check_figure)
    return recorded


@with_plot_style
def create_sections(info, labels, titles, **settings):
    """Return the sections of an untrained model by title, with None for an omitted one."""
    keras.utils.set_random_seed(0)
    examples = np.random.default_rng(0).uniform(*info.value_range, (len(labels), *info.image_shape))
    split = Split(examples.astype(info.dtype), np.int32(labels), len(info.class_names))
    predictor = Predictor(models.build_model(Config(preset="debug", **settings), info))
    context, sections = ReportContext(predictor, split, Path()), {}
    for title in titles:
        try:
            sections[title] = SECTIONS[title](context)
        except SectionNotApplicableError:
            sections[title] = None
    return sections


def list_omitted(sections):
    return [title for title, section in sections.items() if section is None]


@pytest.mark.slow
def test_long_class_names_fit_and_every_example_names_both_classes(texts_by_figure):
    info = DatasetInfo((12, 12, 3), LONG_NAMES, value_range=(-1000, 3000), dtype="int16")
    titles = ["Per-class metrics", "Confusion matrix", "ROC and precision-recall curves"]
    titles += ["Curves", "Misclassifications", "Couplings"]
    create_sections(info, np.arange(24)[:, None] % 12, titles)
    assert texts_by_figure["confusion"].count("0") >= 144 - 24
    assert texts_by_figure["curves"].count("Epoch") == 3
    for name, count in (("mistakes", 12), ("couplings", 4)):
        assert sum("True: " in t and "\nPred: " in t for t in texts_by_figure[name]) == count


@pytest.mark.slow
def test_many_classes_are_summarized_and_a_cnn_omits_capsule_sections(texts_by_figure):
    info = DatasetInfo((8, 8, 1), tuple(map(str, range(200))))
    capsule_titles = ["Routing statistics", "Couplings", "Iterations", "Perturbation"]
    titles = ["Per-class metrics", "Confusion matrix", "Calibration", *capsule_titles]
    sections = create_sections(info, np.arange(200)[:, None], titles, model="cnn")
    assert list_omitted(sections) == capsule_titles
    assert any("30 lowest of 200" in text for text in texts_by_figure["class_accuracy"])
    assert "not probabilities" not in sections["Calibration"].text


@pytest.mark.slow
def test_multilabel_signals_get_the_sections_that_apply(texts_by_figure):
    options = {"value_range": (-3, 3), "dtype": "float32", "is_multilabel": True, "is_signal": True}
    info = DatasetInfo((1, 40, 2), ("a", "b", "c"), 2, **options)
    labels = [[0, 1], [2, NO_LABEL], [NO_LABEL, NO_LABEL], [1, NO_LABEL]]
    titles = ["Confusion matrix", "Calibration", "Misclassifications", "Grad-CAM"]
    titles += ["Reconstructions", "Rotation, shift and scale"]
    sections = create_sections(info, labels, titles, iter_routing=1)
    assert list_omitted(sections) == ["Confusion matrix"]
    assert sections["Rotation, shift and scale"].summary.keys() == {"shift"}
    assert "not probabilities" in sections["Calibration"].text
    assert any(text.startswith("True: none") for text in texts_by_figure["gradcam"])


@pytest.mark.slow
def test_an_autoencoder_omits_every_classification_section():
    titles = [title for title in SECTIONS if title not in ("Routing statistics", "Reconstructions")]
    sections = create_sections(DatasetInfo((8, 8, 1), ()), np.zeros((3, 0)), titles, class_dim=2)
    kept = [title for title in titles if sections[title]]
    assert kept == ["Metrics", "Curves", "Couplings", "Perturbation", "Layers"]


def test_nearly_uniform_couplings_get_nearly_the_same_color():
    couplings = np.array([0.493, 0.507])
    assert create_coupling_norm(couplings, 2)(couplings).tolist() == pytest.approx([0.493, 0.507])


def test_examples_are_selected_from_each_class_in_turn():
    assert select_diverse_examples(np.array([[1], [1], [1], [1], [0], [0]]), 3).tolist() == [
        4,
        5,
        0,
    ]


def test_a_long_label_keeps_both_ends_and_a_missing_glyph_falls_back():
    label = format_plot_label(LONG_NAMES[7], "class 7", 1.5, prefix="7: ")
    assert label.startswith("7: Tomato") and label.endswith("mite_7")
    assert measure_text_width(label) <= 1.5
    assert format_plot_label("猫", "class 2", 1.5) == "class 2"
