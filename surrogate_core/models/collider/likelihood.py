"""The density of the events that a collider model samples.

The measure is ∏ d³p/2E over the particles, times dm² for each whose mass varies, times δ²(Σ pT) if pT is conserved,
times a δ-function for each of Σ(E + pz) and Σ(E − pz) that the beams fix. The density sums over every way in which the
sampler reaches an event: components, assignments of particles to slots, folded symmetries and reference choices.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations, product

import numpy as np
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.flows.training import fork_random_state
from surrogate_core.models.collider.arrangements import Arrangement
from surrogate_core.models.collider.coordinates import encode_with_choices
from surrogate_core.models.collider.families import Family
from surrogate_core.models.collider.layout import Layout
from surrogate_core.models.collider.measure import compute_log_measure
from surrogate_core.models.collider.mixture import Component
from surrogate_core.physics.species import FinalState, iter_final_states

NORMALISATION_EVENTS, BATCH_EVENTS = 200_000, 20_000
MAX_ASSIGNMENTS = 720
MOMENTUM_TOLERANCE = 1e-3
"""Of the total energy. An event that the model's constraints would move further lies outside its support."""


class Likelihood:
    def __init__(self, components: Sequence[Component]) -> None:
        if any(component.flow.layout.radiates for component in components):
            raise SurrogateError(
                "log_prob is undefined for radiating lepton beams, whose spectrum has a spike at the full energy. "
                "Compare samples with `compare` instead."
            )
        self.components = components
        self._total_share = sum(sum(component.shares.values()) for component in components)
        self._acceptances: dict[tuple[int, Arrangement], float] = {}

    @torch.no_grad()
    def compute_log_prob(self, events: Events) -> np.ndarray:
        result = np.full(len(events), -np.inf)
        for start in range(0, len(events), BATCH_EVENTS):
            for state in iter_final_states(events[start : start + BATCH_EVENTS]):
                terms = [np.full(len(state.rows), -np.inf), *self._iter_terms(state)]
                result[start + state.rows] = np.logaddexp.reduce(terms)
        return result

    def _iter_terms(self, state: FinalState) -> Iterator[np.ndarray]:
        """The log-density that each component and arrangement of this final state contributes."""
        listed = np.argsort(state.positions, 1)  # the table's order, in which numbered particles differ
        listed_kinds = np.array(state.kinds)[listed]
        by_kind = np.argsort(listed_kinds, 1, kind="stable")
        listed = np.take_along_axis(listed, by_kind, 1)
        momenta = np.take_along_axis(state.momenta.astype(float), listed[..., None], 1)
        masses, sorted_kinds = np.take_along_axis(state.masses, listed, 1), sorted(state.kinds)
        for index, component in enumerate(self.components):
            layout = component.flow.layout
            for kinds, share in component.shares.items():
                if share > 0 and sorted(kinds) == sorted_kinds:
                    images = list(product(_list_assignments(layout, kinds), _list_reflections(layout)))
                    total = np.full(len(masses), -np.inf)
                    for order, signs in images:
                        image = momenta[:, order] * signs, masses[:, order]
                        total = np.logaddexp(total, _compute_log_density(component, kinds, *image))
                    yield total + math.log(share / self._total_share / len(images) / self._get_acceptance(index, kinds))

    def _get_acceptance(self, index: int, kinds: Arrangement) -> float:
        """The fraction of the flow's events that the cuts and the refinement keep, from a fixed sample."""
        if (index, kinds) not in self._acceptances:
            component = self.components[index]
            with fork_random_state(0):
                batches = component.flow.sample_latent(NORMALISATION_EVENTS).split(BATCH_EVENTS)
            proposals = (component.flow.generate(z, kinds) for z in batches)
            logs = [_compute_log_acceptance(component, kinds, item.momenta, item.inside) for item in proposals]
            self._acceptances[index, kinds] = max(float(torch.cat(logs).exp().mean()), 1 / NORMALISATION_EVENTS)
        return self._acceptances[index, kinds]


def _list_assignments(layout: Layout, kinds: Arrangement) -> list[list[int]]:
    """For each exchange of identical particles, each slot's index among the particles sorted by kind."""
    numbered = {kind for kind, role in zip(kinds, layout.roles, strict=True) if role in layout.numbered}
    counts = Counter(sorted(kinds))
    if math.prod(math.factorial(count) for kind, count in counts.items() if kind not in numbered) > MAX_ASSIGNMENTS:
        raise SurrogateError(
            f"log_prob sums over at most {MAX_ASSIGNMENTS} exchanges of identical particles, and {kinds} has more. "
            "Select events with at most six identical particles."
        )
    blocks = {kind: [index for index, own in enumerate(sorted(kinds)) if own == kind] for kind in counts}
    exchanges = product(*([block] if kind in numbered else permutations(block) for kind, block in blocks.items()))
    ranks = np.argsort(np.argsort(kinds, kind="stable"))
    return [np.concatenate(exchange)[ranks].tolist() for exchange in exchanges]


def _list_reflections(layout: Layout) -> list[np.ndarray]:
    """The signs of (E, px, py, pz) under each folded discrete symmetry."""
    mirrors = [(1, 1), (-1, 1)] if layout.symmetries.mirror else [(1, 1)]
    reversals = [(1, 1), *filter(None, [layout.symmetries.reversal])]
    return [np.r_[1, 1, np.multiply(*pair)] for pair in product(mirrors, reversals)]


def _compute_log_acceptance(
    component: Component, kinds: Arrangement, momenta: torch.Tensor, inside: torch.Tensor
) -> torch.Tensor:
    log_weight = momenta.new_zeros(len(momenta))
    if component.classifier is not None:
        log_weight = component.classifier(component.compute_features(momenta, kinds)).double()
    return (log_weight - component.log_cap).clamp_max(0).masked_fill(~inside, -math.inf)


def _compute_log_density(
    component: Component, kinds: Arrangement, momenta: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """That of accepted events with these particles in these slots, before normalisation."""
    flow, layout, count = component.flow, component.flow.layout, len(masses)
    options = {step.name: range(step.options) for step in flow.steps if step.options}
    result, placeholder = np.full(count, -np.inf), np.zeros(count)
    for chosen in product(*options.values()):
        family = Family(layout.roles, momenta.copy(), np.tile(kinds, (count, 1)), masses, placeholder, placeholder)
        choices = dict(zip(options, chosen, strict=True))
        coordinates = {name: x.numpy() for name, x in encode_with_choices(family, layout, choices).items()}
        values, log_slope = np.empty((count, len(flow.steps))), np.zeros(count)
        for index, step in enumerate(flow.steps):
            column = coordinates[step.name]
            values[:, index] = column if step.options else flow.marginals.to_normal(index, column)
            log_slope += 0 if step.options else flow.marginals.compute_log_slope(index, column)
        if len(rows := np.flatnonzero(np.isfinite(log_slope))):
            built = flow.replay(torch.tensor(values[rows], dtype=torch.float32, device=flow.device), kinds)
            log_acceptance = _compute_log_acceptance(component, kinds, built.momenta, built.inside)
            log_density = (log_acceptance - flow.loss(built.features, built.values)).cpu().numpy()
            with np.errstate(all="ignore"):
                selected = {name: column[rows] for name, column in coordinates.items()}
                log_density += log_slope[rows] - compute_log_measure(
                    layout, family.momenta[rows], masses[rows], selected
                )
            shift = np.abs(built.momenta.cpu().numpy() - family.momenta[rows]).max((1, 2))
            is_supported = (shift < MOMENTUM_TOLERANCE * momenta[rows, :, 0].sum(1)) & ~np.isnan(log_density)
            result[rows] = np.logaddexp(result[rows], np.where(is_supported, log_density, -np.inf))
    return result
