"""Arrangements: the ways in which kinds of particle fill the slots of one flow."""

from collections.abc import Iterable

import torch
from torch import Tensor

type Arrangement = tuple[int, ...]
type Kinds = Arrangement | Tensor
"""One arrangement for all events, or a tensor of shape (events, slots)."""
type Shares = dict[Arrangement, float]

MAX_SEPARATE = 8
"""A pass through a flow has a fixed cost, so all but this many arrangements share their passes."""


def group_arrangements(shares: Shares) -> list[list[Arrangement]]:
    """Each of the commonest arrangements alone, and the others as one last group."""
    common = set(sorted(shares, key=lambda kinds: -shares[kinds])[:MAX_SEPARATE])
    rare = [kinds for kinds in shares if kinds not in common]
    return [[kinds] for kinds in shares if kinds in common] + ([rare] if rare else [])


def repeat_arrangements(group: list[Arrangement], counts: Iterable[int], device: torch.device) -> Kinds:
    if len(group) == 1:
        return group[0]
    return torch.tensor(group).repeat_interleave(torch.tensor(list(counts)), 0).to(device)


def expand_kinds(kinds: Kinds, count: int, device: torch.device) -> Tensor:
    return torch.as_tensor(kinds, device=device).expand(count, -1)
