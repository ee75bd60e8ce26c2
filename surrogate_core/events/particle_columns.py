"""Events from particle columns in any of the usual coordinates, and the removal of padding."""

import logging

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import ntuples
from surrogate_core.events.columns import INTEGER_TYPES
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.rows import Columns
from surrogate_core.events.spelling import ENERGIES, Layout
from surrogate_core.events.table import INCOMING, OUTGOING, Events, compute_offsets, expand_ranges

log = logging.getLogger(__name__)
_MASSLESS = (1, 2, 3, 4, 11, 12, 14, 16, 21, 22)
_REPLACED = ("energy", "pt", "eta", "phi", "incoming_pz")


def build_events(
    counts: np.ndarray, particles: Columns, columns: Columns, metadata: Metadata, layout: Layout
) -> Events:
    """Events from particle columns under their canonical names, with momenta in any of the usual coordinates."""
    particles, offsets = dict(add_ids(counts, particles, layout)), compute_offsets(counts)
    particles.setdefault("status", np.full(offsets[-1], OUTGOING, np.int8))
    for name, values in particles.items():
        if name in INTEGER_TYPES:
            particles[name] = _to_integers(name, values)
        elif name in (*ENERGIES, "eta", "phi") and values.dtype not in (np.float32, np.float64):
            particles[name] = values.astype(np.float64)
    if not particles.keys() >= {"px", "py", "pz"}:
        particles |= ntuples.convert_to_cartesian(particles)
    if "energy" in particles:
        particles["mass"] = _derive_mass(particles)
    elif "mass" not in particles:
        particles["mass"] = ntuples.look_up_masses(particles["pdg_id"]).astype(particles["px"].dtype)
    return Events(offsets, {k: values for k, values in particles.items() if k not in _REPLACED}, columns, metadata)


def add_ids(counts: np.ndarray, particles: Columns, layout: Layout) -> Columns:
    if "pdg_id" in particles:
        return particles
    pdg_ids = layout.expand_ids(int(counts.max(initial=1)))
    if not pdg_ids or counts.max(initial=0) > len(pdg_ids):
        raise SurrogateError(
            f"it has no column pdg_id for its {counts.max(initial=0)} particles an event. Add one, or give one id for "
            "each or one for all, as in `surrogate convert FILE events.parquet --pdg-ids 24,21,21`."
        )
    return particles | {"pdg_id": np.array(pdg_ids)[expand_ranges(0, counts)]}


def _to_integers(name: str, values: np.ndarray) -> np.ndarray:
    for dtype in (INTEGER_TYPES[name], np.int32):
        with np.errstate(invalid="ignore"):
            whole: np.ndarray = values.astype(dtype, copy=False)
        if whole is values or (whole == values).all():
            return whole
    raise SurrogateError(f"its column {name} holds {values[whole != values][0]}. Only whole numbers belong there.")


def _derive_mass(particles: dict[str, np.ndarray]) -> np.ndarray:
    """The stated mass where it agrees with the energy to rounding, and that of the four-momentum elsewhere."""
    energy, px, py, pz = (particles[name].astype(np.float64, copy=False) for name in ("energy", "px", "py", "pz"))
    if (energy < 0).sum() > 0.02 * len(energy):
        raise SurrogateError("it has negative energies. Check which column is which, and correct its name or --layout.")
    if (energy < 0).any():  # MC@NLO's mass reshuffling leaves one now and then
        log.warning("Particles with a negative energy, read as positive: %d.", (energy < 0).sum())
    with np.errstate(invalid="ignore", over="ignore"):  # `check_events` names an event with a non-finite value
        squared = energy**2 - px**2 - py**2 - pz**2
    implied = np.sign(squared) * np.sqrt(np.abs(squared))
    if "mass" in particles:
        mass = particles["mass"]
        is_consistent = np.abs(squared - mass * np.abs(mass)) <= 1e-4 * energy**2
        return np.where(is_consistent, mass, implied).astype(mass.dtype)
    if (squared < -3 * energy**2).sum() > 0.25 * len(energy):
        raise SurrogateError("its momenta far exceed its energies. Check which column is which, and their units.")
    rounding = np.isin(np.abs(particles["pdg_id"]), _MASSLESS) & (np.abs(squared) < 2e-6 * energy**2)
    return np.where(rounding, 0.0, implied)


def find_padding(counts: np.ndarray, particles: Columns) -> np.ndarray | None:
    """Tables of a fixed width fill up their shorter events with blanks, or one number such as 0, −1 or −999."""
    if not len(counts) or counts.min() != counts.max():
        return None
    first, *others = (particles[name] for name in ENERGIES if name in particles)
    filler, blank = first <= 0, np.isnan(first)
    for values in others:
        if filler.any():
            filler &= values == first
        if blank.any():
            blank &= np.isnan(values)
    if not filler.any() and not blank.any():
        return None
    if "status" in particles:  # pt, eta and phi give an incoming particle no momentum
        filler &= (particles["status"] != INCOMING) | (first != 0)
    return filler | blank


def remove_padding(
    counts: np.ndarray, particles: Columns, is_kept: np.ndarray | bool = False
) -> tuple[np.ndarray, Columns]:
    is_padding = find_padding(counts, particles)
    return (counts, particles) if is_padding is None else keep_particles(counts, particles, ~is_padding | is_kept)


def keep_particles(counts: np.ndarray, particles: Columns, mask: np.ndarray) -> tuple[np.ndarray, Columns]:
    return np.diff(compute_offsets(mask)[compute_offsets(counts)]), {
        name: values[mask] for name, values in particles.items()
    }
