import numpy as np
import pytest
from scipy import stats

from surrogate_core.simulators.toys import circles, gaussians


def test_circles_have_four_equal_rings():
    radius = np.hypot(*circles(40_000, np.random.default_rng(0)).T)
    rings = [stats.rice(ring / 0.08, scale=0.08) for ring in (0.75, 1.5, 2.25, 3)]
    edges = np.linspace(0.5, 3.25, 40)
    expected = np.mean([ring.cdf(edges) for ring in rings], axis=0)
    assert np.abs((radius[:, None] < edges).mean(0) - expected).max() < 0.008


def test_gaussians_sit_at_eight_equal_places():
    points = gaussians(40_000, np.random.default_rng(0)) @ [1, 1j]
    mode = np.round(np.angle(points) * 4 / np.pi).astype(int) % 8
    assert stats.chisquare(np.bincount(mode)).pvalue > 1e-3
    offsets = points - 4 / 1.414 * np.exp(1j * np.pi / 4 * mode)
    assert [offsets.real.std(), offsets.imag.std()] == pytest.approx([0.5 / 1.414] * 2, rel=0.02)
