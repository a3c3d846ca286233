import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from capsnet.layers import LocalizedFilters

pytestmark = pytest.mark.both_backends


@given(st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4), st.integers(1, 5)))
def test_localized_filters_have_the_given_norm_at_any_shape(shape):
    kernel = np.asarray(LocalizedFilters(norm=2, seed=0)(shape))
    assert kernel.shape == shape
    assert_allclose(np.sum(kernel**2, (0, 1, 2)), 4, rtol=1e-5)


def test_localized_filters_are_small_high_pass_and_spread_over_the_kernel():
    kernel = np.asarray(LocalizedFilters(norm=1, seed=0)((9, 9, 1, 256)))[:, :, 0]
    assert np.abs(kernel.sum((0, 1))).max() < 0.1
    positions, energy = np.indices((9, 9))[..., None], kernel**2
    centers = np.sum(positions * energy, (1, 2), keepdims=True)
    assert np.sum((positions - centers) ** 2 * energy, (0, 1, 2)).max() < 4  # 13 without a window
    assert set(np.rint(centers).ravel()) >= set(range(1, 8))


def test_localized_filters_follow_the_global_seed_and_survive_serialization():
    kernels = []
    for seed in (0, 0, 1):
        keras.utils.set_random_seed(seed)
        initializer = LocalizedFilters()
        kernels.append(np.asarray(initializer((5, 5, 3, 2))))
    assert_array_equal(kernels[0], kernels[1])
    assert not np.allclose(kernels[0], kernels[2])
    restored = keras.initializers.get(keras.initializers.serialize(initializer))
    assert_array_equal(restored((5, 5, 3, 2)), kernels[2])
