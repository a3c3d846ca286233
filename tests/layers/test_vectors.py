import numpy as np
import pytest
from numpy.testing import assert_allclose

from capsnet import layers
from tests.support.gradients import compute_gradients


def test_squash_of_three_and_four():
    assert_allclose(layers.squash([3.0, 4.0]), [0.5769, 0.7692], atol=1e-4)


@pytest.mark.parametrize("function", [layers.squash, layers.exponential_squash, layers.length])
def test_a_zero_vector_gives_zero_and_a_finite_gradient(function):
    (y,), (gradient,) = compute_gradients(function, np.zeros((2, 8)))
    assert_allclose(y, 0, atol=1e-4)
    assert np.isfinite(gradient).all()
