from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate_core.flows import spline_formulas
from surrogate_core.flows.coupling import CouplingFlow, Couplings, FlowConfig
from surrogate_core.flows.spline import spline


def create_perturbed_flow(shape):
    torch.manual_seed(0)
    flow = CouplingFlow(shape).double()
    with torch.no_grad():
        for parameter in flow.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return flow


SIZES = [(4, 0, 8, 64), (7, 2, 19, 203), (12, 0, 6, 66), (2, 1, 2, 150)]
KINDS = ["affine", "spline"]
SHAPES = [
    FlowConfig(features=features, context=context, kind=kind, blocks=4, hidden=8, bins=5)
    for kind in KINDS
    for features, context in ((2, 0), (5, 2))
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_inverse_and_log_determinant_against_autograd(shape):
    flow, x = create_perturbed_flow(shape), 2 * torch.randn(3, shape.features, dtype=torch.float64)
    context = torch.randn(3, shape.context, dtype=torch.float64) if shape.context else None
    z, log_determinant = flow.encode(x, context)
    torch.testing.assert_close(flow.generate(z, context), x)
    for function, start, sign in (
        (lambda v: flow.encode(v, context)[0], x, 1),
        (lambda v: flow.generate(v, context), z, -1),
    ):
        jacobian = torch.autograd.functional.jacobian(function, start.detach()).diagonal(0, 0, 2).permute(2, 0, 1)
        torch.testing.assert_close(jacobian.slogdet().logabsdet, sign * log_determinant)
    torch.testing.assert_close(flow.loss(x, context), -flow.log_prob(x, context), check_dtype=False)


@pytest.mark.parametrize("shape", SHAPES[::2], ids=str)
def test_a_wild_event_spoils_no_other(shape):
    flow, z = create_perturbed_flow(shape).float(), torch.randn(8, shape.features)
    extreme = torch.cat([z, torch.tensor([1e38, -torch.inf, torch.nan])[:, None].expand(3, shape.features)])
    torch.testing.assert_close(flow.generate(extreme)[:8], flow.generate(z))
    torch.testing.assert_close(flow.loss(extreme)[:8], flow.loss(z))


def test_kernels_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("SURROGATE_COMPILE", "0")
    x, raw = torch.randn(500), torch.randn(8, 500)
    assert torch.equal(spline(x, raw)[0], spline_formulas.forward(x, raw)[0])


@pytest.mark.parametrize(("features", "context", "hidden", "event_count"), SIZES)
def test_one_sampling_kernel_serves_every_size_of_flow(features, context, hidden, event_count, monkeypatch):
    flow = create_perturbed_flow(FlowConfig(features=features, context=context, blocks=2, hidden=hidden))
    z, given = torch.randn(event_count, features), torch.randn(event_count, context)
    expected = flow.generate(z.double(), given.double())
    with torch.no_grad():
        actual = flow.float().generate(z, given)
        monkeypatch.setenv("SURROGATE_COMPILE", "0")
        assert not torch.equal(actual, flow.generate(z, given)), "the plain form ran"
    torch.testing.assert_close(actual.double(), expected, atol=1e-2, rtol=1e-3)


def test_events_with_too_few_features_reach_no_kernel():
    flow = CouplingFlow(FlowConfig(features=6, context=2, blocks=2))
    with pytest.raises(IndexError):
        flow.loss(torch.zeros(99, 5), torch.zeros(99, 2))


def compute_loss_and_gradients(flow, *columns):
    columns = [column.clone().requires_grad_() for column in columns]
    loss = flow.loss(*columns)
    return loss, torch.autograd.grad(loss @ torch.linspace(0, 1, len(loss)).to(loss), [*columns, *flow.parameters()])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(KINDS), *(st.integers(*ends) for ends in ((4, 9), (0, 2), (1, 3), (2, 7), (2, 2500))))
def test_the_hand_derived_gradient_of_whole_couplings_is_autograds(kind, features, context, layers, bins, events):
    config = FlowConfig(features=features, context=context, kind=kind, blocks=3, hidden=6, layers=layers, bins=bins)
    flow = create_perturbed_flow(config)
    columns = [2 * torch.randn(events, size, dtype=torch.float64) for size in (features, context) if size]
    expected, threads = compute_loss_and_gradients(flow, *columns), torch.get_num_threads()
    expected_inverse = flow.generate(*columns)
    with patch.object(Couplings, "_can_fuse", return_value=True) as can_fuse:
        torch.set_num_threads(2)
        actual = compute_loss_and_gradients(flow, *columns)
        torch.set_num_threads(threads)
        with torch.no_grad():
            torch.testing.assert_close(flow.loss(*columns), expected[0])
            torch.testing.assert_close(flow.generate(*columns), expected_inverse)
    assert can_fuse.called
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_fused_inverse_has_the_gradient_of_finite_differences(kind, is_frozen):
    flow = create_perturbed_flow(
        FlowConfig(features=3, context=1, kind=kind, blocks=3, hidden=4, bins=3)
    ).requires_grad_(False)
    inputs = [torch.randn(5, size, dtype=torch.float64, requires_grad=True) for size in (3, 1)]
    weights = [] if is_frozen else [weight.requires_grad_() for weight in flow.parameters()]
    with patch.object(Couplings, "_can_fuse", return_value=True):
        assert torch.autograd.gradcheck(lambda z, c, *_: flow.generate(z, c), [*inputs, *weights], fast_mode=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("features", "context", "hidden", "event_count"), SIZES)
def test_training_kernels_serve_every_size_of_flow(features, context, hidden, event_count, kind):
    flow = create_perturbed_flow(FlowConfig(features=features, context=context, kind=kind, blocks=2, hidden=hidden))
    columns = [torch.randn(event_count, size) for size in (features, context) if size]
    exact = compute_loss_and_gradients(flow, *(column.double() for column in columns))
    compiled = compute_loss_and_gradients(flow.float(), *columns)
    for actual, expected in zip([compiled[0], *compiled[1]], [exact[0], *exact[1]], strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm()
