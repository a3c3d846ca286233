"""A registered routing needs its formulas as `route_<name>` in tests/support/reference.py."""

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from keras import ops
from numpy.testing import assert_allclose
from scipy.special import digamma

from capsnet import layers
from capsnet.backend.kernels import FORCE_ACCELERATOR_VARIABLE
from capsnet.layers.routing import votes
from capsnet.layers.routing.variational import compute_digamma
from tests.support import reference
from tests.support.gradients import (
    ON_JAX,
    assert_finite_gradients,
    assert_matches_reference,
    compute_gradients,
    compute_relative_error,
    create_normal,
)


def create_reference_layer(route_votes, iterations, **options):
    def compute_expected(x, kernel, bias, **weights):
        votes = np.einsum("bid,jdie->bije", x, kernel)
        return route_votes(x, votes, iterations, bias[:, 0], **weights, **options)

    return compute_expected


@pytest.mark.slow
@pytest.mark.both_backends
@pytest.mark.parametrize("name", layers.ROUTINGS)
@settings(max_examples=2, phases=[Phase.explicit] if ON_JAX else list(Phase))
@given(sizes=st.tuples(*[st.integers(1, 6)] * 5), iterations=st.integers(1, 3))
@example(sizes=(2, 6, 3, 4, 4), iterations=3)
def test_a_routing_and_its_gradients_match_numpy(name, sizes, iterations):
    batch_size, children, parents, child_dim, dim = sizes
    routing = layers.ROUTINGS[name](iterations, use_bias=True)
    assert_matches_reference(
        layers.ClassCapsules(parents, dim + 1, routing, return_couplings=True),
        create_normal(batch_size, 2 * children, child_dim),
        create_reference_layer(getattr(reference, f"route_{name}"), iterations),
    )


def test_leaky_routing_matches_numpy():
    routing = layers.DynamicRouting(3, use_bias=True, leaky=True)
    assert_matches_reference(
        layers.ClassCapsules(4, 5, routing, return_couplings=True),
        create_normal(2, 12, 4),
        create_reference_layer(reference.route_dynamic, 3, leaky=True),
    )


def test_vb_routing_uses_batch_statistics_in_training():
    routing = layers.VariationalBayesRouting(3, use_bias=True)
    assert_matches_reference(
        layers.ClassCapsules(3, 5, routing, return_couplings=True),
        create_normal(6, 12, 4),
        create_reference_layer(reference.route_vb, 3, training=True),
        training=True,
    )
    assert routing.activation_norm.moving_mean.numpy().any()


def test_the_digamma_approximation_matches_scipy():
    x = np.geomspace(1, 1e5, 200, dtype="float32")
    assert_allclose(compute_digamma(ops.array(x)), digamma(x.astype(float)), atol=3e-6)


def test_with_stop_gradient_the_couplings_are_constants():
    routing = layers.DynamicRouting(3, stop_gradient=True)
    layer, u = layers.ClassCapsules(4, 5, routing, return_couplings=True), create_normal(2, 12, 4)
    layer.build(u.shape)
    (_, couplings), (_, gradient) = compute_gradients(layer, u, [layer.kernel])

    def compute_total(kernel):
        return reference.squash(np.einsum("bij,bid,jdie->bje", couplings[:, -1], u, kernel)).sum()

    kernel = layer.kernel.numpy().astype(float)
    direction = create_normal(*kernel.shape, seed=1).astype(float)
    expected = reference.compute_derivative(compute_total, kernel, direction)
    assert np.vdot(gradient, direction) == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("name", layers.ROUTINGS)
def test_couplings_sum_to_one_over_parents(name):
    layer = layers.ClassCapsules(3, 5, layers.ROUTINGS[name](3), return_couplings=True)
    _, couplings = layer(create_normal(2, 12, 4))
    assert couplings.shape == (2, layer.routing.iterations, 12, 3)
    assert_allclose(np.sum(couplings, axis=-1), 1, atol=1e-5)
    if name != "attention":
        assert_allclose(couplings[:, 0], 1 / 3, 1e-6)


@pytest.mark.parametrize("name", layers.ROUTINGS)
def test_a_routing_stays_finite_on_zero_huge_and_identical_votes(name):
    layer, u = layers.ClassCapsules(3, 5, layers.ROUTINGS[name](3)), create_normal(2, 12, 4)
    assert_finite_gradients(layer, 0 * u)
    assert_finite_gradients(layer, 1e4 * u)
    layer.kernel.assign(np.ones(layer.kernel.shape))
    assert_finite_gradients(layer, np.ones_like(u))


@pytest.mark.both_backends
@pytest.mark.parametrize("method", ["multiply", "einsum"])
def test_only_an_accelerator_stores_votes_in_half_precision(method, monkeypatch):
    monkeypatch.setattr(votes, "ACCELERATOR_VOTE_METHOD", method)
    layer, u = layers.ClassCapsules(3, 5, vote_dtype="bfloat16"), create_normal(2, 600, 4)
    layer.build(u.shape)
    (on_cpu,), _ = compute_gradients(layer, u)
    all_votes = np.einsum("bid,jdie->bije", u, layer.kernel.numpy().astype(float))
    expected, _ = reference.route_dynamic(u, all_votes, 3)
    assert compute_relative_error(on_cpu, expected) < 1e-5
    monkeypatch.setenv(FORCE_ACCELERATOR_VARIABLE, "1")
    (on_accelerator,), _ = compute_gradients(layer, u)
    assert on_accelerator.dtype == np.float32
    assert 1e-4 < compute_relative_error(on_accelerator, expected) < 0.02
