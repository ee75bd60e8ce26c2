"""Sampling: the flows of all parts, their refinement by rejection, and the symmetries restored."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata
from surrogate_core.models.collider.arrangements import (
    Arrangement,
    Kinds,
    Shares,
    expand_kinds,
    group_arrangements,
    repeat_arrangements,
)
from surrogate_core.models.collider.features import compute_physical_features
from surrogate_core.models.collider.flow import EventFlow
from surrogate_core.models.collider.graphed_flow import MIN_GRAPH_EVENTS, GraphedFlow
from surrogate_core.models.collider.layout import Layout
from surrogate_core.models.collider.symmetries import Symmetries
from surrogate_core.parallel.batches import GPU_BATCH, apply_in_batches
from surrogate_core.physics.species import sort_kinds
from surrogate_core.refine.classifier import Classifier
from surrogate_core.refine.rejection import MAX_PROPOSALS, sample_by_rejection

PROPOSAL_BATCH = 16_000
MIN_POOLED_PROPOSALS, MAX_POOLED_ATTEMPTS = 4000, 100_000


@dataclass(frozen=True)
class Component:
    """One flow with its classifier. Its events are folded, with shape (events, slots, 5): E, px, py, pz and mass."""

    flow: EventFlow
    shares: Shares
    """Of all events, not of this component's."""
    classifier: Classifier | None = None
    log_cap: float = 0.0
    replica: int = 0

    def compute_features(self, momenta: Tensor, kinds: Kinds) -> Tensor:
        return compute_physical_features(self.flow.layout, momenta, expand_kinds(kinds, len(momenta), momenta.device))

    def draw(self, quotas: Mapping[Arrangement, int]) -> Iterator[tuple[dict[Arrangement, int], Tensor]]:
        """For each group of arrangements: its quotas, and exactly that many events of each in the same order."""
        max_proposals = MAX_PROPOSALS if self.flow.device.type == "cpu" else GPU_BATCH
        for group in group_arrangements(self.shares):
            if counts := {kinds: quotas[kinds] for kinds in group if quotas[kinds]}:
                kinds = repeat_arrangements(list(counts), counts.values(), self.flow.device)
                if isinstance(kinds, Tensor):
                    yield counts, self._draw_pooled(kinds)
                else:
                    propose = partial(self._propose, kinds)
                    yield counts, sample_by_rejection(propose, counts[kinds], self.log_cap, max_proposals)[0]

    def _draw_pooled(self, kinds: Tensor) -> Tensor:
        """Rejection sampling of one event for each row of `kinds`, so that no arrangement's efficiency matters."""
        events = torch.empty(*kinds.shape, 5, dtype=torch.float64, device=kinds.device)
        pending, attempt_count = torch.arange(len(kinds), device=kinds.device), 0
        while len(pending):
            if attempt_count > MAX_POOLED_ATTEMPTS:
                raise SurrogateError(
                    f"None of {attempt_count:,} proposed events with the particles {kinds[pending[0]].tolist()} "
                    "was accepted. Train with a larger preset, or check the cuts."
                )
            repeats = math.ceil(MIN_POOLED_PROPOSALS / len(pending))
            proposals, log_weight = self._propose(kinds[pending].repeat_interleave(repeats, 0), len(pending) * repeats)
            accepted = (torch.rand_like(log_weight) < (log_weight - self.log_cap).exp()).view(-1, repeats)
            first = accepted.byte().argmax(1) + repeats * torch.arange(len(pending), device=kinds.device)
            events[pending] = proposals[first]
            pending, attempt_count = pending[~accepted.any(1)], attempt_count + repeats
        return events

    def _propose(self, kinds: Kinds, count: int) -> tuple[Tensor, Tensor]:
        return self.generate(kinds, self.flow.sample_latent(count))

    @torch.no_grad()
    def generate(self, kinds: Kinds, z: Tensor) -> tuple[Tensor, Tensor]:
        """The events at the latent points `z`, and their log-weights, which are −∞ outside the cuts."""
        if isinstance(kinds, Tensor):
            rows = apply_in_batches(self._generate_rows, kinds, z, max_size=PROPOSAL_BATCH)
        else:
            rows = apply_in_batches(partial(self._generate_rows, kinds), z, max_size=PROPOSAL_BATCH)
        return rows[:, :-1].unflatten(1, (-1, 5)), rows[:, -1]

    def _generate_rows(self, kinds: Kinds, z: Tensor) -> Tensor:
        """Each event's flattened particles, then its log-weight."""
        flow = self._graphed_flow if z.is_cuda and len(z) >= MIN_GRAPH_EVENTS else self.flow
        momenta, masses, inside = flow.generate(z, kinds)[:3]
        if self.classifier is None:
            log_weight = momenta.new_zeros(len(z))
        else:
            log_weight = self.classifier(self.compute_features(momenta, kinds))
        log_weight = log_weight.masked_fill_(~inside, -math.inf)
        particles = torch.cat([momenta.permute(1, 2, 0), masses.T[:, None]], 1).flatten(0, 1)
        return torch.cat([particles, log_weight[None]]).T.contiguous()

    @cached_property
    def _graphed_flow(self) -> GraphedFlow:
        return GraphedFlow(self.flow)


def draw_events(
    components: Sequence[Component], count: int, seed: int, metadata: Metadata, mark_replicas: bool = False
) -> Events:
    """Unweighted, independent events. Each final state is filled to its own quota, so rejection moves no share."""
    rng = np.random.default_rng(seed)
    shares = np.array([share for component in components for share in component.shares.values()])
    quotas, parts = iter(rng.multinomial(count, shares / shares.sum()).tolist()), []
    for component in components:
        for counts, folded in component.draw({kinds: next(quotas) for kinds in component.shares}):
            random = torch.rand(3, len(folded), 1, device=folded.device)
            unfolded = unfold_symmetries(folded, component.flow.layout.symmetries, random)
            parts += build_events(component, counts, unfolded, rng, mark_replicas)
    table = parts[0] if len(parts) == 1 else Events.concatenate(parts)[rng.permutation(count)]
    return Events(table.offsets, table.particles, table.columns, metadata)


def build_events(
    component: Component,
    counts: Mapping[Arrangement, int],
    unfolded: Tensor,
    rng: np.random.Generator,
    mark_replicas: bool = False,
) -> list[Events]:
    """One table for each arrangement, from consecutive rows of `unfolded`."""
    parts = []
    for kinds, block in zip(counts, unfolded.split([*counts.values()]), strict=True):
        ordered, events = _order_particles(block, kinds, component.flow.layout, rng)
        columns = {"replica": np.full(len(events), component.replica)} if mark_replicas else {}
        parts.append(Events.from_momenta(ordered, events[..., :4], events[..., 4], columns=columns))
    return parts


def unfold_symmetries(events: Tensor, symmetries: Symmetries, random: Tensor) -> Tensor:
    """Apply the symmetry that (3, events, 1) uniform `random` numbers choose to each event, and round to float32."""
    energy, px, py, pz, mass = events.unbind(2)
    mirrored, exchanged, angle = random
    if symmetries.mirror:
        py = py * torch.where(mirrored < 0.5, -1, 1)
    if symmetries.reversal:
        py, pz = (
            p * torch.where(exchanged < 0.5, sign, 1) for p, sign in zip((py, pz), symmetries.reversal, strict=True)
        )
    if symmetries.rotation:
        cos, sin = (function(2 * math.pi * angle.double()) for function in (torch.cos, torch.sin))
        px, py = cos * px - sin * py, sin * px + cos * py
    return torch.stack([column.float() for column in (energy, px, py, pz, mass)], 2)


def _order_particles(
    events: Tensor, kinds: Arrangement, layout: Layout, rng: np.random.Generator
) -> tuple[Arrangement, np.ndarray]:
    """Particles by id with jets last. Identical ones are shuffled unless their role is numbered."""
    ordered = sort_kinds(kinds)
    shape, device = events.shape[:2], events.device
    uniform = torch.from_numpy(rng.random(shape)) if events.is_cpu else torch.rand(shape, device=device).double()
    rank, is_shuffled = torch.tensor(
        [[ordered.index(kind), role not in layout.numbered] for kind, role in zip(kinds, layout.roles, strict=True)],
        device=device,
    ).T
    order = (rank + uniform * is_shuffled).argsort(dim=1, stable=True)
    # Each component is contiguous, as the table's columns will be.
    components = events.permute(2, 0, 1).gather(2, order.expand(5, -1, -1))
    # A copy to pageable memory is 20 times slower.
    on_host = components if events.is_cpu else torch.empty_like(components, device="cpu", pin_memory=True)
    return ordered, on_host.copy_(components).permute(1, 2, 0).numpy()
