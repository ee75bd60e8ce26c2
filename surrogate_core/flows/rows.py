"""Arithmetic on one row of points for each bin of a spline, in the form that is faster where it runs.

A kernel holds the rows as a list of vectors. In plain PyTorch every operation is a call, so the rows stay in one
(rows, *points) tensor. Both forms can be sliced and measured with `len`.
"""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor

Rows = Any


def each(function: Callable[..., Tensor], *rows: Rows) -> Rows:
    return list(map(function, *rows)) if isinstance(rows[0], list) else function(*rows)


def join_rows(*parts: Rows) -> Rows:
    return list(chain(*parts)) if isinstance(parts[0], list) else torch.cat(parts)


def stack_like(template: Rows, rows: list[Tensor]) -> Rows:
    return rows if isinstance(template, list) else torch.stack(rows)


def largest(rows: Rows) -> Tensor:
    return reduce(torch.maximum, rows) if isinstance(rows, list) else rows.amax(0)


def total(rows: Rows) -> Tensor:
    return reduce(torch.add, rows) if isinstance(rows, list) else rows.sum(0)


def cumsum_rows(rows: Rows) -> Rows:
    if isinstance(rows, list):
        return list(accumulate(rows))
    return torch.stack([*accumulate(rows)]) if rows.is_cpu else rows.cumsum(0)  # the CPU's cumsum is ten times slower


def dot(left: Rows, right: Rows) -> Tensor:
    return total(each(torch.mul, left, right))
