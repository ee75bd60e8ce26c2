"""Families: final states alike enough to share one model, which is told the kind of each particle."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from surrogate_core.events import Events
from surrogate_core.models.collider.exchange import find_numbered_roles
from surrogate_core.physics.species import JET, FinalState, find_distinct_rows, iter_final_states, sort_kinds

MAX_PARTICLES = 8
MIN_STANDALONE_EVENTS = 20_000
"""A final state with this many events gains little from sharing a flow."""
_COLUMNS = ("momenta", "kinds", "masses", "weight", "is_validation")


@dataclass(frozen=True, eq=False)
class Family:
    """Events of one multiplicity. Particles in slots of the same role may be exchanged, unless it is `numbered`."""

    roles: tuple[int, ...]
    momenta: np.ndarray
    """(events, slots, 4)"""
    kinds: np.ndarray
    """(events, slots)"""
    masses: np.ndarray
    """(events, slots)"""
    weight: np.ndarray
    is_validation: np.ndarray
    """Which events select models rather than train them."""
    numbered: tuple[int, ...] = ()
    """The roles whose particles keep the file's order."""

    @property
    def identities(self) -> tuple[str, ...]:
        """Equal for slots that may be exchanged."""
        return tuple(f"{role}#{slot}" if role in self.numbered else str(role) for slot, role in enumerate(self.roles))

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def concatenate(self, other: Self) -> Self:
        columns: dict[str, Any] = {n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in _COLUMNS}
        return replace(self, **columns)

    def reorder_slots(self, order: np.ndarray) -> Self:
        """Slot j of event i takes the particle of slot `order[i, j]`."""
        index = np.arange(len(self))[:, None], order
        return replace(self, momenta=self.momenta[index], kinds=self.kinds[index], masses=self.masses[index])


def find_families(events: Events, is_validation: np.ndarray) -> list[Family]:
    """Every event goes to one family; the largest family comes first."""
    related = defaultdict(list)
    for state in sorted(iter_final_states(events), key=lambda state: -len(state.rows)):
        related[_get_signature(state, _merge_flavours)].append(state)
    families = []
    for states in related.values():
        pools = [[state] for state in states if len(state.rows) >= MIN_STANDALONE_EVENTS]
        small = states[len(pools) :]
        if pools and sum(len(state.rows) for state in small) < MIN_STANDALONE_EVENTS / 4:
            pools[-1] += small
        else:
            pools.append(small)
        families += [_merge_states(pool, events.weight, is_validation) for pool in pools]
    return sorted(families, key=lambda family: -len(family))


def _merge_lepton_flavours(kind: int) -> int:
    return int(np.sign(kind)) * (12 - kind % 2) if 11 <= abs(kind) <= 16 else kind


def _merge_flavours(kind: int) -> int:
    return JET if abs(kind) == 5 else _merge_lepton_flavours(kind)


_ROLE_MAPS: tuple[Callable[[int], int], ...] = (int, _merge_lepton_flavours, _merge_flavours)
"""From kinds to roles, finest first."""


def _get_signature(state: FinalState, get_role: Callable[[int], int]) -> tuple[int, ...]:
    return sort_kinds(map(get_role, state.kinds))


def _merge_states(states: list[FinalState], weight: np.ndarray, is_validation: np.ndarray) -> Family:
    """Join `states` under the finest roles that they share."""
    get_role = next(item for item in _ROLE_MAPS if len({_get_signature(state, item) for state in states}) == 1)
    family, positions = _stack_states(states, get_role, weight, is_validation)
    if len(family.roles) > MAX_PARTICLES:
        return family
    listed = family.reorder_slots(_get_file_order(family, positions))
    return _restore_file_order(family, positions, find_numbered_roles(family.roles, listed.momenta))


def select_family_events(template: Family, events: Events) -> Family:
    """Those of `events` that have one of the final states of `template`, with its roles."""
    known = set(map(sort_kinds, find_distinct_rows(np.sort(template.kinds, 1))[0].tolist()))
    states = [state for state in iter_final_states(events) if sort_kinds(state.kinds) in known]
    if not states:
        return template[:0]
    get_role = next(item for item in _ROLE_MAPS if {_get_signature(s, item) for s in states} == {template.roles})
    family, positions = _stack_states(states, get_role, events.weight, np.zeros(len(events), bool))
    return _restore_file_order(family, positions, template.numbered)


def _stack_states(
    states: list[FinalState], get_role: Callable[[int], int], weight: np.ndarray, is_validation: np.ndarray
) -> tuple[Family, np.ndarray]:
    """The family, and each particle's position in the file's event."""
    roles, parts, positions = _get_signature(states[0], get_role), [], []
    for state in states:
        order = sorted(range(len(state.kinds)), key=lambda slot: roles.index(get_role(state.kinds[slot])))
        kinds = np.tile(np.array(state.kinds, np.int64)[order], (len(state.rows), 1))
        parts.append(
            (state.momenta[:, order], kinds, state.masses[:, order], weight[state.rows], is_validation[state.rows])
        )
        positions.append(state.positions[:, order])
    momenta, kinds, masses, weight, is_validation = map(np.concatenate, zip(*parts, strict=True))
    return Family(roles, momenta, kinds, masses, weight, is_validation), np.concatenate(positions)


def _get_file_order(family: Family, positions: np.ndarray) -> np.ndarray:
    role_indices = [family.roles.index(role) for role in family.roles]
    return np.lexsort((positions, np.broadcast_to(role_indices, positions.shape)))


def _restore_file_order(family: Family, positions: np.ndarray, numbered: tuple[int, ...]) -> Family:
    """Restore the file's order within the roles in `numbered`."""
    order = np.where(np.isin(family.roles, numbered), _get_file_order(family, positions), np.arange(len(family.roles)))
    return replace(family.reorder_slots(order), numbered=numbered)
