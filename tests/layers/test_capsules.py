import numpy as np
import pytest

from capsnet import layers
from tests.support import reference
from tests.support.gradients import assert_matches_reference, create_normal


def apply_exponential_squash(s):
    return (1 - np.exp(-reference.compute_length(s))) * s / reference.compute_length(s)


@pytest.mark.parametrize(
    ("normalization", "normalize"),
    [("squash", reference.squash), ("layer_norm", reference.apply_layer_norm)],
)
def test_primary_capsules_match_numpy(normalization, normalize):
    def compute_expected(x, kernel, bias):
        return [normalize((reference.apply_convolution(x, kernel, 2) + bias).reshape(2, -1, 4))]

    layer = layers.PrimaryCapsules(3, 4, 3, 2, normalization)
    assert_matches_reference(layer, create_normal(2, 7, 5, 6), compute_expected)


@pytest.mark.parametrize(
    ("normalization", "normalize"),
    [("squash", apply_exponential_squash), ("layer_norm", reference.apply_layer_norm)],
)
def test_global_capsules_match_numpy(normalization, normalize):
    def compute_expected(x, kernel, bias):
        return [normalize(((x * kernel).sum((1, 2)) + bias).reshape(2, 2, 3))]

    layer = layers.GlobalCapsules(3, normalization=normalization)
    assert_matches_reference(layer, create_normal(2, 4, 5, 6), compute_expected)


def test_an_unknown_normalization_is_rejected():
    with pytest.raises(ValueError, match="normalization must be one of"):
        layers.PrimaryCapsules(normalization="batch_norm")
