import math

import pytest
import torch
from scipy import stats

from surrogate_core.errors import SurrogateError
from surrogate_core.refine.rejection import choose_cap, evaluate_cap, sample_by_rejection


def test_draws_the_weighted_density_at_the_expected_efficiency():
    def propose(count):
        z = torch.randn(count)
        return z, -1.5 * z**2

    torch.manual_seed(0)
    points, efficiency = sample_by_rejection(propose, 20_000)
    assert len(points) == 20_000
    assert stats.kstest(points, stats.norm(0, 0.5).cdf).pvalue > 0.01
    assert efficiency == pytest.approx(0.5, abs=0.01)


def test_the_cap_loses_the_share_asked_for():
    log_weight = torch.linspace(1e-6, 1, 100_000).log()  # uniform weights: a cap c loses (1 − c)²
    assert evaluate_cap(log_weight, torch.tensor(0.5).log().item())[1:] == pytest.approx((0.75, 0.25), abs=1e-4)
    assert choose_cap(log_weight, bias=0.01).log_weight == pytest.approx(torch.tensor(0.9).log().item(), abs=1e-3)


def test_the_cap_is_lowered_to_reach_the_minimum_efficiency():
    log_weight = torch.linspace(1e-6, 1, 100_000).log() * 4  # a cap c has the efficiency 1 − 0.8 c^¼
    assert choose_cap(log_weight).efficiency < 0.25
    cap = choose_cap(log_weight, min_efficiency=0.4)
    assert 0.4 <= cap.efficiency < 0.42
    assert cap.efficiency == pytest.approx(1 - 0.8 * math.exp(cap.log_weight / 4), abs=1e-3)


def test_gives_up_when_nothing_is_accepted():
    with pytest.raises(SurrogateError, match="Only 0 of"):
        sample_by_rejection(lambda count: (torch.zeros(count), torch.full((count,), -torch.inf)), 10)
