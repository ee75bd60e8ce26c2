"""The probability that a candidate is a resonance's decay, and not a chance combination.

An event either has no such resonance, and then resembles a mixed event, or has it in one of its candidates. The ratio
of true to mixed events is therefore 1 + Σ odds over its candidates, times a constant for each multiplicity. A
classifier of that form learns the odds without labels.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from surrogate_core.flows.network import Network
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.standardiser import Standardiser
from surrogate_core.flows.training import Examples, fork_random_state, train

WINDOW_HALF_WIDTHS = 12.0
MAX_MULTIPLICITY, MAX_VALIDATION_EVENTS = 12, 10_000


class Candidates(NamedTuple):
    features: Tensor
    """(candidates, features). The first is the offset from the peak in half-widths."""
    event: Tensor


class PurityModel(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.network = Network(feature_count + 1, 1, 32, 2)
        self.standardiser = Standardiser(feature_count, self)

    def compute_odds(self, features: Tensor) -> Tensor:
        """They fall smoothly to zero at the window's ends."""
        inputs, offset = self.standardiser.standardise_clamped(features), features[:, 0]
        height = self.network(torch.column_stack([inputs, (offset / 2).tanh()]))[:, 0].clamp(-12, 12)
        return height.exp() * (1 - (offset / WINDOW_HALF_WIDTHS) ** 2).clamp_min(0) ** 2 / (1 + (offset / 3) ** 2)


class _EventClassifier(nn.Module):
    """`features` are those of all candidates, by event. An example names its event's range of them."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.features, self.purity = features, PurityModel(features.shape[1])
        self.purity.standardiser.fit(features)
        self.levels = nn.Parameter(torch.full((MAX_MULTIPLICITY + 1,), -0.5))

    def loss(self, start: Tensor, count: Tensor, multiplicity: Tensor, is_truth: Tensor) -> Tensor:
        event = torch.repeat_interleave(count)
        rows = torch.arange(len(event)) + (start - count.cumsum(0) + count)[event]
        odds = torch.zeros(len(start)).index_add(0, event, self.purity.compute_odds(self.features[rows]))
        return binary_cross_entropy_with_logits(self.levels[multiplicity] + odds.log1p(), is_truth, reduction="none")


def fit_purity(truth: Candidates, mixed: Candidates, multiplicity: Tensor, steps: int, seed: int) -> PurityModel:
    """`multiplicity` is each event's number of possible daughters, or 0 if it has too few for any candidate."""
    event_count = len(multiplicity)
    event = torch.cat([truth.event, mixed.event + event_count])
    count = torch.bincount(event, minlength=2 * event_count)
    is_truth = (torch.arange(2 * event_count) < event_count).float()
    columns = count.cumsum(0) - count, count, multiplicity.clamp(max=MAX_MULTIPLICITY).repeat(2), is_truth
    with fork_random_state(seed):
        rows = columns[2].nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows))]
        model = _EventClassifier(torch.cat([truth.features, mixed.features])[event.argsort(stable=True)])
    validation, training = rows.tensor_split([min(len(rows) // 6, MAX_VALIDATION_EVENTS)])
    steps = min(steps, 20 + len(training) // 100)
    schedule = Schedule(steps=steps, batch=1000, learning_rate=0.02, weight_decay=0.1, average=0.1, rounds=3)
    training_examples, examples = (Examples(*(item[side] for item in columns)) for side in (training, validation))
    train(model, training_examples, examples, schedule, seed=seed)
    return model.purity.requires_grad_(False)
