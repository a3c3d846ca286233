"""Previews of any value range, channel count and signals, and the files made from them."""

import numpy as np
import pytest
from google.protobuf import text_format
from numpy.testing import assert_array_equal
from PIL import Image
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.visualization.previews import CHANNEL_COLORS, render_examples, render_pairs
from capsnet.visualization.projector import save_projector_files
from capsnet.visualization.reconstructions import format_image_dump, save_reconstructions


def create_signal_info(length):
    return DatasetInfo((1, length, 1), ("a", "b"), value_range=(-1, 1), is_signal=True)


def test_the_value_range_spans_black_to_white():
    examples = np.array([-2000, -1000, 0, 1000, 3000], "int16").reshape(1, 1, 5, 1)
    info = DatasetInfo((1, 5, 1), (), value_range=(-1000, 1000))
    assert render_examples(examples, info).ravel().tolist() == [0, 0, 128, 255, 255]


def test_many_bands_become_a_false_color_composite():
    examples = np.broadcast_to(np.repeat(np.uint8([10, 20, 30]), 40), (2, 3, 3, 120))
    rendered = render_examples(examples, DatasetInfo((3, 3, 120), ()))
    assert_array_equal(rendered, np.broadcast_to([30, 20, 10], (2, 3, 3, 3)))


def test_a_false_color_pair_is_stretched_to_the_range_of_its_originals():
    examples = np.broadcast_to(np.uint8([100, 110]).reshape(2, 1, 1, 1), (2, 3, 3, 6))
    pairs = render_pairs(examples, np.full(examples.shape, 104 / 255), DatasetInfo((3, 3, 6), ()))
    assert pairs[:, 0, ::3, 0].tolist() == [[0, 102], [255, 102]]


@pytest.mark.parametrize("length", [2, 24, 5000])
def test_a_ramp_is_a_continuous_rising_line(length):
    ramp = np.linspace(-1, 1, length).reshape(1, 1, length, 1)
    is_line = (render_examples(ramp, create_signal_info(length))[0] == CHANNEL_COLORS[0]).all(2)
    assert is_line[2:-2].any(1).all() and is_line[:, 1:-1].any(0).all()
    assert (np.diff(is_line[:, 1:-1].argmax(0)) <= 0).all() and is_line.sum(0).max() <= 2


def test_a_single_sample_spike_in_a_long_signal_stays_visible():
    signal = np.full((1, 1, 5000, 1), -1.0)
    signal[0, 0, 1234] = 1
    assert (render_examples(signal, create_signal_info(5000))[0, 2] == CHANNEL_COLORS[0]).any()


def test_a_reconstructed_signal_is_plotted_over_its_original():
    (pair,) = render_pairs(np.ones((1, 1, 9, 1)), np.zeros((1, 1, 9, 1)), create_signal_info(9))
    assert pair[2, 64].tolist() == [175] * 3 and tuple(pair[-3, 64]) == CHANNEL_COLORS[0]


def test_the_dump_has_one_image_per_line_with_three_digits():
    images = np.array([[0, 0.123456, 1], [0.5, 1e-5, 0.99999]], "float32")
    assert format_image_dump(images) == "[0.0, 0.123, 1.0]\n[0.5, 1e-05, 1.0]\n"


def test_saved_reconstructions_keep_the_originals_pixels_and_color(tmp_path):
    originals = np.zeros((2, 28, 28, 3), np.uint8)
    originals[0, ..., 0], originals[1, ..., 2] = 200, 90
    info = DatasetInfo((28, 28, 3), ())
    save_reconstructions(tmp_path, 7, originals, np.full(originals.shape, 0.2), info)
    image = np.asarray(Image.open(tmp_path / "step-7.png"))
    assert_array_equal(image[:, :28], np.vstack(originals))
    assert (image[:, 28:] == 51).all()


def test_the_projector_config_describes_its_files(tmp_path):
    labels, info = np.array([[0, 1], [NO_LABEL, NO_LABEL]]), create_signal_info(9)
    save_projector_files(tmp_path, 'a"b', np.eye(2), np.zeros((2, 1, 9, 1)), labels, info)
    text = (tmp_path / "projector_config.pbtxt").read_text()
    (embedding,) = text_format.Parse(text, ProjectorConfig()).embeddings
    assert embedding.tensor_name == 'a"b' and embedding.sprite.single_image_dim == [32, 16]
    assert (tmp_path / embedding.metadata_path).read_text() == "a + b\n-\n"
    assert Image.open(tmp_path / embedding.sprite.image_path).size == (64, 32)
