"""Distilling an energy-based model, the teacher, into a flow, the student, which keeps its speed and exact density.

Both train on one pool of the flow's events. The teacher learns by noise-contrastive estimation (Gutmann and Hyvärinen,
2010) against them. The student then regresses on the teacher's density there, which adds no sampling noise.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from surrogate_core.flows.training import EVALUATION_BATCH, Examples, compute_example_losses
from surrogate_core.models.collider.arrangements import Kinds, Shares, expand_kinds
from surrogate_core.models.collider.energy import EnergyModel, compute_energy_features, compute_log_base
from surrogate_core.models.collider.flow import EventFlow, Proposal
from surrogate_core.models.collider.marginals import GRID_LIMIT
from surrogate_core.models.collider.parts import Part

LATENT_STD = 1.15
"""The pool's latent points are wider than the flow's, which puts more of them in the tails."""
MAX_LOG_RATIO = 3.0
"""The cap on the teacher's log-density over the flow's, which bounds the effect of its extrapolation."""
BATCH_EVENTS, MIN_ARRANGEMENT_EVENTS = 8000, 20
MAX_STUDENT_EVENTS, STUDENT_VALIDATION_FRACTION = 400_000, 0.03


class Points(NamedTuple):
    """Events inside the cuts, as both models see them. Densities are those of the flow that encoded them."""

    invariants: Tensor
    log_base_ratio: Tensor
    weight: Tensor
    label: Tensor
    """For true events, 1 if it is a validation event. For the pool, the index of the arrangement."""
    values: Tensor
    kinds: Tensor

    def select(self, rows: Tensor | slice) -> "Points":
        return Points(*(column[rows] for column in self))


def _evaluate_points(flow: EventFlow, proposal: Proposal, kinds: Kinds, weight: Tensor, label: Tensor) -> Points:
    kinds = expand_kinds(kinds, len(weight), flow.device)
    log_base_ratio = (compute_log_base(flow, proposal) + flow.loss(proposal.features, proposal.values)).float()
    invariants = compute_energy_features(flow, proposal, kinds)
    points = Points(invariants, log_base_ratio, weight.float(), label, proposal.values, kinds.int())
    return points.select(proposal.inside & log_base_ratio.isfinite() & (weight > 0))


def _concatenate_points(batches: Iterable[Points]) -> Points:
    return Points(*map(torch.cat, zip(*batches, strict=True)))


@torch.no_grad()
def encode_truth(flow: EventFlow, part: Part, weight: np.ndarray) -> Points:
    """Without the few events that lie outside the flow's support."""
    values = flow.compute_values(flow.add_jitter(part.coordinates))
    is_supported = (values.abs() < GRID_LIMIT).all(1).cpu().numpy()
    columns = part.family.kinds, weight * is_supported, part.family.is_validation
    tensors = values, *(torch.from_numpy(column).to(flow.device) for column in columns)
    batches = zip(*(tensor.split(BATCH_EVENTS) for tensor in tensors), strict=True)
    return _concatenate_points(
        _evaluate_points(flow, flow.replay(x, kinds), kinds, *rest) for x, kinds, *rest in batches
    )


@torch.no_grad()
def draw_pool(flow: EventFlow, shares: Shares, size: int) -> Points:
    """Events from consecutive Sobol points. Their weights give the flow's distribution with these `shares`."""
    fractions = torch.tensor(list(shares.values()), device=flow.device) / sum(shares.values())
    counts = (size * fractions).long().clamp_min(MIN_ARRANGEMENT_EVENTS)
    arrangements = torch.tensor(list(shares), device=flow.device)
    engine = torch.quasirandom.SobolEngine(flow.latent_features, scramble=True, seed=int(torch.randint(2**31, ())))
    batches = []
    labels = torch.repeat_interleave(counts)
    for label in labels[torch.randperm(len(labels), device=flow.device)].split(BATCH_EVENTS):
        uniform = engine.draw(len(label), dtype=torch.float64).clamp_min(1e-10)
        z = LATENT_STD * torch.special.ndtri(uniform).float().to(flow.device)
        weight = (z.square().sum(1) * (LATENT_STD**-2 - 1) / 2).exp()
        kinds = next(iter(shares)) if len(shares) == 1 else arrangements[label]
        batches.append(_evaluate_points(flow, flow.generate(z, kinds), kinds, weight, label))
    pool = _concatenate_points(batches)
    pool.weight.mul_(fractions[pool.label] / _sum_by_label(pool, pool.weight))
    return pool


def _sum_by_label(pool: Points, values: Tensor) -> Tensor:
    """For each event, the sum of `values` over the events of its arrangement."""
    return pool.label.bincount(values.double())[pool.label].float()


class ContrastiveExamples(Examples):
    """True events, each paired with a random event of the pool whenever its loss is evaluated."""

    def __init__(self, truth: Points, pool: Points) -> None:
        super().__init__(truth.invariants, truth.log_base_ratio, weight=truth.weight)
        self._noise = pool.invariants, pool.log_base_ratio
        self._noise_weight = pool.weight / pool.weight.mean()

    def to(self, device: torch.device) -> Self:
        return self

    def losses(self, model: Any, rows: Tensor) -> Tensor:
        assert self.weight is not None
        # A contiguous block of Sobol points is less noisy than a random sample.
        size = len(self._noise_weight)
        noise_rows = (torch.arange(len(rows), device=rows.device) + int(torch.randint(size, ()))) % size
        pairs = zip(self.columns, self._noise, strict=True)
        truth, noise = model(*(torch.cat([own[rows], other[noise_rows]]) for own, other in pairs)).chunk(2)
        return (self.weight[rows] * softplus(-truth) + self._noise_weight[noise_rows] * softplus(noise)) / 2


class StudentExamples(Examples):
    """The columns are those of `EventFlow.loss`, the source flow's loss, and the teacher's log-ratio to that flow.

    The loss is the generalised Kullback–Leibler divergence inside the cuts. Its gradient vanishes at every point where
    the student equals the teacher.
    """

    def to(self, device: torch.device) -> Self:
        return self

    def losses(self, model: Any, rows: Tensor) -> Tensor:
        features, values, source_loss, target = (column[rows] for column in self.columns)
        log_ratio = source_loss - model.loss(features, values)
        ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp() * (1 + (log_ratio - MAX_LOG_RATIO).relu())
        assert self.weight is not None
        return self.weight[rows] * (ratio + target.exp() * (target - log_ratio - 1))


@torch.no_grad()
def compute_teacher_log_ratio(teacher: EnergyModel, pool: Points) -> Tensor:
    """Normalised so that each arrangement keeps the fraction of the flow's events that lie inside the cuts."""
    batches = zip(pool.invariants.split(EVALUATION_BATCH), pool.log_base_ratio.split(EVALUATION_BATCH), strict=True)
    log_ratio = torch.cat([teacher(*batch) for batch in batches]).clamp(-30, MAX_LOG_RATIO)
    return log_ratio + (_sum_by_label(pool, pool.weight) / _sum_by_label(pool, pool.weight * log_ratio.exp())).log()


@torch.no_grad()
def build_flow_examples(flow: EventFlow, points: Points) -> Examples:
    batches = zip(points.values.split(BATCH_EVENTS), points.kinds.split(BATCH_EVENTS), strict=True)
    return Examples(torch.cat([flow.replay(values, kinds).features for values, kinds in batches]), points.values)


def build_student_examples(source: EventFlow, teacher: EnergyModel, pool: Points) -> tuple[Examples, Examples]:
    """The training and the validation examples."""
    examples = build_flow_examples(source, pool.select(slice(MAX_STUDENT_EVENTS)))
    target = compute_teacher_log_ratio(teacher, pool)[:MAX_STUDENT_EVENTS]
    columns = *examples.columns, compute_example_losses(source, examples), target
    split = math.ceil(STUDENT_VALIDATION_FRACTION * len(target))
    training, validation = (
        StudentExamples(*(column[rows] for column in columns), weight=pool.weight[rows])
        for rows in (slice(split, len(target)), slice(split))
    )
    return training, validation


def measure_gain(source: EventFlow, student: EventFlow, truth: Points, pool: Points) -> tuple[float, float]:
    """The student's mean gain over `source` in the log-likelihood of `truth` under the cut density, and its error."""

    def compute_log_ratio(points: Points) -> Tensor:
        examples = build_flow_examples(source, points)
        return compute_example_losses(source, examples) - compute_example_losses(student, examples)

    pool = pool.select(slice(MAX_STUDENT_EVENTS // 4))
    ratio, share = compute_log_ratio(pool).exp(), pool.weight / pool.weight.sum()
    normalisation = share @ ratio
    log_ratio, weight = compute_log_ratio(truth), truth.weight / truth.weight.sum()
    mean = weight @ log_ratio
    errors = torch.cat([weight * (log_ratio - mean), share * (ratio / normalisation - 1)])
    return (mean - normalisation.log()).item(), errors.norm().item()
