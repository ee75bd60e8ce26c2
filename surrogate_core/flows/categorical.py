"""Sampling from masked categorical distributions, with the classes on the first axis."""

import torch
from torch import Tensor

from surrogate_core.flows.kernels.operations import evaluate_pointwise, supports_kernels
from surrogate_core.flows.rows import Rows, cumsum_rows, each, largest, total

MASKED_LOGIT = -1e4


def select_class(uniform: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
    """Inverse-transform sampling among the classes whose `mask` is positive, or −1 if there is none.

    `uniform` has one number in (0, 1) for each column of `logits`.
    """
    inputs = uniform, logits, mask
    return (evaluate_pointwise(_select_class, *inputs) if supports_kernels(uniform) else _select_class(*inputs))[
        0
    ].long()


def _select_class(uniform: Tensor, logits: Rows, mask: Rows) -> tuple[Tensor]:
    """Inverse-transform sampling among the classes whose `mask` is positive, or −1 if there is none."""
    masked = each(lambda logit, flag: torch.where(flag > 0, logit, MASKED_LOGIT), logits, mask)
    maximum = largest(masked)
    weights = each(lambda logit, flag: torch.where(flag > 0, (logit - maximum).exp_(), 0.0), masked, mask)
    cumulative = cumsum_rows(weights)
    threshold = uniform * cumulative[-1]
    index = total(each(lambda partial_sum: (partial_sum < threshold) * 1.0, cumulative))
    return (torch.where(threshold > 0, index, -1.0),)
