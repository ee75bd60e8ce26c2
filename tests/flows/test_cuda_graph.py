from copy import deepcopy

import pytest
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.coupling import CouplingFlow, FlowConfig
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, train

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:A kernel runs as plain PyTorch")]
SCHEDULE = Schedule(steps=30, batch=200, learning_rate=1e-3, optimiser="adam", rounds=3)


@pytest.mark.parametrize("kind", ["spline", "affine"])
def test_replayed_training_matches_the_cpu(kind):
    torch.manual_seed(0)
    on_cpu = CouplingFlow(FlowConfig(features=5, context=2, kind=kind, blocks=4, hidden=16))
    on_gpu, examples = deepcopy(on_cpu).cuda(), Examples(torch.rand(1000, 5), torch.randn(1000, 2))
    expected, actual = (train(flow, examples, examples, SCHEDULE) for flow in (on_cpu, on_gpu))
    assert expected.validation[-1] < expected.validation[0] - 0.05
    assert actual.training == pytest.approx(expected.training, abs=2e-3)
    assert actual.validation == pytest.approx(expected.validation, abs=2e-3)


def test_divergence_is_reported_with_its_step():
    examples = Examples(torch.full((1000, 5), torch.nan))
    with pytest.raises(SurrogateError, match="diverged at step 1:"):
        train(CouplingFlow(FlowConfig(features=5, blocks=2)).cuda(), examples, examples, SCHEDULE)
