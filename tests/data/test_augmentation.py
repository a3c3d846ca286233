import itertools

import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal

from capsnet.config.options.training import AugmentationOptions
from capsnet.data import DatasetInfo
from capsnet.data.augmentation import apply_augmentation, sample_augmentation
from capsnet.data.images.affine import apply_affine_transform
from tests.support.writers import create_noise

pytestmark = pytest.mark.both_backends

TRANSFORMS = [
    {"shift": 2},
    {"flip": True},
    {"random_brightness": True},
    {"random_contrast": True},
    {"rotation": 20},
    {"zoom": 0.3},
    {"erasing": 0.5},
    {"noise": 0.1},
    {"crop": 0.6},
]


def augment_images(images, is_enabled=True, info=None, crop=1, **settings):
    info = info or DatasetInfo(images.shape[1:], ())
    options = AugmentationOptions(**{"shift": 0} | settings)
    parameters = sample_augmentation(options, info, len(images), 0, 3, is_enabled, crop)
    tensors = {name: ops.convert_to_tensor(values) for name, values in parameters.items()}
    return np.asarray(apply_augmentation(images, tensors, info))


@pytest.mark.parametrize("settings", TRANSFORMS, ids=str)
def test_each_transform_varies_by_image_and_can_be_the_identity(settings):
    images = np.repeat(create_noise(1, 10, 12, 2), 32, axis=0)
    assert len(np.unique(augment_images(images, **settings), axis=0)) > 1
    assert_allclose(augment_images(images, is_enabled=False, **settings), images, atol=1e-4)


@pytest.mark.parametrize("settings", TRANSFORMS, ids=str)
def test_each_transform_is_the_same_in_any_value_range(settings):
    images = np.repeat(create_noise(1, 10, 12, 2), 32, axis=0)
    info = DatasetInfo(images.shape[1:], (), value_range=(-1000, 20))
    scaled = augment_images(4 * images.astype("int16") - 1000, info=info, **settings)
    assert_allclose((scaled + 1000) / 4, augment_images(images, **settings), atol=1e-2)


def test_shifts_reach_two_pixels_each_way_and_fill_with_black():
    images = np.full((400, 9, 9, 1), 50, np.uint8)
    images[:, 4, 4] = 255
    shifted = augment_images(images, shift=2)
    offsets = {tuple(index[1:3] - 4) for index in np.argwhere(shifted == 255)}
    assert offsets == set(itertools.product(range(-2, 3), repeat=2))
    assert set(np.unique(shifted)) == {0, 50, 255}


def test_a_crop_moves_every_window_to_the_center():
    image = np.arange(9 * 12, dtype=np.uint8).reshape(9, 12, 1)
    centers = augment_images(np.repeat(image[None], 600, 0), crop=0.5)[:, 2:7, 3:9]
    windows = [image[top : top + 5, left : left + 6] for top in range(5) for left in range(7)]
    assert_array_equal(np.unique(centers, axis=0), windows)


def test_a_patch_is_flipped_into_all_eight_symmetries():
    patch = create_noise(1, 5, 5, 2)
    info = DatasetInfo((5, 5, 2), (), is_patch=True)
    flipped = augment_images(np.repeat(patch, 100, 0), info=info, flip=True)
    expected = [np.rot90(x, turns) for x in (patch[0], patch[0, ::-1]) for turns in range(4)]
    assert_array_equal(np.unique(flipped, axis=0), np.unique(expected, axis=0))


def test_erasing_a_patch_extends_a_box_around_its_labeled_pixel():
    patch = np.arange(25, dtype=np.uint8).reshape(5, 5)
    patches = np.repeat(patch[None, ..., None], 1000, 0)
    info = DatasetInfo((5, 5, 1), (), is_patch=True)
    expected = [
        np.pad(patch[top : 5 - bottom, left : 5 - right], ((top, bottom), (left, right)), "edge")
        for top, bottom, left, right in itertools.product(range(3), repeat=4)
    ]
    erased = augment_images(patches, info=info, erasing=1)[..., 0]
    assert_array_equal(np.unique(erased, axis=0), np.unique(expected, axis=0))
    assert_array_equal(augment_images(patches, False, info, erasing=1, flip=True), patches)


def test_a_signal_is_shifted_and_stretched_along_its_length_and_its_ends_are_extended():
    signals = np.tile(
        np.linspace(100, 200, 21, dtype="float32").reshape(1, 1, 21, 1), (64, 1, 1, 1)
    )
    info = DatasetInfo((1, 21, 1), (), is_signal=True)
    augmented = augment_images(signals, info=info, shift=3, zoom=0.2, rotation=30)
    assert augmented.min() >= 99.99 and (np.diff(augmented, axis=2) >= -1e-3).all()
    assert len(np.unique(augmented, axis=0)) == 64


def test_brightness_and_contrast_cover_their_ranges():
    images = np.tile(np.array([108, 148], np.uint8).reshape(1, 1, 2, 1), (2000, 1, 1, 1))
    offsets = augment_images(images, random_brightness=True) - images
    assert_allclose((offsets.min(), offsets.max()), (-63, 63), atol=0.5)
    factors = np.ptp(augment_images(images, random_contrast=True), axis=2) / 40
    assert_allclose((factors.min(), factors.max()), (0.2, 1.8), atol=0.01)


def test_erasing_fills_one_box_in_its_fraction_of_the_images():
    is_erased = augment_images(np.zeros((1000, 20, 20, 1), np.uint8), erasing=0.3)[..., 0] > 0
    heights, widths = is_erased.any(2).sum(1), is_erased.any(1).sum(1)
    assert_array_equal(is_erased.sum((1, 2)), heights * widths)
    assert np.mean(heights > 0) == pytest.approx(0.3, abs=0.04) and heights.max() == 10


def test_the_affine_transform_rotates_counterclockwise_and_shifts_right_then_down():
    images = create_noise(2, 5, 5, 3)
    assert_array_equal(apply_affine_transform(images, 90), np.rot90(images, axes=(1, 2)))
    assert_array_equal(apply_affine_transform(images, shift=(2, 1))[:, 1:, 2:], images[:, :-1, :-2])
    assert_array_equal(apply_affine_transform(images, scale=2)[:, ::2, ::2], images[:, 1:4, 1:4])
