"""Training a flow that is only ever used inside the cuts.

A smooth flow cannot follow a sharp edge, and trying to bends it nearby. So it is trained on the likelihood of the cut
density, by expectation–maximisation: the flow's own events outside the cuts stand in for those that the simulator
never wrote. It then runs on smoothly past every edge, and rejection makes the edge exact.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from surrogate_core.flows.training import Examples, compute_example_losses
from surrogate_core.models.collider.arrangements import Shares, group_arrangements, repeat_arrangements
from surrogate_core.models.collider.flow import EventFlow

FILL_FRACTION = 0.95
"""Of the missing events. It is just under 1, so that needless density beyond the cuts decays."""
MIN_PROPOSALS, MAX_PROPOSALS = 20, 12_000
MAX_MONITORED_EVENTS = 4000


@dataclass
class TruncatedTraining:
    flow: EventFlow
    shares: Shares
    training: Examples
    validation: Examples
    round_size: int
    training_loss: float = math.nan
    """Of a fixed subset of the true training events, by the formula and at the time of the last validation loss."""

    def draw_examples(self) -> Examples:
        """The true events of one round, and in proportion those that the flow puts outside the cuts."""
        parts = []
        for share, inside, columns in self._propose():
            missing = FILL_FRACTION * min((1 - inside) / max(inside, 1e-3), 1.0) * share
            parts.append((missing, columns, torch.ones(len(columns[0]), device=self.flow.device)))
        weight = self.training.weight
        parts.append(
            (1.0, self.training.columns, torch.ones_like(self.training.columns[1][:, 0]) if weight is None else weight)
        )
        total = sum(part[0] for part in parts)
        drawn = [
            (columns, _resample(weight, math.ceil(self.round_size * size / total)))
            for size, columns, weight in parts
            if size
        ]
        return Examples(*(torch.cat([columns[index][rows] for columns, rows in drawn]) for index in (0, 1)))

    def compute_validation_loss(self) -> float:
        """−log of the density normalised inside the cuts."""
        log_inside = sum(share * math.log(max(inside, 1e-3)) for share, inside, _ in self._propose())
        rows = slice(None, None, 1 + len(self.training) // MAX_MONITORED_EVENTS)
        weight = None if self.training.weight is None else self.training.weight[rows]
        subset = Examples(*(column[rows] for column in self.training.columns), weight=weight)
        self.training_loss = compute_example_losses(self.flow, subset).mean().item() + log_inside
        return compute_example_losses(self.flow, self.validation).mean().item() + log_inside

    def _propose(self) -> list[tuple[float, float, tuple[Tensor, ...]]]:
        """For each group of arrangements: its share, the fraction inside the cuts, and the examples outside."""
        results: list[tuple[float, float, tuple[Tensor, ...]]] = []
        for group in group_arrangements(self.shares):
            shares = [self.shares[kinds] for kinds in group]
            count = round(sum(shares) * min(MAX_PROPOSALS, max(self.round_size, 2000)))
            if count >= MIN_PROPOSALS:
                counts = [count]
                if len(group) > 1:
                    counts = _resample(torch.tensor(shares), count).bincount(minlength=len(group)).tolist()
                kinds = repeat_arrangements(group, counts, self.flow.device)
                proposal = self.flow.generate(self.flow.sample_latent(count), kinds)
                outside = ~proposal.inside
                examples = proposal.features[outside], proposal.values[outside].clamp(-7, 7)
                results.append((sum(shares), 1 - outside.float().mean().item(), examples))
        return results


def _resample(weight: Tensor, count: int) -> Tensor:
    """Rows in proportion to `weight`, systematically: each comes as often as it should, to within one."""
    order = torch.randperm(len(weight), device=weight.device)
    cumulative = weight[order].double().cumsum(0)
    thresholds = (torch.arange(count, device=weight.device).double() + torch.rand(()).item()) * (cumulative[-1] / count)
    return order[torch.searchsorted(cumulative, thresholds).clamp(max=len(weight) - 1)]
