"""Complete Les Houches records of accepted events: flavours, helicities, colours, resonances and scale variations."""

import math
from itertools import product

import numpy as np

from surrogate_core.events import INCOMING, INTERMEDIATE, OUTGOING, Events
from surrogate_core.events.spelling import WEIGHT_PREFIX
from surrogate_core.events.table import compute_offsets
from surrogate_core.models.exact.integrand import Integrand, Points, iter_groups
from surrogate_core.models.exact.quantum_numbers import choose_columns
from surrogate_core.models.exact.unweighting import Accepted
from surrogate_core.physics import kinematics
from surrogate_core.simulators.leading_order.partons import compute_alpha_s
from surrogate_core.simulators.leading_order.subprocess_info import Propagator, Species, Subprocess

SCALE_FACTORS = (0.5, 1, 2)
VARIATIONS = {
    f"{WEIGHT_PREFIX}MUR{renormalisation}_MUF{factorisation}": (renormalisation, factorisation)
    for renormalisation, factorisation in product(SCALE_FACTORS, repeat=2)
    if (renormalisation, factorisation) != (1, 1)
}
MAX_RELATIVE_WIDTH = 0.1
"""MadGraph lists no broader resonance, unless a decay chain names it."""


def build_events(integrand: Integrand, accepted: Accepted, rng: np.random.Generator) -> list[Events]:
    """One table for each subprocess, without metadata."""
    groups = iter_groups(integrand.subprocess_indices[accepted.terms])
    return [_build_subprocess_events(integrand, index, accepted.select(rows), rng) for index, rows in groups]


def _build_subprocess_events(integrand: Integrand, index: int, accepted: Accepted, rng: np.random.Generator) -> Events:
    theory, (points, terms, quantum_numbers, weight) = integrand.theory, accepted
    subprocess, species = theory.elements.subprocesses[index], theory.elements.species
    (helicities, flows, diagrams), leg_orders = quantum_numbers.T, integrand.leg_orders[terms]
    (count, leg_count), event_index = leg_orders.shape, np.arange(len(terms))[:, None]
    flavor_rows, partons = _choose_flavors(integrand, points, terms, rng)

    beams = (points.fractions * theory.settings.energies)[..., None] * [[1, 0, 0, 1], [1, 0, 0, -1]]
    momenta = np.concatenate([beams, points.momenta], 1)[event_index, leg_orders]
    rotated = (momenta[..., 1] + 1j * momenta[..., 2]) * np.exp(2j * math.pi * rng.random((count, 1)))
    momenta[..., 1], momenta[..., 2] = rotated.real, rotated.imag
    pdg_ids, tags = np.array(subprocess.flavors)[flavor_rows], np.array(subprocess.flows)[flows]
    resonances = _Resonances(subprocess, species, theory.settings.width_cutoff, diagrams, pdg_ids, momenta, tags)

    def arrange(legs: np.ndarray, intermediate: np.ndarray | float) -> np.ndarray:
        """A particle column: the beams, the resonances that are present, then the outgoing legs."""
        legs = np.broadcast_to(legs, pdg_ids.shape)
        parts = [legs[event_index, leg_orders[:, :2]], np.broadcast_to(intermediate, resonances.is_present.shape)]
        return np.hstack([*parts, legs[:, 2:]])[is_listed]

    is_listed = np.ones((count, leg_count + len(resonances.propagators)), bool)
    is_listed[:, 2 : 2 + len(resonances.propagators)] = resonances.is_present
    is_outgoing = np.arange(leg_count) >= 2
    leg_mothers = np.stack([resonances.find_mothers({leg}) for leg in range(leg_count)], 1)
    integers = {
        "pdg_id": arrange(pdg_ids, resonances.pdg_ids),
        "mother1": arrange(is_outgoing * leg_mothers.clip(1), resonances.mothers.clip(1)),
        "mother2": arrange(is_outgoing * leg_mothers.clip(2), resonances.mothers.clip(2)),
        "color": arrange(tags[..., 0], resonances.tags[..., 0]),
        "anticolor": arrange(tags[..., 1], resonances.tags[..., 1]),
    }
    particles = {name: values.astype(np.int32) for name, values in integers.items()} | {
        "status": arrange(np.where(is_outgoing, OUTGOING, INCOMING), INTERMEDIATE).astype(np.int8),
        **{name: arrange(momenta[..., i], resonances.momenta[..., i]) for i, name in enumerate(("px", "py", "pz"), 1)},
        "mass": arrange(np.array([species[x].mass for x in subprocess.flavors[0]]), resonances.masses),
        "spin": arrange(np.array(subprocess.helicities)[helicities], 0).astype(np.float32),
    }
    columns = {
        "process_id": np.array(subprocess.process_ids, np.int32)[flavor_rows].clip(1),
        "weight": weight,
        "scale": points.scales[:, 1:].max(1),
        "alpha_qed": np.full(count, theory.alpha_qed),
        "alpha_s": points.alpha_s,
    }
    ratios = _compute_variations(integrand, points, terms, helicities, partons)
    return Events(
        compute_offsets(is_listed.sum(1)), particles, columns | {name: weight * x for name, x in ratios.items()}
    )


def _choose_flavors(
    integrand: Integrand, points: Points, terms: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's row of its subprocess's `flavors`, by the parton densities, and its (events, beams) partons."""
    flavor_rows, partons = np.empty(len(terms), int), np.empty((len(terms), 2), int)
    for index, rows in iter_groups(terms):
        pairs, densities = integrand.partons[index], points.densities[rows]
        choice = choose_columns(densities[:, 0, pairs[:, 0]] * densities[:, 1, pairs[:, 1]], rng)
        flavor_rows[rows], partons[rows] = np.array(integrand.state.terms[index].rows)[choice], pairs[choice]
    return flavor_rows, partons


def _compute_variations(
    integrand: Integrand, points: Points, terms: np.ndarray, helicities: np.ndarray, partons: np.ndarray
) -> dict[str, np.ndarray]:
    """The integrand at each pair of scale factors over the nominal one, for the event's flavours and helicities."""

    def compute_luminosity(densities: np.ndarray) -> np.ndarray:
        return np.take_along_axis(densities, partons[..., None], 2).prod((1, 2))

    def compute_squared(alpha_s: np.ndarray) -> np.ndarray:
        return integrand.call_subprocess(terms, points.legs, alpha_s, helicities[:, None]).squared[:, 0]

    nominal = compute_squared(points.alpha_s)
    matrix_ratios: dict[float, np.ndarray | float] = {1: 1.0}
    luminosity_ratios = matrix_ratios.copy()
    for factor in set(SCALE_FACTORS) - {1}:
        alpha_s = compute_alpha_s(factor * points.scales[:, 0], integrand.theory.alpha_s_at_z)
        matrix_ratios[factor] = compute_squared(alpha_s) / nominal
        densities = integrand.compute_densities(points.fractions, factor * points.scales[:, 1:])
        luminosity_ratios[factor] = compute_luminosity(densities) / compute_luminosity(points.densities)
    return {name: np.asarray(matrix_ratios[r] * luminosity_ratios[f]) for name, (r, f) in VARIATIONS.items()}


class _Resonances:
    """The s-channel propagators that are on shell in each event's diagram, outermost first, as (events, propagators).

    A shower preserves the mass of each that the record lists.
    """

    def __init__(
        self,
        subprocess: Subprocess,
        species: dict[int, Species],
        width_cutoff: float,
        diagrams: np.ndarray,
        pdg_ids: np.ndarray,
        momenta: np.ndarray,
        tags: np.ndarray,
    ) -> None:
        candidates = {
            item
            for diagram in subprocess.diagrams
            for item in diagram.propagators
            if item.is_forced or 0 < species[item.pdg_id].width < MAX_RELATIVE_WIDTH * species[item.pdg_id].mass
        }
        self.propagators = sorted(
            candidates, key=lambda item: (-len(item.legs), item.legs, item.pdg_id, item.is_forced)
        )
        shape = len(diagrams), len(self.propagators)
        self.is_present, self.pdg_ids = np.zeros(shape, bool), np.zeros(shape, int)
        self.momenta, self.tags = np.zeros((*shape, 4)), np.zeros((*shape, 2), int)
        charges = np.zeros(pdg_ids.shape)
        for pdg_id in np.unique(pdg_ids).tolist():
            charges[pdg_ids == pdg_id] = species[pdg_id].charge
        for index, item in enumerate(self.propagators):
            self.momenta[:, index], particle = momenta[:, item.legs].sum(1), species[item.pdg_id]
            self.tags[:, index], is_single_line = _find_net_tags(tags[:, item.legs])
            is_opposite = charges[:, item.legs].sum(1) * particle.charge < 0  # one matrix element may serve W⁺ and W⁻
            self.pdg_ids[:, index] = np.where(is_opposite, -item.pdg_id, item.pdg_id)
            line_count = {1: 0, 3: 1, 8: 2}.get(abs(particle.color))
            is_in_diagram = np.array([item in diagram.propagators for diagram in subprocess.diagrams])[diagrams]
            self.is_present[:, index] = (
                is_in_diagram & is_single_line & ((self.tags[:, index] != 0).sum(1) == line_count)
            )
            if not item.is_forced:  # a particle that only radiates, as in t → t g, is no resonance
                self.is_present[:, index] &= (pdg_ids[:, item.legs] != self.pdg_ids[:, index, None]).all(1)
        self.masses = kinematics.invariant_mass(self.momenta)
        self._drop_off_shell(species, width_cutoff)
        mothers = [self.find_mothers(set(item.legs), index) for index, item in enumerate(self.propagators)]
        self.mothers = np.reshape(mothers, shape[::-1]).T

    def find_mothers(self, legs: set[int], before: int | None = None) -> np.ndarray:
        """The 1-based record index of the innermost of the first `before` resonances that holds `legs`, or 0."""
        mothers, positions = np.zeros(len(self.is_present), int), 2 + self.is_present.cumsum(1)
        for index, item in enumerate(self.propagators[:before]):
            if legs <= set(item.legs):
                mothers = np.where(self.is_present[:, index], positions[:, index], mothers)
        return mothers

    def _drop_off_shell(self, species: dict[int, Species], width_cutoff: float) -> None:
        """Of two nested propagators of one particle, only the one that is closer to its mass shell stays."""

        def compute_distance(index: int, item: Propagator) -> np.ndarray:
            particle = species[item.pdg_id]
            return np.abs(self.masses[:, index] - particle.mass) / particle.width * (not item.is_forced)

        distances = [compute_distance(index, item) for index, item in enumerate(self.propagators)]
        for outer, item in enumerate(self.propagators):
            self.is_present[:, outer] &= distances[outer] < width_cutoff
            for inner, other in enumerate(self.propagators):
                if other.pdg_id == item.pdg_id and set(other.legs) < set(item.legs):
                    are_both = self.is_present[:, outer] & self.is_present[:, inner]
                    self.is_present[:, outer] &= ~(are_both & (distances[outer] > distances[inner]))
                    self.is_present[:, inner] &= ~(are_both & (distances[outer] < distances[inner]))


def _find_net_tags(tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colour and anticolour that (events, legs, 2) `tags` leave open, and whether at most one of each is."""
    is_connected = tags[:, :, None, 0] == tags[:, None, :, 1]
    open_tags = tags * ~np.stack([is_connected.any(2), is_connected.any(1)], 2)
    return open_tags.max(1), ((open_tags != 0).sum(1) <= 1).all(1)
