import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from torch.nn import functional

from surrogate_core.events import read_events
from surrogate_core.flows import spline_formulas
from surrogate_core.flows.kernels import operations
from surrogate_core.flows.kernels.operations import MIN_EVENTS, evaluate_pointwise, multiply, multiply_transposed
from surrogate_core.flows.network import Network
from surrogate_core.studies.sampling import sample

pytestmark = pytest.mark.filterwarnings("error:A kernel runs as plain PyTorch")
LAYOUTS = [
    lambda rows, columns: torch.randn(rows, columns),
    lambda rows, columns: torch.randn(columns, rows).T,
    lambda rows, columns: torch.randn(rows, columns + 3)[:, 1:-2],
    lambda rows, columns: torch.randn(rows, 1).expand(rows, columns),
]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(MIN_EVENTS - 2, 200), *[st.sampled_from(LAYOUTS)] * 3)
def test_products_match_numpy_in_any_layout(row_count, depth, event_count, make_left, make_right, make_operand):
    torch.manual_seed(0)
    tensors = make_left(row_count, depth), make_right(depth, event_count), make_operand(row_count, event_count)
    (left, right, operand), (a, b, c) = tensors, (tensor.double().numpy() for tensor in tensors)
    np.testing.assert_allclose(multiply(torch.add, left, right, operand), a @ b + c, atol=1e-4)
    np.testing.assert_allclose(multiply(torch.add, left, right, operand[:, 0]), a @ b + c[:, :1], atol=1e-4)
    np.testing.assert_allclose(multiply_transposed(operand, right), c @ b.T, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (torch.exp, np.exp),
        (torch.sigmoid, special.expit),
        (functional.softplus, special.softplus),
        (functional.silu, lambda x: x * special.expit(x)),
        (lambda x: torch.log(x.abs()), lambda x: np.log(abs(x))),
    ],
)
def test_elementary_functions_have_float32_precision_and_propagate_nan(function, reference):
    magnitudes = torch.logspace(-30, np.log10(80), 5000)
    x = torch.cat([magnitudes, -magnitudes, torch.linspace(-80, 80, 5000), torch.tensor([torch.nan])])
    (actual,) = evaluate_pointwise(lambda x: [function(x)], x)
    np.testing.assert_allclose(actual, reference(x.double().numpy()), rtol=6e-7)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("bins", [2, 10])
@pytest.mark.parametrize("name", ["forward", "inverse", "backward"])
def test_spline_kernels_match_their_formulas_in_float64(name, bins, device):
    torch.manual_seed(0)
    formula, x, raw = getattr(spline_formulas, name), 3 * torch.randn(1003), 0.5 * torch.randn(3 * bins - 1, 1003)
    inputs = [tensor.to(device) for tensor in (x, raw, *torch.randn(2 if name == "backward" else 0, 1003))]
    results = evaluate_pointwise(formula, *inputs)
    assert not torch.equal(results[-1], formula(*inputs)[-1]), "the plain form ran"
    for actual, expected in zip(results, formula(*(tensor.double() for tensor in inputs)), strict=True):
        torch.testing.assert_close(actual.double(), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("shape", [(1, 100), (3, 1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_other_shapes_and_dtypes_reach_no_kernel(shape, dtype):
    x, other = torch.ones(100), torch.ones(shape, dtype=dtype)
    with patch.object(operations, "_compile_checked", side_effect=AssertionError):
        assert multiply(lambda a, b: a + b, torch.ones(3, 2), x.expand(2, 100), other).eq(3).all()
        assert evaluate_pointwise(lambda a, b: [a + b], x, other[:, :1])[0].eq(2).all()
        assert evaluate_pointwise(lambda a, b: [a + b], x, x.to(torch.int32))[0].eq(2).all()


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "silu"])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (7, 31)])
def test_network_kernels_match_autograd_path_and_isolate_nan(activation, inputs, outputs):
    torch.manual_seed(0)
    network, x = Network(inputs, outputs, 24, 2, activation), torch.randn(203, inputs)
    for weight in network.last.parameters():
        torch.nn.init.normal_(weight)
    x[5] = torch.nan
    with torch.no_grad():
        actual = network(x)
    torch.testing.assert_close(actual.double(), network.double()(x.double()), atol=1e-5, rtol=1e-5, equal_nan=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@torch.no_grad()
def test_network_supports_export_and_forward_mode():
    network, x = Network(3, 2, 8, 1), torch.randn(200, 3)
    torch.nn.init.normal_(network.last.weight)
    exported = torch.export.export(network, (x,), dynamic_shapes=({0: torch.export.Dim("events")},))
    torch.testing.assert_close(exported.module()(x[:9]), network(x)[:9])
    expected = torch.autograd.functional.jvp(network, x, x)[1]
    torch.testing.assert_close(torch.func.jvp(network, (x,), (x,))[1], expected)


FAULTS = {
    "ModuleNotFoundError": "sys.modules['llvmlite.binding'] = None",
    "differs from PyTorch's": "from surrogate_core.flows.kernels.vector import Vector; Vector.__add__ = Vector.sub",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_broken_kernels_still_give_the_right_events(cause, stored_runs, tmp_path):
    run, output = stored_runs / "two_jet", tmp_path / "events.parquet"
    script = f"import sys; {FAULTS[cause]}; from surrogate_core.cli import main; main(sys.argv[1:])"
    arguments = ["sample", run, "--variant", "precisesiast", "-n", "500", "--seed", "1", "--out", output]
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert cause in result.stderr
    expected = sample(run, 500, seed=1, variant="precisesiast").four_momenta()
    np.testing.assert_allclose(read_events(output).four_momenta(), expected, rtol=1e-3, atol=1e-2)


def test_a_batched_operand_reaches_no_kernel():
    left, right = torch.randn(3, 2), torch.randn(2, 2, 100)
    torch.testing.assert_close(multiply(torch.add, left, right, torch.ones(3)), left @ right + 1)
