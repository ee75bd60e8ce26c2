"""The discrete part of a Les Houches event, as a row of integers and back.

The legs of an event are its two incoming partons, the one along +z first, then its outgoing particles in the order
of `iter_final_states`. A set of outgoing particles is a bit mask over that order.
"""

from typing import NamedTuple

import numpy as np

from surrogate_core.events import INCOMING, INTERMEDIATE, OUTGOING, Events
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.kinematics import invariant_mass
from surrogate_core.physics.species import JET, FinalState

TOP, TAU, PHOTON = 6, 15, 22
UNKNOWN_SPIN = 9
SPIN_STEPS = 10
"""The spin column is a cosine, which `Records.attributes` holds in tenths."""
FIRST_TAG = 501
EVENT_TAGS = ("process_id", "event_npLO", "event_npNLO")
"""Whole numbers that a shower or a merging scheme reads from each event."""


class Records(NamedTuple):
    """One row an event."""

    resonances: np.ndarray
    """(events, most resonances, 2): each one's id and daughters, parents first, padded with zeros."""
    flavours: np.ndarray
    """(events, legs)"""
    tags: np.ndarray
    """(events, tags + taus): the file's `EVENT_TAGS`, then the helicity of each outgoing τ."""
    attributes: np.ndarray
    """(events, attributes): the spin of each resonance and each heavy outgoing particle, then in a matched sample the
    `ScaleSource` of each outgoing particle. Models of format 1 have none."""
    partners: np.ndarray
    """(events, legs): the leg, counted from 1, at which the colour line that starts at each leg ends, or 0."""


class RecordReader:
    """Reads the records of any final state of `events`, in a time that follows that final state's size."""

    def __init__(self, events: Events, tags: list[str], scale_sources: np.ndarray | None = None) -> None:
        """`scale_sources` has one value a particle."""
        self.events, self.tags, self.scale_sources = events, tags, scale_sources
        particles, particle_count = events.particles, events.offsets[-1]
        incoming = np.flatnonzero(particles["status"] == INCOMING).reshape(-1, 2)
        self.incoming = np.take_along_axis(incoming, np.argsort(-particles["pz"][incoming], 1), 1)
        self.spins = np.nan_to_num(particles.get("spin", np.full(particle_count, UNKNOWN_SPIN)), nan=UNKNOWN_SPIN)
        # A τ with polarisation P decays as a mixture of the two helicities.
        polarised = (np.abs(particles["pdg_id"]) == TAU) & (self.spins % 1 != 0)
        uniform = np.random.default_rng(0).uniform(-1, 1, polarised.sum())
        self.spins[polarised] = np.where(uniform < self.spins[polarised], 1, -1)

    def read(self, state: FinalState) -> tuple[Records, np.ndarray]:
        """The records, and a mask of those whose colour lines all close."""
        particles = self.events.particles
        legs = np.concatenate([self.incoming[state.rows], state.positions], 1)

        # An incoming anticolour starts a line as an outgoing colour does.
        color, anticolor = (particles[k][legs] if k in particles else 0 * legs for k in ("color", "anticolor"))
        starts = np.concatenate([anticolor[:, :2], color[:, 2:]], 1)
        ends = np.concatenate([color[:, :2], anticolor[:, 2:]], 1)
        joined = (starts[:, :, None] == ends[:, None, :]) & (starts[:, :, None] != 0)
        closed = (joined.sum(2) == (starts != 0)).all(1) & (joined.sum(1) == (ends != 0)).all(1)

        tau_spins = self.spins[state.positions[:, np.abs(state.kinds) == TAU]]
        tags = np.column_stack([*(self.events.columns[name][state.rows] for name in self.tags), tau_spins])
        rows, masks = self._find_resonances(state)
        spins = np.c_[self.spins[rows] * (masks > 0), self.spins[state.positions[:, _mask_heavy(state.kinds)]]]
        sources = [] if self.scale_sources is None else [self.scale_sources[state.positions]]
        return Records(
            np.stack([particles["pdg_id"][rows] * (masks > 0), masks], 2),
            particles["pdg_id"][legs].astype(np.int64),
            np.nan_to_num(tags, nan=-1).round().astype(np.int64),
            np.hstack([(spins * SPIN_STEPS).round().astype(np.int64), *sources]),
            np.where(starts != 0, joined.argmax(2) + 1, 0),
        ), closed

    def _find_resonances(self, state: FinalState) -> tuple[np.ndarray, np.ndarray]:
        """The row and the daughters of each resonance, with shape (events, most resonances). Padding has none."""
        particles, offsets = self.events.particles, self.events.offsets
        first = offsets[state.rows, None]
        counts = offsets[state.rows + 1, None] - first
        masks = np.zeros((len(first), counts.max()), np.int64)
        rows, active = state.positions, np.ones(state.positions.shape, bool)
        for _ in range(counts.max() if "mother1" in particles else 0):  # from each outgoing particle to its ancestors
            mother = particles["mother1"][rows]
            active &= (mother >= 1) & (mother <= counts)
            rows = np.where(active, first + mother - 1, rows)
            active &= particles["status"][rows] == INTERMEDIATE
            if not active.any():
                break
            event, slot = np.nonzero(active)
            np.bitwise_or.at(masks, (event, (rows - first)[active]), 1 << slot)
        order = np.argsort(-masks, 1, kind="stable")[:, : (masks > 0).sum(1).max()]  # a parent's mask is the larger
        return first + np.minimum(order, counts - 1), np.take_along_axis(masks, order, 1)


def exchange_beams(records: Records) -> Records:
    """The records of the same events after a rotation that exchanges the incoming partons."""
    order = np.r_[1, 0, 2 : records.flavours.shape[1]]
    partners = np.r_[0, order + 1][records.partners[:, order]]
    return records._replace(flavours=records.flavours[:, order], partners=partners)


def unpack_daughters(masks: np.ndarray, outgoing: int) -> np.ndarray:
    """Bit masks as booleans on a new last axis."""
    return (masks[..., None] >> np.arange(outgoing)) & 1 > 0


def mask_allowed_resonances(resonances: np.ndarray, state: FinalState, cuts: Cuts) -> np.ndarray:
    """(events, options): under which `resonances` the prompt particles pass `cuts`. If under none, all are allowed."""
    masks, index = np.unique(np.bitwise_or.reduce(resonances[..., 1], 1), return_inverse=True)
    slots = (np.flatnonzero(row).tolist() for row in unpack_daughters(masks, len(state.kinds)))
    allowed = np.stack([cuts.passes_prompt_limits(np.array([state.kinds]), state.momenta, own, 0) for own in slots], 1)
    return (allowed | ~allowed.any(1, keepdims=True))[:, index]


def write_records(
    records: Records, state: FinalState, beams: tuple[float, float], outgoing_columns: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict]:
    """Each event's number of particles, and their columns: incoming, then resonances, then outgoing.

    `outgoing_columns` have shape (events, outgoing particles), and become NaN for the other particles.
    """
    count, outgoing = state.positions.shape
    ids, masks = np.moveaxis(records.resonances, -1, 0)
    inside = unpack_daughters(masks, outgoing)

    total = state.momenta.sum(1)
    energies = np.stack([total[:, 0] + total[:, 3], total[:, 0] - total[:, 3]], 1) / 2
    energies = np.where(np.abs(energies / beams - 1) < 1e-6, beams, energies)  # a beam that enters whole
    decaying = inside @ state.momenta
    momenta = np.concatenate([np.zeros((count, 2, 4)), decaying, state.momenta], 1)
    momenta[:, :2, 3] = energies * [1, -1]

    starts = np.where(records.partners > 0, FIRST_TAG - 1 + np.cumsum(records.partners > 0, 1), 0)
    ends = np.zeros((count, outgoing + 3), np.int64)
    np.put_along_axis(ends, records.partners, starts, 1)
    ends = ends[:, 1:]
    # A resonance carries the lines of its daughters that do not close among them.
    closing = inside[..., None] & inside[..., None, :] & (starts[:, 2:, None] == ends[:, None, 2:])[:, None]
    open_color = ((inside & ~closing.any(3)) * starts[:, None, 2:]).max(2)
    open_anticolor = ((inside & ~closing.any(2)) * ends[:, None, 2:]).max(2)

    mother = np.zeros((count, masks.shape[1] + outgoing), np.int64)
    contents = np.concatenate([masks, np.broadcast_to(1 << np.arange(outgoing), (count, outgoing))], 1)
    for index, mask in enumerate(masks.T):
        later = np.s_[:, index + 1 :]
        mother[later] = np.where(contents[later] & ~mask[:, None] == 0, index + 3, mother[later])

    first_outgoing = 2 + ids.shape[1]
    spin = np.full((count, first_outgoing + outgoing), float(UNKNOWN_SPIN))
    taus = first_outgoing + np.flatnonzero(np.abs(state.kinds) == TAU)
    spin[:, taus] = records.tags[:, records.tags.shape[1] - len(taus) :]
    if records.attributes.size:
        heavy = np.r_[2:first_outgoing, first_outgoing + np.flatnonzero(_mask_heavy(state.kinds))]
        spin[:, heavy] = records.attributes[:, : len(heavy)] / SPIN_STEPS
    none = np.zeros((count, 2), np.int64)
    columns: dict[str, np.ndarray] = {
        "pdg_id": np.hstack([records.flavours[:, :2], ids, records.flavours[:, 2:]]).astype(np.int32),
        "status": np.array([INCOMING] * 2 + [INTERMEDIATE] * ids.shape[1] + [OUTGOING] * outgoing, np.int8),
        "mother1": np.hstack([none, np.where(mother > 0, mother, 1)]).astype(np.int16),
        "mother2": np.hstack([none, np.where(mother > 0, mother, 2)]).astype(np.int16),
        "color": np.hstack([ends[:, :2], open_color, starts[:, 2:]]).astype(np.int16),
        "anticolor": np.hstack([starts[:, :2], open_anticolor, ends[:, 2:]]).astype(np.int16),
        "px": momenta[..., 1],
        "py": momenta[..., 2],
        "pz": momenta[..., 3],
        "mass": np.hstack([none, invariant_mass(decaying), state.masses]),
        "spin": spin,
    }
    for name, values in outgoing_columns.items():
        columns[name] = np.hstack([np.full((count, first_outgoing), np.nan), values])
    present = columns["pdg_id"] != 0
    indices = np.arange(present.size).reshape(present.shape)
    indices[:, -outgoing:] = np.take_along_axis(indices[:, -outgoing:], _as_given(state), 1)
    rows = indices[present]
    return present.sum(1), {name: np.broadcast_to(values, present.shape).take(rows) for name, values in columns.items()}


def _as_given(state: FinalState) -> np.ndarray:
    """The slots with identical particles back in their table's order, which may tell their origin. Jets stay by pT."""
    positions = state.positions * (np.array(state.kinds) != JET)
    return np.lexsort((positions, np.broadcast_to([state.kinds.index(kind) for kind in state.kinds], positions.shape)))


def _mask_heavy(kinds: tuple[int, ...]) -> np.ndarray:
    """The outgoing particles that a shower decays as resonances."""
    return (np.abs(kinds) == TOP) | (np.abs(kinds) > PHOTON)
