"""Routing statistics against their formulas."""

import numpy as np
from numpy.testing import assert_allclose

from capsnet.evaluation.routing import RoutingStatistics


def test_entropy_and_dynamics_of_leaky_couplings_match_their_formulas():
    rng = np.random.default_rng(0)
    couplings = rng.dirichlet(np.ones(4), (9, 2, 5)).astype("float32")
    statistics = RoutingStatistics()
    for batch in np.split(couplings * rng.uniform(0.5, 1, (9, 2, 5, 1)), [2]):
        statistics.update({"couplings": batch})
    entropy = -(couplings * np.log(couplings)).sum(3).mean((0, 2)) / np.log(4)
    assert_allclose(statistics.compute_entropy(), entropy, 1e-5)
    dynamics = couplings.std(0).mean((1, 2)) / (3 / 16) ** 0.5
    assert_allclose(statistics.compute_dynamics(), dynamics, 1e-5)


def test_a_rarely_active_capsule_is_not_dead():
    capsules = np.random.default_rng(0).normal(size=(9, 5, 3))
    capsules[:, 0] *= 1e-3
    capsules[1:, 1] = 0
    statistics = RoutingStatistics()
    statistics.update({"primary_capsules": capsules})
    assert statistics.compute_dead_fractions() == {"primary_capsules": 0.2}


def test_a_grid_of_vector_capsules_is_measured_by_length():
    statistics = RoutingStatistics()
    statistics.update({"capsules1": np.broadcast_to([1.0, 0.0], (3, 2, 2, 4, 2))})
    assert statistics.compute_dead_fractions() == {"capsules1": 0}
