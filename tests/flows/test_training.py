import math

import pytest
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.coupling import CouplingFlow, FlowConfig
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.soap import Soap
from surrogate_core.flows.training import Examples, fork_random_state, train


def small_flow():
    with fork_random_state(1):
        return CouplingFlow(FlowConfig(features=2, kind="affine", blocks=2, hidden=8, activation="silu"))


def correlated(count, seed):
    with fork_random_state(seed):
        return torch.randn(count, 2) @ torch.tensor([[1.0, 0.8], [0.0, 0.3]])


@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_reaches_the_entropy_of_a_gaussian(optimiser):
    schedule = Schedule(steps=250, batch=256, learning_rate=0.02, optimiser=optimiser, average=0.05, rounds=4)
    history = train(small_flow(), Examples(correlated(8000, 0)), Examples(correlated(20_000, 1)), schedule)
    assert min(history.validation) == pytest.approx(math.log(2 * math.pi * math.e * 0.3), abs=0.03)


def test_weights_shift_what_is_learned():
    x = torch.randn(20_000, 2, generator=torch.Generator().manual_seed(0))
    examples, flow = Examples(x, weight=torch.exp(0.5 * x[:, 0])), small_flow()
    train(flow, examples, examples, Schedule(steps=200, batch=512, rounds=2))
    assert flow.generate(x).mean(0).tolist() == pytest.approx([0.5, 0], abs=0.05)


@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_resuming_gives_the_same_weights(optimiser, tmp_path):
    schedule = Schedule(steps=60, batch=64, optimiser=optimiser, average=0.1, rounds=4)
    arguments = (lambda: Examples(torch.randn(500, 2) * 2)), Examples(2 * correlated(200, 1)), schedule

    def interrupt(done, total, **losses):
        if done == 37:
            raise KeyboardInterrupt

    unbroken, resumed = small_flow(), small_flow()
    expected = train(unbroken, *arguments)
    with pytest.raises(KeyboardInterrupt):
        train(small_flow(), *arguments, checkpoint=tmp_path / "state", progress=interrupt)
    steps = []
    history = train(
        resumed, *arguments, checkpoint=tmp_path / "state", progress=lambda done, _, **__: steps.append(done)
    )
    assert (history, steps[0]) == (expected, 31)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_keeps_the_best_round_and_stops_when_patience_ends():
    flow, losses, states = small_flow(), iter([3.0, 1.0, 2.0, 2.5, 0.0]), []

    def validation():
        states.append({name: value.clone() for name, value in flow.state_dict().items()})
        return next(losses)

    history = train(
        flow, Examples(correlated(200, 0)), validation, Schedule(steps=10, batch=50, rounds=5, early_stopping_rounds=2)
    )
    assert history.validation == [3.0, 1.0, 2.0, 2.5]
    torch.testing.assert_close(flow.state_dict(), states[1])


def test_a_non_finite_loss_stops_it():
    broken = Examples(torch.full((10, 2), torch.nan))
    with pytest.raises(SurrogateError, match="diverged at step 1"):
        train(small_flow(), broken, broken, Schedule(steps=5))


def test_the_papers_schedules():
    cycle = Schedule(steps=1000, shape="one_cycle", initial_learning_rate=5e-4, learning_rate=3e-3)
    rates = [cycle.get_learning_rate(step) for step in range(1000)]
    assert (rates[0], max(rates), rates[-1]) == pytest.approx((5e-4, 3e-3, 0), abs=1e-6)
    decay = Schedule(steps=100, shape="exponential", learning_rate=1e-3, final_learning_rate=1e-3 * 0.995**100)
    assert decay.get_learning_rate(10) == pytest.approx(1e-3 * 0.995**10)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_trains_and_samples_on_cuda():
    flow, examples = CouplingFlow(FlowConfig(features=2, blocks=2)).cuda(), Examples(correlated(2000, 0))
    history = train(flow, examples, examples, Schedule(steps=100, rounds=2))
    assert min(history.validation) < 2.2
    assert flow.generate(torch.randn(10, 2, device="cuda")).is_cuda


def test_soap_moves_a_parameter_alike_alone_and_in_a_stack():
    with fork_random_state(0):
        together = [torch.randn(shape, dtype=torch.float64) for shape in [(4, 4), (4,), (4, 4), (4,), (4, 4)]]
        apart = [parameter.clone() for parameter in together]
        optimisers = [Soap(parameters, 0.01, 0.1) for parameters in [together, *([item] for item in apart)]]
        for _ in range(30):
            for one, other in zip(together, apart, strict=True):
                one.grad = other.grad = torch.randn_like(one)
            for optimiser in optimisers:
                optimiser.step()
    torch.testing.assert_close(together, apart)
