"""The differential cross-section of one final state: parton luminosity × |M|² / flux, inside the cuts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.exact.final_states import FinalState, Term
from surrogate_core.models.exact.quantum_numbers import QuantumNumberSampler
from surrogate_core.physics import kinematics
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.selection import Selection
from surrogate_core.simulators.leading_order.partons import PARTONS, PartonDensities, compute_alpha_s
from surrogate_core.simulators.leading_order.process import raise_unsupported
from surrogate_core.simulators.leading_order.run_settings import RunSettings
from surrogate_core.simulators.leading_order.subprocess_info import Amplitudes, MatrixElements

PB_PER_INVERSE_GEV_SQUARED = 3.8937966e8


@dataclass(frozen=True)
class Theory:
    elements: MatrixElements
    settings: RunSettings
    densities: PartonDensities | None
    alpha_s_at_z: float
    alpha_qed: float


class Points(NamedTuple):
    """Points of phase space inside the cuts, with all that the terms share."""

    momenta: np.ndarray
    """(events, slots, 4) in the lab."""
    legs: np.ndarray
    """(events, 2 + slots, 4) in the centre-of-mass frame, beams first."""
    fractions: np.ndarray
    scales: np.ndarray
    """(events, 3): μR and each beam's μF."""
    alpha_s: np.ndarray
    densities: np.ndarray
    """(events, beams, partons)"""

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))


class Integrand:
    """`probes` are a few generic (events, slots, 4) momenta, which show the helicities that vanish."""

    def __init__(self, theory: Theory, state: FinalState, probes: np.ndarray) -> None:
        self.theory, self.state, self.settings = theory, state, theory.settings
        self.cuts = self.settings.create_cuts(state.decay_slots)
        self.selection: Selection | None = None
        self.partons = [self._find_partons(term) for term in state.terms]
        """For each term, (rows, beams) indices into the densities."""
        self._pairs = np.unique(np.concatenate(self.partons), axis=0)
        counts = [(own[:, None] == self._pairs).all(2).sum(0) for own in self.partons]
        self._pair_counts = np.array(counts, float).T * [term.multiplicity for term in state.terms]
        self.subprocess_indices = np.array([term.subprocess for term in state.terms])
        self.leg_orders = np.array([term.legs for term in state.terms])
        """(terms, legs): each term's `legs`."""
        self._samplers: dict[int, QuantumNumberSampler] = {}
        legs, self.probe_values = add_beams(probes), np.zeros(len(state.terms))
        for index, terms in iter_groups(self.subprocess_indices):
            subprocess, rows = theory.elements.subprocesses[index], np.tile(np.arange(len(legs)), len(terms))
            every = np.tile(np.arange(len(subprocess.helicities)), (len(rows), 1))
            squared = self.call_subprocess(terms.repeat(len(legs)), legs[rows], np.full(len(rows), 0.1), every).squared
            self.probe_values[terms] = squared.reshape(len(terms), -1).sum(1)
            self._samplers[index] = QuantumNumberSampler(subprocess, squared, self.settings.polarisations)
        self.call_counts = np.array([self._samplers[term.subprocess].call_count for term in state.terms])
        """For each term, the number of helicity routines that `evaluate` calls an event."""

    def find_points(self, momenta: np.ndarray) -> tuple[np.ndarray, Points]:
        """The indices of the `momenta` that pass the cuts with momentum fractions below 1, and their points."""
        total = momenta.sum(1)
        fractions = (total[:, :1] + total[:, 3:] * [1, -1]) / (2 * self.settings.energies)
        inside = self.cuts.passes(self.state.kinds, momenta, margin=0)
        if self.settings.has_partons:
            inside &= ((fractions > 0) & (fractions < 1)).all(1)
        elif particle := self.state.forced.get(frozenset(range(momenta.shape[1]))):
            inside &= abs(self.settings.sqrt_s - particle.mass) < self.settings.width_cutoff * particle.width
        if self.selection is not None and inside.any():
            events = Events.from_momenta(self.state.kinds, momenta[inside], self.state.masses)
            inside[inside.copy()] = self.selection.contains(collider_observables(events, self.selection.observables))
        rows = np.flatnonzero(inside)
        momenta, fractions = momenta[rows], fractions[rows]
        legs = add_beams(momenta)
        scales = self.settings.compute_scales(legs).T
        alpha_s = compute_alpha_s(scales[:, 0], self.theory.alpha_s_at_z)
        return rows, Points(momenta, legs, fractions, scales, alpha_s, self.compute_densities(fractions, scales[:, 1:]))

    def compute_densities(self, fractions: np.ndarray, scales: np.ndarray) -> np.ndarray:
        if self.theory.densities is None:
            return np.ones((len(fractions), 2, 1))
        return self.theory.densities.evaluate(fractions.ravel(), scales.ravel()).reshape(-1, 2, len(PARTONS))

    def compute_luminosities(self, points: Points) -> np.ndarray:
        """(events, terms): the factor of each term's |M|² in the cross-section in pb."""
        flux = PB_PER_INVERSE_GEV_SQUARED / (8 * points.legs[:, :1, 0] ** 2)
        first, second = self._pairs.T
        return (flux * points.densities[:, 0, first] * points.densities[:, 1, second]) @ self._pair_counts

    def evaluate(self, points: Points, terms: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """|M|² of each event's term, summed over helicities, and (events, 3) indices: helicity, flow and diagram."""
        squared, quantum_numbers = np.empty(len(terms)), np.empty((len(terms), 3), int)
        for index, rows in iter_groups(self.subprocess_indices[terms]):
            sampler, own_terms = self._samplers[index], terms[rows]
            table = np.broadcast_to(sampler.helicities, (len(rows), len(sampler.helicities)))
            amplitudes = self.call_subprocess(own_terms, points.legs[rows], points.alpha_s[rows], table)
            if not np.isfinite(amplitudes.squared).all():
                raise SurrogateError(
                    f"The matrix element of {self.state.label} is not finite inside the cuts. "
                    "Add the cut that removes its soft or collinear singularity to the card."
                )
            squared[rows], quantum_numbers[rows] = sampler.sample(amplitudes, self.leg_orders[own_terms, 0], rng)
        return squared, quantum_numbers

    def call_subprocess(
        self, terms: np.ndarray, legs: np.ndarray, alpha_s: np.ndarray, helicities: np.ndarray
    ) -> Amplitudes:
        """All `terms`, one for each event, must belong to the same subprocess."""
        ordered_legs = legs[np.arange(len(legs))[:, None], self.leg_orders[terms]]
        return self.theory.elements.evaluate(self.subprocess_indices[terms[0]], ordered_legs, alpha_s, helicities)

    def sum_terms(self, points: Points) -> np.ndarray:
        """The integrand in pb, summed over all flavours and helicities."""
        count, rng = len(points.legs), np.random.default_rng(0)
        squared = [self.evaluate(points, np.full(count, index), rng)[0] for index in range(len(self.state.terms))]
        return (self.compute_luminosities(points) * np.transpose(squared)).sum(1)

    def _find_partons(self, term: Term) -> np.ndarray:
        flavors = np.array(self.theory.elements.subprocesses[term.subprocess].flavors)[list(term.rows)]
        incoming = flavors[:, list(term.legs[:2])]
        if not self.settings.has_partons:
            return np.zeros_like(incoming)
        incoming = np.where(np.abs(incoming) < 6, incoming * self.settings.beam_types, incoming)
        if unknown := set(incoming.ravel().tolist()) - set(PARTONS):
            raise_unsupported(f"the particle {min(unknown)} inside a proton", "set lpp1 1", "Set lpp1 and lpp2 to 0")
        return (incoming[..., None] == PARTONS).argmax(2)


def iter_groups(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct label, with the indices that have it."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    yield from zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def add_beams(momenta: np.ndarray) -> np.ndarray:
    """The beams and the outgoing `momenta`, which have no net pT, boosted to their centre-of-mass frame."""
    total = momenta.sum(1, keepdims=True)
    mass = kinematics.invariant_mass(total)
    cosh, sinh, energy, pz = total[..., 0] / mass, total[..., 3] / mass, momenta[..., 0], momenta[..., 3]
    legs = np.concatenate([mass[..., None] / 2 * [[1, 0, 0, 1], [1, 0, 0, -1]], momenta], 1)
    legs[:, 2:, 0], legs[:, 2:, 3] = cosh * energy - sinh * pz, cosh * pz - sinh * energy
    return legs
