import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import layers
from tests.support.gradients import compute_gradients


@pytest.mark.parametrize(("signed", "expected"), [(False, [0, 0.2, 1]), (True, [-1, -0.6, 1])])
def test_uint8_is_scaled_and_to_images_inverts_that(signed, expected):
    layer, pixels = layers.Preprocessing(signed), np.uint8([0, 51, 255]).reshape(1, 1, 3, 1)
    assert_allclose(np.ravel(layer(pixels)), expected, atol=1e-6)
    assert_allclose(layer.to_images(np.asarray(layer(pixels))) * 255, pixels, atol=1e-4)


@pytest.mark.both_backends
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_the_value_range_maps_to_zero_and_one_and_clips(dtype):
    pixels = np.array([-2000, -1000, 0, 1, 3000, 4000], dtype).reshape(1, 1, 6, 1)
    y = layers.Preprocessing(value_range=(-1000, 3000))(pixels)
    assert_allclose(np.ravel(y), [0, 0, 0.25, 0.25025, 1, 1], atol=1e-6)


def test_values_beyond_the_float16_range_survive_mixed_precision():
    layer = layers.Preprocessing(value_range=(0, 1e6), dtype="mixed_float16")
    assert_allclose(layer(np.full((1, 1, 1, 1), 5e5, "float32")), 0.5)


@pytest.mark.both_backends
def test_pixels_at_the_bounds_keep_their_whole_gradient():
    pixels = np.reshape([-1, 0, 1, 2, 3], (1, 1, 5, 1))
    _, (gradient,) = compute_gradients(layers.Preprocessing(value_range=(0, 2)), pixels)
    assert_allclose(gradient.ravel(), [0, 0.5, 0.5, 0.5, 0])


def test_an_empty_value_range_is_rejected():
    with pytest.raises(ValueError, match="min < max"):
        layers.Preprocessing(value_range=(3, 3))


def test_standardization_is_per_image_and_finite_for_a_constant_one():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 5, 5, 3))
    pixels //= np.reshape([1, 3, 999], (3, 1, 1, 1))
    (y,), (gradient,) = compute_gradients(layers.Preprocessing(standardize=True), pixels)
    assert_allclose(y.mean((1, 2, 3)), 0, atol=1e-6)
    assert_allclose(y.std((1, 2, 3)), [1, 1, 0], atol=1e-5)
    assert np.isfinite(gradient).all()


def test_zca_matches_numpy_with_the_regularizer_inside_the_root():
    pixels = np.random.default_rng(0).integers(0, 64, (300, 3, 4, 1)).cumsum(axis=2)
    layer = layers.Preprocessing(zca_epsilon=0.01)
    layer.build(pixels.shape)
    layer.fit(np.array_split(pixels, 7))
    centered = pixels.reshape(300, -1) / 255 - pixels.reshape(300, -1).mean(0) / 255
    u, s, _ = np.linalg.svd(centered.T @ centered / 300)
    expected = centered @ u @ np.diag(1 / np.sqrt(s + 0.01)) @ u.T
    assert_allclose(np.reshape(layer(pixels), (300, -1)), expected, atol=1e-4)
