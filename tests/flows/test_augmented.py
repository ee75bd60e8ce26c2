import pytest
import torch
from scipy import stats

from surrogate_core.flows.augmented import AugmentedFlow, randomise_conditioners
from surrogate_core.flows.coupling import FlowConfig
from surrogate_core.flows.training import fork_random_state

SHAPE = FlowConfig(features=2, kind="affine", blocks=4, hidden=8)


@pytest.mark.parametrize("extra", [1, 2, 5])
def test_the_bound_is_tight_for_the_identity(extra):
    flow, x = AugmentedFlow(SHAPE, extra), torch.linspace(-3, 3, 20).view(10, 2)
    assert flow.loss(x).tolist() == pytest.approx(-stats.norm.logpdf(x).sum(1), abs=1e-4)
    assert flow.generate(torch.zeros(7, flow.latent_features)).shape == (7, 2)


@torch.no_grad()
def test_the_bound_lies_under_the_density_of_what_is_generated():
    with fork_random_state(0):
        flow = AugmentedFlow(SHAPE, 2)
        randomise_conditioners(flow, 0.3)
        near_origin = (flow.generate(torch.randn(200_000, 4)).abs() < 0.15).all(1)
        log_ratio = -flow.loss(0.3 * torch.rand(20_000, 2) - 0.15)
    hits = near_origin.sum().item()
    assert log_ratio.exp().mean().item() == pytest.approx(hits / 200_000 / 0.3**2, rel=4 / hits**0.5)
    assert log_ratio.mean() < log_ratio.exp().mean().log() - 0.01
