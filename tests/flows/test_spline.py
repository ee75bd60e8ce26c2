import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nflows.transforms.splines import unconstrained_rational_quadratic_spline
from torch.autograd import forward_ad

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.spline import count_spline_parameters, inverse_spline, spline
from surrogate_core.flows.spline_formulas import BOUND, SLOPE_OFFSET


def draw_points_and_parameters(seed, bins, count, spread=1.5, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    x = 3 * torch.randn(count, generator=generator, dtype=dtype)
    return x, spread * torch.randn(count_spline_parameters(bins), count, generator=generator, dtype=dtype)


def apply_spline(x, raw, inverse):
    if not inverse:
        return spline(x, raw)
    y = inverse_spline(x, raw)
    return y, -spline(y, raw)[1]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), bins=st.integers(2, 16), inverse=st.booleans())
def test_agrees_with_nflows(seed, bins, inverse):
    x, raw = draw_points_and_parameters(seed, bins, 300)
    widths, heights, slopes = raw.T.split([bins, bins, bins - 1], 1)
    expected = unconstrained_rational_quadratic_spline(
        x, widths, heights, slopes + SLOPE_OFFSET, inverse=inverse, tail_bound=BOUND
    )
    torch.testing.assert_close(apply_spline(x, raw, inverse), expected, atol=1e-8, rtol=1e-8)


@pytest.mark.parametrize("inverse", [False, True])
def test_hand_derived_gradient(inverse):
    x, raw = draw_points_and_parameters(1, 4, 12)
    x[0] = BOUND + 1
    assert torch.autograd.gradcheck(apply_spline, (x.requires_grad_(), raw.requires_grad_(), inverse))


@pytest.mark.parametrize("inverse", [False, True])
def test_extreme_parameters_stay_finite_in_float32(inverse):
    x, raw = draw_points_and_parameters(2, 10, 20_000, spread=100, dtype=torch.float32)
    x[:4] = torch.tensor([BOUND, -BOUND, 1e30, -1e30])
    y, log_slope = apply_spline(x, raw, inverse)
    assert y.isfinite().all()
    assert log_slope.isfinite().all()
    assert torch.equal(y[:4], x[:4])


def test_zero_parameters_give_the_identity():
    x, raw = draw_points_and_parameters(3, 10, 100, spread=0)
    torch.testing.assert_close(spline(x, raw), (x, torch.zeros_like(x)))


@pytest.mark.parametrize("inverse", [False, True])
def test_a_higher_derivative_is_refused_and_not_silently_wrong(inverse):
    x, raw = draw_points_and_parameters(4, 4, 12)
    with pytest.raises(SurrogateError, match="first derivatives"):
        torch.autograd.functional.jvp(lambda x: apply_spline(x, raw, inverse)[0], x, torch.ones_like(x))


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # torch's own, when it first differentiates forwards
def test_the_inverse_keeps_a_forward_mode_tangent_at_a_kernels_size():
    x, raw = draw_points_and_parameters(0, 10, 200, spread=0.5, dtype=torch.float32)
    y, log_slope = spline(x, raw)
    with torch.no_grad(), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(inverse_spline(forward_ad.make_dual(y, torch.ones_like(y)), raw)).tangent
    torch.testing.assert_close(tangent, (-log_slope).exp(), rtol=1e-3, atol=0)
