"""Kinds of particle, and the order in which the particles of a collider event are compared."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from surrogate_core.events import Events

JET = 21
"""Gluons and quarks up to charm are one kind of particle, which goes by the gluon's id."""

_SYMBOLS = {JET: "j", 5: "b", 6: "t", 12: "νe", 14: "νμ", 16: "ντ", 22: "γ", 23: "Z", 25: "H"}
_CHARGED_SYMBOLS = {11: ("e⁻", "e⁺"), 13: ("μ⁻", "μ⁺"), 15: ("τ⁻", "τ⁺"), 24: ("W⁺", "W⁻")}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class FinalState(NamedTuple):
    """The events that share one list of outgoing kinds."""

    kinds: tuple[int, ...]
    rows: np.ndarray
    """Which events these are."""
    momenta: np.ndarray
    """(events, particles, 4)"""
    masses: np.ndarray
    """(events, particles)"""
    positions: np.ndarray
    """(events, particles): where each particle stands in the particle columns of the table."""


def get_kind(pdg_id: np.ndarray) -> np.ndarray:
    return np.where((np.abs(pdg_id) <= 4) & (pdg_id != 0), JET, pdg_id)


class MultiplicityGroup(NamedTuple):
    """The events with one number of outgoing particles, whatever their kinds. Fields are as in `FinalState`."""

    rows: np.ndarray
    positions: np.ndarray
    state_kinds: np.ndarray
    """(final states, particles)"""
    state_index: np.ndarray
    """Each event's row in `state_kinds`."""


def group_by_multiplicity(events: Events) -> Iterator[MultiplicityGroup]:
    """Particles go by id with jets last, and by falling pT within a kind."""
    outgoing = np.flatnonzero(events.particles["status"] == 1)
    starts = np.searchsorted(outgoing, events.offsets)
    counts, kinds = np.diff(starts), get_kind(events.particles["pdg_id"])
    rank = np.where(kinds == JET, np.iinfo(np.int32).max, kinds)
    pt_squared = np.square(events.particles["px"], dtype=float) + np.square(events.particles["py"], dtype=float)
    for rows in group_rows(counts):
        positions = outgoing[starts[rows, None] + np.arange(counts[rows[0]])]
        positions = np.take_along_axis(positions, np.lexsort((-pt_squared[positions], rank[positions])), 1)
        yield MultiplicityGroup(rows, positions, *find_distinct_rows(kinds[positions]))


def iter_final_states(events: Events) -> Iterator[FinalState]:
    """Group `events` by final state, with particles in the order of `group_by_multiplicity`."""
    momenta = events.four_momenta()
    for group in group_by_multiplicity(events):
        for kinds, rows in zip(group.state_kinds.tolist(), group_rows(group.state_index), strict=True):
            positions = group.positions[rows]
            masses = events.particles["mass"][positions].astype(np.float64)
            yield FinalState(tuple(kinds), group.rows[rows], momenta[positions], masses, positions)


def group_rows(keys: np.ndarray) -> list[np.ndarray]:
    """The indices of each distinct value of `keys`, in ascending order of value."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def find_distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique(table, axis=0, return_inverse=True)` for integers, at a small part of its cost."""
    code = np.zeros(len(table), np.int64)
    for column in table.T:
        if (column != column[:1]).any():
            values, index = np.unique(column, return_inverse=True)
            code = np.unique(code * len(values) + index, return_inverse=True)[1]
    return table[np.unique(code, return_index=True)[1]], code


@cache
def get_symbol(kind: int) -> str:
    if abs(kind) in _CHARGED_SYMBOLS:
        return _CHARGED_SYMBOLS[abs(kind)][kind < 0]
    if abs(kind) in _SYMBOLS:
        plain = _SYMBOLS[abs(kind)]
        return plain if kind > 0 else f"{plain[0]}\N{COMBINING MACRON}{plain[1:]}"
    from particle import InvalidParticle, Particle, ParticleNotFound  # its table takes a second to load

    try:
        return Particle.from_pdgid(kind).name
    except (InvalidParticle, ParticleNotFound):
        return f"[{kind}]"


def format_label(name: str, rank: int) -> str:
    """`rank` counts from 1 in falling pT, and 0 leaves it out."""
    return name + (str(rank).translate(_SUBSCRIPTS) if rank else "")


def format_particle_labels(kinds: tuple[int, ...]) -> list[str]:
    """Symbols such as W⁺, j₁, j₂: jets always carry their rank in pT, other kinds only where they repeat."""
    return [
        format_label(get_symbol(kind), kinds[: i + 1].count(kind) if kind == JET or kinds.count(kind) > 1 else 0)
        for i, kind in enumerate(kinds)
    ]


def format_final_state(kinds: tuple[int, ...]) -> str:
    return " ".join(map(get_symbol, kinds))


def sort_kinds(kinds: Iterable[int]) -> tuple[int, ...]:
    """By id, with jets last."""
    return tuple(sorted(kinds, key=lambda kind: (kind == JET, kind)))
