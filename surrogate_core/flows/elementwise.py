"""The affine map and the normal density. They stand apart from nflows, whose import takes a second."""

import math

import torch
from torch import Tensor

from surrogate_core.flows.rows import stack_like

MAX_LOG_SCALE = 3.0


def affine(x: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
    """Scale and shift each point by `raw` of shape (2, *x.shape). Returns the points and the log-slopes."""
    shift, log_scale = _shift_and_log_scale(raw)
    return torch.addcmul(shift, x, log_scale.exp()), log_scale


def inverse_affine(y: Tensor, raw: Tensor) -> Tensor:
    """The points that `affine` maps to `y`."""
    shift, log_scale = _shift_and_log_scale(raw)
    return (y - shift) / log_scale.exp()


def backpropagate_affine(x: Tensor, raw: Tensor, grad_y: Tensor, grad_log_slope: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients with respect to x and `raw`, from those of the two outputs of `affine`."""
    log_scale = _shift_and_log_scale(raw)[1]
    grad_x = grad_y * log_scale.exp()
    grad_raw_scale = (grad_x * x + grad_log_slope) * (1 - (log_scale / MAX_LOG_SCALE) ** 2)
    return grad_x, stack_like(raw, [grad_y, grad_raw_scale])


def _shift_and_log_scale(raw: Tensor) -> tuple[Tensor, Tensor]:
    shift, log_scale = raw
    return shift, MAX_LOG_SCALE * torch.tanh(log_scale / MAX_LOG_SCALE)


def standard_normal_log_prob(z: Tensor) -> Tensor:
    """Elementwise."""
    return (z * z + math.log(2 * math.pi)) / -2
