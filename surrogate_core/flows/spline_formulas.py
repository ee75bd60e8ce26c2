"""The rational-quadratic spline with identity tails (Durkan et al., arXiv:1906.04032), and its derivative.

Points are flat, with shape (n,), and `raw` is (3·bins − 1, n): logits of the widths, logits of the heights, then the
inner knots' slopes. All zeros give the identity. Everything is arithmetic across points, with no gather, search or
branch, so each function compiles into one vectorised loop.
"""

import math
import operator

import torch
from torch import Tensor
from torch.nn.functional import softplus

from surrogate_core.flows.rows import Rows, cumsum_rows, dot, each, join_rows, largest, total

BOUND = 5.0
MIN_BIN_FRACTION = MIN_SLOPE = 1e-3
SLOPE_OFFSET = math.log(math.expm1(1 - MIN_SLOPE))


class _Axis:
    """The bins along x or y: a softmax of the logits, with a floor under each bin."""

    def __init__(self, logits: Rows) -> None:
        top = largest(logits)
        self.powers = each(lambda logit: (logit - top).exp_(), logits)
        self.normal = 1 / total(self.powers)
        self.floor = 2 * BOUND * MIN_BIN_FRACTION
        self.scale = (2 * BOUND - len(logits) * self.floor) * self.normal

    def passed(self, position: Tensor) -> Rows:
        """For each inner knot, 1 where `position` is at or past it and 0 elsewhere."""
        start, step = (position + BOUND) / self.scale, self.floor / self.scale
        return each(lambda knot: knot.le_(start), cumsum_rows(each(step.add, self.powers[:-1])))

    def select(self, passed: Rows, inside: Rows, index: Tensor) -> tuple[Tensor, Tensor]:
        """The start and the size of each point's bin."""
        self.before, self.own = dot(passed, self.powers[:-1]), dot(inside, self.powers)
        return self.before * self.scale + index * self.floor - BOUND, self.own * self.scale + self.floor


class _Bin:
    """The bin that holds each point, sought along x or, for the inverse, along y."""

    def __init__(self, position: Tensor, rows: Rows, along_y: bool = False) -> None:
        bins = (len(rows) + 1) // 3
        self.x, self.y = _Axis(rows[:bins]), _Axis(rows[bins : 2 * bins])
        self.passed = passed = (self.y if along_y else self.x).passed(position)
        self.inside = join_rows(
            each(lambda row: 1 - row, passed[:1]), each(torch.sub, passed[:-1], passed[1:]), passed[-1:]
        )
        index = total(passed)
        self.left, self.width = self.x.select(passed, self.inside, index)
        self.bottom, self.height = self.y.select(passed, self.inside, index)
        self.secant = self.height / self.width
        # No row stands for the two outer knots, so they get raw = 0: slope 1, as in the tails.
        self.raw0 = dot(self.inside[1:], rows[2 * bins :]) + SLOPE_OFFSET
        self.raw1 = dot(self.inside[:-1], rows[2 * bins :]) + SLOPE_OFFSET
        self.slope0, self.slope1 = MIN_SLOPE + softplus(self.raw0), MIN_SLOPE + softplus(self.raw1)
        self.bend = self.slope0 + self.slope1 - 2 * self.secant

    def fraction(self, x: Tensor) -> Tensor:
        return ((x - self.left) / self.width).clamp(0, 1)

    def polynomials(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At the fraction t of the bin: the value's numerator and denominator, and the slope's numerator."""
        arch = t * (1 - t)
        numerator = self.secant * t * t + self.slope0 * arch
        denominator = self.secant + self.bend * arch
        return numerator, denominator, self.slope1 * t * t + 2 * self.secant * arch + self.slope0 * (1 - t) * (1 - t)

    def logit_gradients(self, axis: _Axis, grad_start: Tensor, grad_size: Tensor) -> Rows:
        grad_start, grad_size = grad_start * axis.scale, grad_size * axis.scale
        shared = -(grad_start * axis.before + grad_size * axis.own) * axis.normal
        grad_power = each(lambda inside: shared.addcmul(inside, grad_size), self.inside)
        each(lambda row, passed: row.addcmul_(passed, grad_start), grad_power[:-1], self.passed)
        return each(operator.imul, grad_power, axis.powers)


def forward(x: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
    """y and log dy/dx."""
    piece, within = _Bin(x, raw), x.abs() < BOUND
    numerator, denominator, steepness = piece.polynomials(piece.fraction(x))
    y = piece.bottom + piece.height * numerator / denominator
    return torch.where(within, y, x), torch.log(steepness * (piece.secant / denominator) ** 2) * within


def inverse(y: Tensor, raw: Tensor) -> tuple[Tensor]:
    """x alone: sampling needs no slope."""
    piece, within = _Bin(y, raw, along_y=True), y.abs() < BOUND
    rise = ((y - piece.bottom) / piece.height).clamp(0, 1)
    # The quadratic's root, arranged as a sum of positive terms so that float32 cannot make it negative.
    linear = piece.slope0 * (1 - rise) - piece.slope1 * rise
    root = torch.sqrt(linear * linear + 4 * piece.secant**2 * rise * (1 - rise))
    near, far = 2 * piece.secant * rise, 2 * piece.secant * (1 - rise)
    t = torch.where(linear > 0, near / (near + root + linear), (root - linear) / (root - linear + far))
    return (torch.where(within, piece.left + t * piece.width, y),)


def backward(x: Tensor, raw: Tensor, grad_y: Tensor, grad_log_slope: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients with respect to x and `raw`, from those of the two outputs of `forward`."""
    piece, within = _Bin(x, raw), x.abs() < BOUND
    grad_value, grad_log_slope = grad_y * within, grad_log_slope * within
    t, secant = piece.fraction(x), piece.secant
    numerator, denominator, steepness = piece.polynomials(t)
    arch, tilt, ratio = t * (1 - t), 1 - 2 * t, numerator / denominator

    grad_numerator = grad_value * piece.height / denominator
    grad_denominator = -grad_numerator * ratio - 2 * grad_log_slope / denominator
    grad_steepness = grad_log_slope / steepness
    grad_t = (
        grad_numerator * (2 * secant * t + piece.slope0 * tilt)
        + grad_denominator * piece.bend * tilt
        + grad_steepness * 2 * (piece.slope1 * t + secant * tilt - piece.slope0 * (1 - t))
    )
    grad_secant = (
        grad_numerator * t * t
        + grad_denominator * (1 - 2 * arch)
        + 2 * (grad_steepness * arch + grad_log_slope / secant)
    )
    grad_raw0 = ((grad_numerator + grad_denominator) * arch + grad_steepness * (1 - t) * (1 - t)) * torch.sigmoid(
        piece.raw0
    )
    grad_raw1 = (grad_denominator * arch + grad_steepness * t * t) * torch.sigmoid(piece.raw1)
    grad_x = grad_t / piece.width

    grad_raw = join_rows(
        piece.logit_gradients(piece.x, -grad_x, -grad_x * t - grad_secant * secant / piece.width),
        piece.logit_gradients(piece.y, grad_value, grad_value * ratio + grad_secant / piece.width),
        each(
            lambda before, after: (grad_raw1 * before).addcmul_(after, grad_raw0), piece.inside[:-1], piece.inside[1:]
        ),
    )
    return torch.where(within, grad_x, grad_y), grad_raw
