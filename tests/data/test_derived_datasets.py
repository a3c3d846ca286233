"""The papers' datasets: overlapping pairs, affine tests and novel viewpoints."""

import numpy as np
import pytest
import scipy.io
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from capsnet import Config, UserError, data, models
from capsnet.data.images.affine import apply_affine_transform
from tests.support import writers
from tests.support.processes import make_debug_args
from tests.support.training import compute_losses
from utils.format_writers import encode_norb


@pytest.fixture
def marked():
    """Each image's level is 50 times its class, plus 10 if it is a test image."""
    labels = np.arange(60) % 3 + 1
    flat = np.ones((60, 28, 28), np.uint8) * (50 * labels.astype(np.uint8))[:, None, None]
    for index, pixels in enumerate(flat.reshape(60, -1)):  # distinct, with the same sum
        pixels[index] += 1
        pixels[-1] -= 1
    np.savez("set.npz", x_train=flat, y_train=labels, x_test=flat + 10, y_test=labels)
    return "set.npz"


def test_pairs_are_of_two_classes_from_one_split_shifted_added_and_clipped(marked):
    splits = data.load(f"overlapped:{marked}").splits
    images, labels = splits["test"].arrays()
    assert images.shape == (60, 36, 36, 1) and (labels[:, 0] != labels[:, 1]).all()
    assert_array_equal(images[:, 18, 18, 0], np.minimum(50 * (labels + 1).sum(1) + 20, 255))
    assert_array_equal(data.load(f"overlapped:{marked}", seed=5).splits["test"].arrays()[0], images)

    indices, random = np.arange(len(splits["train"])), np.random.RandomState(0)
    (parts, labels), (other_parts, _) = (splits["train"].generator(indices, random) for _ in "ab")
    assert_array_equal(parts.sum((2, 3, 4)), 784 * 50 * (labels + 1))
    assert {x.tobytes() for x in parts}.isdisjoint(x.tobytes() for x in other_parts)


def test_each_digit_is_decoded_from_its_own_capsule_and_the_errors_add():
    config = Config(preset="debug", decode_separately=True)
    model = models.build_model(config, models.DatasetInfo((12, 12, 1), tuple("abcd"), 2))
    parts, labels = writers.create_noise(3, 2, 12, 12, 1) // 2, np.array([[0, 1], [3, 2], [1, 3]])
    pixels = parts.sum(1, dtype=np.uint8)
    figures, _ = compute_losses(model, config, tuple(map(tf.constant, (pixels, labels, parts))))
    capsules, expected = model.encode(pixels)["class_capsules"].numpy(), 0
    for k in (0, 1):
        masked = capsules * np.eye(4)[labels[:, k], :, None]
        expected += np.mean((model.decoder(masked.reshape(3, -1)) - parts[:, k] / 255) ** 2)
    assert_allclose(figures["reconstruction_loss"], expected, rtol=1e-5)


@pytest.mark.slow
def test_an_overlapped_set_is_learned_and_segmented_in_two_colors(cli, shapes):
    outcome = cli(
        *make_debug_args(f"overlapped:{shapes}", "--run", "r", "--steps", 200, "--val_sum_freq", 0)
    )
    assert outcome.json["test_accuracy"] > 0.4  # chance is a sixth
    below = np.asarray(Image.open("logdir/r/results/separated.png"))[16:32]
    assert (below[..., 0] != below[..., 1]).any() and not below[..., 2].any()


def test_generated_affine_trains_on_shifts_only_and_tests_on_distortions(marked):
    splits = data.load(f"generated-affine:{marked}").splits
    for name in ("train", "valid", "familiar"):
        images, _ = splits[name].arrays()
        assert images.shape[1:] == (40, 40, 1)
        assert_array_equal(np.count_nonzero(images, (1, 2, 3)), 784)
    images, labels = splits["test"].arrays()
    assert len(np.unique(np.count_nonzero(images, (1, 2, 3)))) > 30
    assert_array_equal(images[:, 20, 20, 0], 50 * (labels + 1) + 10)


def test_shear_moves_each_row_by_its_height():
    image = np.zeros((1, 5, 5, 1), np.uint8)
    image[0, :, 2] = 255
    assert_array_equal(apply_affine_transform(image, shear=1.0)[0, ..., 0], 255 * np.eye(5))


def test_padded_mnist_is_tested_on_affnists_own_file():
    writers.write_idx_dataset("data/mnist", train=100)
    images = writers.create_noise(4, 40, 40)
    fields = {"image": images.reshape(-1, 1600).T, "label_int": [[3, 1, 4, 1]]}
    scipy.io.savemat(writers.write_bytes("data/affnist/test.mat", b""), {"affNISTdata": fields})
    splits = data.load("mnist-affnist").splits
    assert_array_equal(splits["test"].arrays()[0][..., 0], images)
    assert splits["test"].arrays()[1].tolist() == [3, 1, 4, 1]
    assert (len(splits["familiar"]), splits["train"].image_shape) == (10, (40, 40, 1))


@pytest.mark.parametrize(
    ("angle", "familiar"), [("azimuth", {300, 320, 340, 0, 20, 40}), ("elevation", {30, 35, 40})]
)
def test_smallnorb_trains_on_familiar_views_and_tests_on_the_others(angle, familiar):
    views = np.array([[e % 3, e, a, 0] for e in range(9) for a in range(0, 36, 2)], "<i4")
    arrays = {
        "dat": np.arange(162, dtype=np.uint8).repeat(2 * 9 * 9).reshape(162, 2, 9, 9),
        "cat": np.arange(162, dtype=np.int32) % 5,
        "info": views,
    }
    for download in data.DATASETS[f"smallnorb-{angle}"].downloads:
        array = arrays[download.name.split("-")[-1].split(".")[0]].copy()
        if array.ndim == 4 and "testing" in download.name:
            array[:, 1] = 255
        writers.write_bytes(f"data/smallnorb/{download.name}", encode_norb(array))
    degrees = 10 * views[:, 2] if angle == "azimuth" else 30 + 5 * views[:, 1]
    splits = data.load(f"smallnorb-{angle}").splits
    seen = {name: set(degrees[split.arrays()[0][:, 0, 0, 0]]) for name, split in splits.items()}
    assert seen["train"] == seen["familiar"] == familiar >= seen["valid"]
    assert seen["test"] == set(degrees) - familiar and len(splits["test"]) == 108


def test_a_set_without_one_label_an_image_cannot_be_overlapped():
    np.savez("plain.npz", x_train=writers.create_noise(30, 8, 8))
    with pytest.raises(UserError, match="one label each"):
        data.load("overlapped:plain.npz")


def test_a_dataset_derived_from_floats_keeps_their_precision():
    values = np.random.default_rng(0).uniform(size=(30, 8, 8))
    np.savez("set.npz", x=values, y=np.arange(30) % 2)
    dataset = data.load("overlapped:set.npz")
    images, _ = dataset.splits["train"].arrays()
    assert (images.min(), images.max()) == dataset.info.value_range == (0, 1)
    assert len(np.unique(images)) > 256
