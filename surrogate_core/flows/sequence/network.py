"""The network of one step: a trunk over the state's features, and one head for each decision."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from surrogate_core.flows.kernels.operations import evaluate_perceptron
from surrogate_core.flows.sequence.config import SequenceConfig
from surrogate_core.flows.sequence.heads import CategoricalHead, ContinuousHead, Head
from surrogate_core.flows.standardiser import Standardiser
from surrogate_core.flows.training import Examples

MIN_DENSE_FRACTION = 0.7
"""A head that a smaller fraction of a batch uses is evaluated on those rows alone."""


class Decision(NamedTuple):
    """The training data of one head, with one row a step."""

    value: Tensor
    """int64 class indices or float32 values. −1 or NaN marks a step that does not make this decision."""
    context: Tensor | None = None
    """(rows, inputs)."""
    allowed: Tensor | None = None
    """Boolean (rows, classes)."""


class SequenceNetwork(nn.Module):
    """Trained by teacher forcing: `loss` is the negative log-likelihood of a step, given the true state before it."""

    def __init__(self, config: SequenceConfig) -> None:
        super().__init__()
        self.config = config
        self.standardiser = Standardiser(config.features, self)
        widths = [config.features] + [config.hidden] * config.layers
        self.trunk = nn.ParameterList()
        for input_count, output_count in pairwise(widths):
            weight = nn.init.kaiming_uniform_(torch.empty(output_count, input_count), nonlinearity="linear")
            self.trunk.extend([weight, torch.zeros(output_count)])
        self._heads: dict[str, Head] = {
            head.name: (CategoricalHead if head.distribution == "categorical" else ContinuousHead)(head, config.hidden)
            for head in config.heads
        }
        self.heads = nn.ModuleList(self._heads.values())

    def get_head(self, name: str) -> Head:
        return self._heads[name]

    def encode(self, features: Tensor) -> Tensor:
        """(rows, features) to the heads' input `hidden`, with shape (units, rows).

        Features and contexts are fastest as transposed views of contiguous (features, rows) tensors.
        """
        raw, standardiser = features.T, self.standardiser
        return evaluate_perceptron(raw[:0], raw, standardiser.mean, standardiser.std, list(self.trunk), True)

    def create_examples(
        self, features: Tensor, decisions: Mapping[str, Decision], weight: Tensor | None = None
    ) -> Examples:
        """The table of steps, as `train` takes it."""
        columns, absent = [features], features.new_empty(len(features), 0)
        for name in self._heads:
            columns += [absent if column is None else column for column in decisions[name]]
        return Examples(*(column.contiguous() for column in columns), weight=weight)

    def fit_statistics(self, examples: Examples) -> None:
        """Set the standardisers and class priors from training examples. Call it once, before training."""
        features, *columns = examples.columns
        self.standardiser.fit(features)
        for head, (value, context, _) in self._group_columns(columns):
            if (is_used := head.is_used(value)).any():
                head.fit_statistics(value[is_used], context[is_used])

    def loss(self, features: Tensor, *columns: Tensor) -> Tensor:
        return -torch.stack(list(self.compute_log_probs(features, *columns).values())).sum(0)

    def compute_log_probs(self, features: Tensor, *columns: Tensor) -> dict[str, Tensor]:
        """Each head's log-probability for the columns of `create_examples`. It is 0 in the rows that do not use it."""
        return self.compute_head_log_probs(self.encode(features), *columns)

    def compute_head_log_probs(self, hidden: Tensor, *columns: Tensor) -> dict[str, Tensor]:
        """As `compute_log_probs`, from the trunk's output."""
        log_probs = {}
        for head, (value, context, allowed) in self._group_columns(columns):
            is_used, has_mask = head.is_used(value), allowed.shape[1] > 0
            rows = is_used.nonzero()[:, 0]
            if len(rows) >= MIN_DENSE_FRACTION * len(value):
                log_prob = head.log_prob(hidden, value.where(is_used, 0), context, allowed if has_mask else None)
                log_prob = log_prob.where(is_used, 0.0)
            else:
                log_prob = hidden.new_zeros(len(value))
                if len(rows):
                    arguments = value[rows], context[rows], allowed[rows] if has_mask else None
                    log_prob = log_prob.index_copy(0, rows, head.log_prob(hidden.index_select(1, rows), *arguments))
            log_probs[head.config.name] = log_prob
        return log_probs

    def _group_columns(self, columns: Sequence[Tensor]) -> Iterator[tuple[Head, tuple[Tensor, ...]]]:
        return zip(self._heads.values(), batched(columns, len(Decision._fields)), strict=True)
