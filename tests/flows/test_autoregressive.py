import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate_core.flows.autoregressive import AutoregressiveConfig, AutoregressiveFlow, MaskedBlock
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, fork_random_state, train


def create_perturbed(build, **shape):
    with fork_random_state(1):
        module = build(AutoregressiveConfig(**shape)).double()
        for parameter in module.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def points(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(features=st.integers(1, 6), context=st.integers(1, 3), hidden=st.integers(3, 20), layers=st.integers(1, 3))
def test_sampling_inverts_the_density_pass(features, context, hidden, layers):
    flow = create_perturbed(
        AutoregressiveFlow, features=features, context=context, blocks=3, hidden=hidden, layers=layers
    )
    z, condition = points(9, features) / 2, points(9, context)
    torch.testing.assert_close(flow.encode(flow.generate(z, condition), condition)[0], z)


def test_log_determinant_is_that_of_the_jacobian():
    flow, condition = create_perturbed(AutoregressiveFlow, blocks=3, hidden=16), points(1, 1)
    flow.set_ranges(3 * points(50, 4), points(50, 1))
    x = points(1, 4)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow.encode(x, condition)[0], x)[0, :, 0]
    torch.testing.assert_close(flow.encode(x, condition)[1][0], jacobian.slogdet()[1])


def test_a_block_is_triangular_and_every_feature_sees_the_context():
    block = create_perturbed(MaskedBlock, hidden=32)
    by_x, by_context = torch.autograd.functional.jacobian(lambda *a: block(*a)[0], (points(4, 1), points(1, 1)))
    ordered = by_x[:, 0, block.order, 0]
    assert torch.equal(ordered != 0, torch.ones(4, 4).tril().bool())
    assert (by_context != 0).all()


def test_generating_is_differentiable():
    flow = create_perturbed(AutoregressiveFlow, blocks=2, hidden=8)
    assert torch.autograd.gradcheck(flow.generate, (points(3, 4).requires_grad_(), points(3, 1).requires_grad_()))


def test_it_learns_a_mean_that_follows_the_context_and_stays_in_its_box():
    with fork_random_state(0):
        condition = torch.rand(4000, 1)
        x = 4 * condition + 0.3 * torch.randn(4000, 2)
        flow = AutoregressiveFlow(AutoregressiveConfig(features=2, blocks=2, hidden=16))
        flow.set_ranges(x, condition)
        train(flow, Examples(x, condition), Examples(x, condition), Schedule(steps=200, batch=256, rounds=1))
        generated = flow.generate(torch.randn(4000, 2), torch.full((4000, 1), 0.7)).detach()
    assert generated.mean(0).tolist() == pytest.approx([2.8, 2.8], abs=0.08)
    assert generated.std(0).tolist() == pytest.approx([0.3, 0.3], rel=0.15)
    far = flow.generate(torch.full((1, 2), 1e3), condition[:1])
    assert (far <= x.max() + 0.1 * (x.max() - x.min())).all()


def test_the_loss_is_infinite_outside_the_support():
    flow = create_perturbed(AutoregressiveFlow, features=2, blocks=2, hidden=8)
    x = torch.tensor([[0.3, -0.9], [0.3, 1.01], [-50, 0]], dtype=torch.float64)
    loss = flow.loss(x, points(3, 1))
    assert loss[0].isfinite()
    assert loss[1:].tolist() == [torch.inf, torch.inf]
