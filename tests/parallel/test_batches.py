import threading
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad

from surrogate_core.flows.augmented import randomise_conditioners
from surrogate_core.flows.coupling import CouplingFlow, FlowConfig
from surrogate_core.parallel.batches import apply_in_batches
from surrogate_core.parallel.threads import run_on_threads


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(rows=st.integers(0, 30_000), max_size=st.integers(800, 9000))
def test_every_row_comes_back_once_and_in_order(rows, max_size):
    sizes, x = [], torch.arange(rows)
    with torch.no_grad():
        assert torch.equal(apply_in_batches(lambda a, b: sizes.append(len(a)) or a + b, x, x, max_size=max_size), 2 * x)
    assert max(sizes) < max_size + 32


def test_gradients_are_those_of_one_batch(threads):
    torch.manual_seed(0)
    network, unused = torch.nn.Linear(3, 2).double(), torch.zeros(1, requires_grad=True)
    x, scale = torch.randn(5001, 3, dtype=torch.float64, requires_grad=True), torch.rand(5001, 1)
    by_result, inputs = torch.randn(5001, 2, dtype=torch.float64), [x, *network.parameters()]

    def function(x, scale):
        return network(x).sin() * scale

    result = apply_in_batches(function, x, scale, parameters=[*network.parameters(), unused], max_size=1000)
    expected = torch.autograd.grad(function(x, scale), inputs, by_result)
    for retain in (True, False):
        torch.testing.assert_close(torch.autograd.grad(result, inputs, by_result, retain_graph=retain), expected)


def test_a_function_that_needs_no_gradient_gives_none(threads):
    assert not apply_in_batches(torch.sin, torch.randn(4000)).requires_grad


def test_a_flow_gives_the_same_events_and_gradients_on_any_number_of_threads(threads):
    torch.manual_seed(0)
    flow, z = CouplingFlow(FlowConfig(features=3, blocks=2, hidden=8, bins=4)), torch.randn(9001, 3)
    randomise_conditioners(flow, 0.5)

    def results():
        with torch.no_grad():
            x = flow.generate(z)
        return x, *torch.autograd.grad(flow.loss(x).sum(), list(flow.parameters()))

    actual = results()
    torch.set_num_threads(1)
    alone = results()
    assert torch.equal(actual[0], alone[0])
    torch.testing.assert_close(actual[1:], alone[1:], atol=1e-2, rtol=1e-3)


def test_workers_use_one_thread_and_leave_the_caller_its_own(threads):
    assert run_on_threads(torch.get_num_threads, [()] * 7) == [1] * 7
    seen = []
    later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert [torch.get_num_threads(), *seen] == [threads] * 2


def test_a_failure_reaches_the_caller(threads):
    with pytest.raises(ZeroDivisionError):
        run_on_threads(divmod, [(1, 1), (1, 0), (1, 1)])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_every_kind_of_derivative_survives_the_batches(threads):
    x, batched = torch.linspace(0, 1, 5000, dtype=torch.float64), partial(apply_in_batches, torch.sin)
    ones = torch.ones_like(x)
    torch.testing.assert_close(torch.func.grad(lambda x: batched(x).sum())(x), x.cos())
    torch.testing.assert_close(torch.func.jvp(batched, (x,), (ones,))[1], x.cos())
    torch.testing.assert_close(torch.autograd.functional.jvp(batched, x, ones)[1], x.cos())
    torch.testing.assert_close(torch.autograd.functional.vhp(lambda x: batched(x).sum(), x, ones)[1], -x.sin())
    with forward_ad.dual_level():
        torch.testing.assert_close(forward_ad.unpack_dual(batched(forward_ad.make_dual(x, ones))).tangent, x.cos())
