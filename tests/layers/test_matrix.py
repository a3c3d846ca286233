import functools

import numpy as np
import pytest
from scipy.special import expit

from capsnet import layers
from tests.support import reference
from tests.support.gradients import assert_finite_gradients, assert_matches_reference, create_normal


def create_capsule_map(*shape):
    x = create_normal(*shape, 17)
    x[..., 16] = expit(x[..., 16])
    return x


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "stride", "iterations"),
    [pytest.param((3, 3), 2, 2, marks=pytest.mark.both_backends), ((1, 2), 1, 3)],
)
def test_a_childs_couplings_span_all_the_windows_that_contain_it(size, stride, iterations):
    def compute_expected(x, kernel, **betas):
        return [reference.apply_matrix_capsules(x, kernel, size, stride, iterations, **betas)]

    layer = layers.MatrixCapsules(3, size, stride, routing=layers.EMRouting(iterations))
    assert_matches_reference(layer, create_capsule_map(2, 5, 6, 2), compute_expected)


@pytest.mark.parametrize(
    ("routing_class", "cluster_votes", "options"),
    [
        (layers.EMRouting, reference.cluster_em, {}),
        (layers.EMRouting, reference.cluster_em, {"max_cost_parents": 2}),
        (layers.VariationalBayesRouting, reference.cluster_vb, {}),
    ],
)
def test_class_capsules_add_coordinates_to_their_votes(routing_class, cluster_votes, options):
    def compute_expected(x, kernel, **weights):
        cluster = functools.partial(cluster_votes, iterations=3, **weights, **options)
        return [reference.apply_matrix_class_capsules(x, kernel, cluster)]

    layer = layers.MatrixClassCapsules(5, routing_class(**options))
    assert_matches_reference(layer, create_capsule_map(2, 3, 4, 2), compute_expected)


@pytest.mark.parametrize("layer_class", [layers.MatrixCapsules, layers.MatrixClassCapsules])
def test_identical_votes_and_inactive_children_give_finite_gradients(layer_class):
    layer, x = layer_class(5), np.ones((2, 3, 4, 2, 17), "float32")
    layer.build(x.shape)
    layer.kernel.assign(np.ones(layer.kernel.shape))
    assert_finite_gradients(layer, x)
    x[..., 16] = 0
    assert_finite_gradients(layer, x)
