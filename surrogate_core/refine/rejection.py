"""Rejection sampling of a latent space: independent, unweighted draws from N(z) min(w(z), cap)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError

MAX_PROPOSALS = 128_000
MAX_PROPOSALS_BEFORE_CHECK = 2_000_000
MIN_EFFICIENCY = 1e-4


class Cap(NamedTuple):
    log_weight: float
    efficiency: float
    """The share of proposals that are accepted."""
    bias: float
    """The share of the total weight that lies above the cap, and is lost."""


def evaluate_cap(log_weight: Tensor, log_cap: float) -> Cap:
    """What capping these log-weights of proposals would cost and gain."""
    relative = (log_weight.double() - log_cap).exp()
    kept = relative.clamp(max=1)
    return Cap(log_cap, kept.mean().item(), 1 - (kept.sum() / relative.sum()).item())


def choose_cap(log_weight: Tensor, bias: float = 1e-3, min_efficiency: float = 0.0) -> Cap:
    """The lowest cap that truncates at most the fraction `bias` of the weight, lowered to reach `min_efficiency`.

    The efficiency need not exceed half the fraction of the weights that are positive.
    """
    ordered = log_weight.double().sort(descending=True).values
    weight = (ordered - ordered[0]).exp()
    excess = weight.cumsum(0) - weight * torch.arange(1, len(weight) + 1, device=weight.device)
    cap = evaluate_cap(log_weight, ordered[(excess <= bias * weight.sum()).sum() - 1].item())
    while cap.efficiency < min(min_efficiency, log_weight.isfinite().float().mean().item() / 2):
        cap = evaluate_cap(log_weight, cap.log_weight - 0.1)
    return cap


def sample_by_rejection(
    propose: Callable[[int], tuple[Tensor, Tensor]],
    count: int,
    log_cap: float = 0.0,
    max_proposals: int = MAX_PROPOSALS,
) -> tuple[Tensor, float]:
    """Exactly `count` accepted points, and the share of proposals that were accepted.

    `propose(n)` makes n proposals, and returns points (any shape, one row each) and their log-weights. It may leave
    out those of weight zero, such as events outside the cuts.
    """
    parts: list[Tensor] = []
    accepted = proposed = 0
    while accepted < count or not parts:
        size = min(max_proposals, int(1.05 * (count - accepted) * (proposed + 1) / (accepted + 1)) + 32)
        points, log_weight = propose(size)
        chance = torch.rand(len(log_weight), device=log_weight.device)
        parts.append(points[chance < (log_weight - log_cap).exp()])
        accepted, proposed = accepted + len(parts[-1]), proposed + size
        if proposed > MAX_PROPOSALS_BEFORE_CHECK and accepted < MIN_EFFICIENCY * proposed:
            raise SurrogateError(
                f"Only {accepted} of {proposed:,} proposed events were accepted. "
                "Train with a larger preset, or check the cuts."
            )
    return torch.cat(parts)[:count], accepted / proposed
