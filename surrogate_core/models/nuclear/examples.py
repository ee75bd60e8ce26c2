"""Simulated collisions as sequences of emissions, and those as training examples."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import logit

from surrogate_core.flows.sequence.network import Decision
from surrogate_core.flows.sequence.sampling import Columns
from surrogate_core.models.nuclear.emission import Emission
from surrogate_core.models.nuclear.kinematics import compute_kinetic
from surrogate_core.models.nuclear.nuclides import NuclideTable
from surrogate_core.models.nuclear.state import create_state, update_state
from surrogate_core.physics.hadron_collisions import Collisions


@dataclass(frozen=True)
class Sequences:
    """The particles of each event in their order of emission, and then its residual nucleus."""

    energy: np.ndarray
    offsets: np.ndarray
    species: np.ndarray
    momenta: np.ndarray
    """(3, particles)."""

    @classmethod
    def from_collisions(cls, table: NuclideTable, collisions: Collisions) -> Self:
        """The order depends on the particles alone, and not on their order in `collisions`."""
        species = np.searchsorted(table.pdg_id, collisions.pdg_id)
        momenta = np.ascontiguousarray(collisions.momenta[:, 1:].T)
        kinetic = compute_kinetic(momenta, table.mass[species])
        key = table.compute_order_key(species, kinetic)
        key[find_residuals(collisions, table.baryon_number[species])] = -1
        tie_breaker = (kinetic + momenta[0]) * 1e9 % 1  # the low digits, which are as good as random
        order = np.lexsort((tie_breaker, -key, collisions.event))
        return cls(collisions.energy, collisions.offsets, species[order], momenta[:, order])

    def __len__(self) -> int:
        return len(self.energy)

    @property
    def emission_counts(self) -> np.ndarray:
        return np.diff(self.offsets) - 1


def find_residuals(collisions: Collisions, baryon_number: np.ndarray) -> np.ndarray:
    """The row of each event's residual nucleus: the slowest of the particles with the largest baryon number."""
    momentum = np.linalg.norm(collisions.momenta[:, 1:], axis=1)
    return collisions.leading(baryon_number + 0.5 / (1 + momentum))


def replay_states(
    table: NuclideTable, sequences: Sequences, events: np.ndarray
) -> tuple[Columns, np.ndarray, np.ndarray]:
    """The state before each emission of `events`, the row of the emitted particle, and whether it is the last."""
    counts = sequences.emission_counts[events]
    order = np.argsort(-counts, kind="stable")  # the events that are still active are then the first ones
    events, counts = events[order], counts[order]
    # The sum of the outgoing particles, rather than the beam, absorbs the simulator's errors in conservation.
    starts, four_momentum = sequences.offsets[events], np.zeros((4, len(events)))
    for position in range(counts[0] + 1):
        rows = starts[counts >= position] + position
        momenta, mass = sequences.momenta[:, rows], table.mass[sequences.species[rows]]
        four_momentum[:, : len(rows)] += [compute_kinetic(momenta, mass) + mass, *momenta]
    state, parts = create_state(table, sequences.energy[events], four_momentum), []
    for position in range(counts[0]):
        rows = starts[counts > position] + position
        state = {name: values[..., : len(rows)] for name, values in state.items()}
        parts.append(state | {"row": rows, "is_last": counts[: len(rows)] == position + 1})
        species, momenta = sequences.species[rows], sequences.momenta[:, rows]
        state = update_state(table, state, species, momenta, compute_kinetic(momenta, table.mass[species]))
    states = {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
    return states, states.pop("row"), states.pop("is_last")


def encode_emissions(
    table: NuclideTable, sequences: Sequences, state: Columns, rows: np.ndarray, is_last: np.ndarray
) -> tuple[torch.Tensor, dict[str, Decision], np.ndarray]:
    """The features and decisions of the emissions that the model can make, and which those are."""
    species, momenta, count = sequences.species[rows], sequences.momenta[:, rows], len(rows)
    emission, indices = Emission(table, state), np.arange(count)
    decisions: dict[str, tuple[np.ndarray, np.ndarray | None, np.ndarray | None]] = {}
    is_valid = np.isfinite(emission.excitation)

    def add_class(
        name: str, selected: np.ndarray, value: np.ndarray, context: np.ndarray | None, allowed: np.ndarray
    ) -> None:
        is_valid[selected] &= allowed[value, np.arange(len(value))]
        context = None if context is None else _scatter(context, selected, count, 0)
        decisions[name] = _scatter(value, selected, count, -1), context, _scatter(allowed, selected, count, True)

    def add_fraction(name: str, is_used: np.ndarray, fraction: np.ndarray, context: np.ndarray) -> None:
        is_inside = (fraction > 0) & (fraction < 1)
        is_valid[is_used & ~is_inside] = False
        decisions[name] = logit(np.where(is_used & is_inside, fraction, np.nan)).astype(np.float32), context, None

    kind = table.kind[species]
    add_class("kind", indices, kind, None, emission.get_allowed_kinds())
    fragments = np.flatnonzero(kind == len(table.light_species))
    lowest_level = table.level_species[0, table.get_cell(species[fragments])]
    charge = table.charge[lowest_level].clip(0, len(table.fragment_species) - 1)
    is_match = table.fragment_species[charge] == lowest_level[:, None]
    allowed = emission.get_allowed_fragments(fragments)
    add_class("fragment_charge", fragments, charge, None, allowed.any(1))
    context, isotopes = emission.compute_isotope_context(fragments, charge), allowed[charge, :, np.arange(len(charge))]
    add_class("fragment_isotope", fragments, is_match.argmax(1), context, isotopes.T)
    is_valid[fragments] &= is_match.any(1)
    emission.set_species(species)

    ending = np.where(is_last, table.level[sequences.species[rows + 1]] + 1, 0)
    candidates, allowed = emission.get_allowed_endings()
    add_class("ending", candidates, ending[candidates], emission.species_context[:, candidates], allowed)
    is_valid &= ~is_last | (decisions["ending"][0] > 0)
    emission.set_ending(ending)
    if table.config.separates_bound_daughters:
        candidates, allowed = emission.get_allowed_breakups()
        breakup = emission.encode_breakup(momenta)[candidates]
        add_class("breakup", candidates, breakup, emission.compute_breakup_context(candidates), allowed)
        emission.set_breakup(candidates, breakup)

    kinetic = compute_kinetic(momenta, emission.mass)
    add_fraction("kinetic", ~is_last, emission.encode_kinetic(kinetic), emission.kinetic_context)
    emission.set_kinetic(kinetic)
    versine, azimuth = emission.encode_direction(momenta)
    add_fraction("polar", np.ones(count, bool), emission.encode_versine(versine), emission.polar_context)
    add_fraction("azimuth", state["position"] > 0, np.abs(azimuth) / np.pi, emission.compute_azimuth_context(versine))

    def select_valid(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.T[is_valid])

    selected = {
        name: Decision(select_valid(value), *(None if array is None else select_valid(array) for array in inputs))
        for name, (value, *inputs) in decisions.items()
    }
    return select_valid(emission.features), selected, is_valid


def _scatter(values: np.ndarray, indices: np.ndarray, count: int, fill_value: int) -> np.ndarray:
    """An array with `count` entries on its last axis, of which `indices` hold `values`."""
    result = np.full((count, *values.shape[:-1]), fill_value, values.dtype)
    result[indices] = values.T
    return result.T
