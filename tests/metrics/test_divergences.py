import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.spatial import distance

from surrogate_core.errors import SurrogateError
from surrogate_core.metrics.divergences import (
    compute_grid_fractions,
    compute_jensen_shannon,
    compute_squared_hellinger,
    compute_total_variation,
)
from surrogate_core.metrics.transport import compute_earth_movers_distance


def test_shifted_gaussians_have_their_closed_forms():
    x = np.linspace(-10, 11, 4001)
    p, q = stats.norm.pdf(x), 3 * stats.norm.pdf(x, 1)
    assert compute_total_variation(p, q) == pytest.approx(2 * stats.norm.cdf(0.5) - 1, rel=1e-5)
    assert compute_squared_hellinger(p, q) == pytest.approx(1 - math.exp(-1 / 8))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 2**32))
def test_scores_agree_with_scipy(seed):
    p, q = np.random.default_rng(seed).poisson(1.5, (2, 4, 4))
    p, q = p / p.sum(), q / q.sum()
    assert compute_jensen_shannon(p, q) == pytest.approx(distance.jensenshannon(p.ravel(), q.ravel()) ** 2)
    cells = 0.3 * np.indices((4, 4)).reshape(2, -1).T
    marginals = np.vstack([np.kron(np.eye(16), np.ones(16)), np.kron(np.ones(16), np.eye(16))])
    plan = optimize.linprog(distance.cdist(cells, cells).ravel(), A_eq=marginals, b_eq=np.r_[p.ravel(), q.ravel()])
    assert compute_earth_movers_distance(p, q, 0.3) == pytest.approx(plan.fun)


def test_a_shift_costs_its_length():
    p = np.pad(np.random.default_rng(0).random((5, 5)), (0, 5))
    assert compute_earth_movers_distance(p, np.roll(p, (3, 4), (0, 1)), 0.1) == pytest.approx(0.5)
    assert compute_earth_movers_distance(p, p, 0.1) == 0


def test_an_unfinished_solve_is_an_error():
    p, q = np.random.default_rng(0).random((2, 20, 20))
    with pytest.raises(SurrogateError, match="did not converge"):
        compute_earth_movers_distance(p, q, 1.0, max_iterations=5)


def test_the_grid_keeps_points_beyond_its_edge():
    rng = np.random.default_rng(0)
    points, weight = rng.normal(0, 2, (5000, 2)), rng.random(5000)
    expected = np.histogram2d(*np.clip(points, -3, 3).T, 10, [[-3, 3]] * 2, weights=weight)[0]
    np.testing.assert_allclose(compute_grid_fractions(points, 3, 10, weight), expected / weight.sum())
    with pytest.raises(SurrogateError, match="no density"):
        compute_grid_fractions(points, 3, 10, 0 * weight)
