"""Between the event table's flat records and HepMC's graphs of particles and vertices."""

import json

import numpy as np

from surrogate_core.events.table import INCOMING, INTERMEDIATE, OUTGOING, Events, compute_offsets

BEAM, PARTON, RESONANCE = 4, 21, 22
_HARD_PROCESS = (INCOMING, OUTGOING, INTERMEDIATE, BEAM, PARTON, RESONANCE)
_MOMENTUM = ("energy", "px", "py", "pz")


def to_graph(events: Events) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Offsets and particle columns in HepMC's terms, with `parents` as ranges that count from 1."""
    columns = events.particles | {"energy": events.four_momenta()[:, 0]}
    parents = np.stack(events.mothers(), 1).astype(np.int32)
    parents[:, 1] = parents.max(1)
    incoming = columns["status"] == INCOMING
    ids, energies = events.metadata.beams()
    starts = events.offsets[:-1]
    beamed = (
        ids and energies and incoming.sum() == 2 * len(events) and incoming[starts].all() and incoming[starts + 1].all()
    )
    status = np.where(columns["status"] == INTERMEDIATE, RESONANCE, columns["status"])
    columns["status"] = np.where(incoming, PARTON if beamed else BEAM, status)
    offsets = events.offsets
    if ids and energies and beamed:
        parents[parents > 0] += 2
        backward = columns["pz"][starts] < columns["pz"][starts + 1]
        parents[starts], parents[starts + 1] = 1 + backward[:, None], 2 - backward[:, None]
        beams = {"pdg_id": ids, "status": (BEAM, BEAM), "energy": energies, "pz": (energies[0], -energies[1])}
        indices = np.repeat(starts, 2)
        columns = {
            name: np.insert(
                values, indices, np.tile(beams.get(name, (9, 9) if name == "spin" else (0, 0)), len(events))
            )
            for name, values in columns.items()
        }
        parents, offsets = np.insert(parents, indices, 0, axis=0), offsets + 2 * np.arange(len(offsets))
    columns |= {name: columns[name].astype(np.float64) for name in (*_MOMENTUM, "mass")}
    return offsets, columns | {name: columns[name].astype(np.int32) for name in ("pdg_id", "status")} | {
        "parents": parents
    }


def get_beam_metadata(counts: np.ndarray, particles: dict[str, np.ndarray]) -> dict[str, str]:
    """The metadata of the two beams, if they are the same in all events."""
    rows: np.ndarray = np.flatnonzero(particles["status"] == BEAM)
    if len(rows) != 2 * len(counts):
        return {}
    rows = rows.reshape(-1, 2)
    rows = np.take_along_axis(rows, np.argsort(-particles["pz"][rows], 1), 1)
    ids, energies = particles["pdg_id"][rows], particles["energy"][rows]
    if (ids != ids[0]).any() or not np.allclose(energies, energies[0], rtol=1e-6):
        return {}
    return {"beam_ids": json.dumps(ids[0].tolist()), "beam_energies_gev": json.dumps(energies[0].tolist())}


def from_graph(
    counts: np.ndarray,
    particles: dict[str, np.ndarray],
    link_events: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Incoming and outgoing particles, and the resonances of a hard process. A shower's history is left out.

    A link goes from a particle (positive, from 1) to a vertex (negative), or the other way. The incoming particles
    are the two partons where those make up the final state, and the beams elsewhere.
    """
    offsets, status = compute_offsets(counts), particles["status"]
    event = np.repeat(np.arange(len(counts)), counts)
    first, last = _find_parents(offsets, link_events, sources, targets)

    def per_event(values: np.ndarray) -> np.ndarray:
        return np.bincount(event, values, len(counts))

    outgoing = status == OUTGOING
    from_beam = (first >= 0) & (first == last) & (status[first] == BEAM)
    parton = ~outgoing & (from_beam | (status == PARTON) | (status == INCOMING))
    excess = sum(np.abs(per_event(particles[name] * (outgoing.astype(int) - parton))) for name in _MOMENTUM)
    whole = (per_event(parton) == 2) & (excess < 1e-3 * per_event(particles["energy"] * outgoing))
    incoming = np.where(whole[event], parton, (status == BEAM) | ((first < 0) & ~outgoing & (status != 0)))
    hard = (per_event(~np.isin(status, _HARD_PROCESS)) == 0)[event]
    kept = incoming | outgoing | (hard & np.isin(status, (INTERMEDIATE, RESONANCE)))

    new_offsets = compute_offsets(kept)[offsets]
    index = np.where(kept, np.cumsum(kept) - new_offsets[event], 0)
    roots = (
        np.minimum.reduceat(np.where(incoming, index, counts.max()), offsets[:-1]) * (per_event(incoming) > 0),
        np.maximum.reduceat(index * incoming, offsets[:-1]),
    )
    columns = particles | {"status": np.where(incoming, INCOMING, np.where(outgoing, OUTGOING, INTERMEDIATE))}
    for name, parent, root in zip(("mother1", "mother2"), (first, last), roots, strict=True):
        columns[name] = np.where(incoming, 0, np.where(hard & (parent >= 0) & kept[parent], index[parent], root[event]))
    return np.diff(new_offsets), {name: values[kept] for name, values in columns.items()}


def _find_parents(
    offsets: np.ndarray, link_events: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each particle's first and last parent, or −1."""
    entering = sources > 0
    rows = offsets[link_events] + np.where(entering, sources, targets) - 1
    keys, vertex = np.unique((link_events << 32) - np.where(entering, targets, sources), return_inverse=True)
    lowest, highest = np.full(len(keys), offsets[-1]), np.full(len(keys), -1)
    np.minimum.at(lowest, vertex[entering], rows[entering])
    np.maximum.at(highest, vertex[entering], rows[entering])
    first, last = np.full((2, offsets[-1]), -1)
    first[rows[~entering]] = np.where(highest < 0, -1, lowest)[vertex[~entering]]
    last[rows[~entering]] = highest[vertex[~entering]]
    return first, last
