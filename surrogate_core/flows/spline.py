"""The differentiable spline, either way, for points of any shape."""

from typing import Any

import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.flows import spline_formulas
from surrogate_core.flows.formulas import SPLINE
from surrogate_core.flows.kernels.operations import Kernel, evaluate_pointwise, supports_kernels
from surrogate_core.parallel.threads import is_transformed

BINS = 10


def count_spline_parameters(bins: int = BINS) -> int:
    return 3 * bins - 1


def spline(x: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
    """Map each point of `x` through its own spline, whose parameters `raw` have shape (3·bins − 1, *x.shape).

    Returns the mapped points and the log of the map's slope at each. Outside ±5 the map is the identity.
    """
    return _Forward.apply(x, raw)


def inverse_spline(y: Tensor, raw: Tensor) -> Tensor:
    """The points that `spline` maps to `y`."""
    if torch.is_grad_enabled():
        return _Inverse.apply(y, raw)
    if is_transformed(y, raw):  # a kernel would drop a forward-mode tangent
        return spline_formulas.inverse(y, raw)[0]
    return _run(spline_formulas.inverse, y, raw)[0]


def _run(formula: Kernel, x: Tensor, raw: Tensor, *gradients: Tensor) -> tuple[Tensor, ...]:
    """The formulas take flat points. Flattening them here spares autograd a node for each view."""
    inputs = x.flatten(), raw.flatten(1), *map(torch.flatten, gradients)
    results = evaluate_pointwise(formula, *inputs) if supports_kernels(inputs[0]) else formula(*inputs)
    return tuple(result.view_as(x if result.dim() == 1 else raw) for result in results)


def refuse_higher_derivatives() -> None:
    """With torch's `once_differentiable`, `autograd.grad` would drop the spline's terms in silence."""
    if torch.is_grad_enabled():
        raise SurrogateError("A flow has only first derivatives, in reverse mode. Leave out create_graph and jvp.")


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, raw: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, raw)
        return _run(spline_formulas.forward, x, raw)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor, grad_log_slope: Tensor) -> tuple[Tensor, ...]:
        refuse_higher_derivatives()
        return _run(spline_formulas.backward, *ctx.saved_tensors, grad_y, grad_log_slope)


class _Inverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, raw: Tensor) -> Tensor:
        (x,) = _run(spline_formulas.inverse, y, raw)
        ctx.save_for_backward(x, raw)
        return x

    @staticmethod
    def backward(ctx: Any, grad_x: Tensor) -> tuple[Tensor, ...]:
        refuse_higher_derivatives()
        return _run(SPLINE.backpropagate_inverse, *ctx.saved_tensors, grad_x)
