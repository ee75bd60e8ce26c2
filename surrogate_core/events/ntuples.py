"""What NanoAOD, ExRootAnalysis and Delphes mean by their columns, in whichever file format those come."""

from functools import cache

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.columns import Lists, Table
from surrogate_core.events.rows import Columns
from surrogate_core.events.table import OUTGOING

_EVENT_BRANCHES = {
    "Event.Weight": "weight",
    "Event.ProcessID": "process_id",
    "Event.Scale": "scale",
    "Event.ScalePDF": "scale",
    "Event.CouplingQED": "alpha_qed",
    "Event.CouplingQCD": "alpha_s",
    "Event.AlphaQED": "alpha_qed",
    "Event.AlphaQCD": "alpha_s",
}
_ROOT_MAX_ETA = 22756.0
"""ROOT's vectors give a momentum along the beam the pseudorapidity pz ± this number."""
_MASSLESS_QUARKS = (1, 2, 3, 4)


def is_event_branch(name: str) -> bool:
    return name in _EVENT_BRANCHES


def unwrap_event_branches(table: Table) -> Table:
    """ExRootAnalysis and Delphes store an event's own numbers as a collection `Event` with one entry."""
    table = dict(table)
    for branch, name in _EVENT_BRANCHES.items():
        column = table.get(branch)
        if isinstance(column, Lists) and name not in table and (column.counts == 1).all():
            table[name] = column.values
            del table[branch]
    return table


def select_known_particles(owner: str, particles: Columns) -> tuple[np.ndarray | None, Columns]:
    """A mask of the particles whose momenta the table determines, or None for all, and their columns.

    NanoAOD's `GenPart` is a pruned shower history, of which the final state is kept. Its light masses are stored as 0.
    """
    if "pz" in particles or "status" not in particles:
        return None, particles
    is_kept = particles["status"] == OUTGOING
    if owner == "genpart" or "genPartIdxMother" in particles:
        if "mass" in particles and (rows := np.flatnonzero(is_kept & (particles["mass"] == 0))).size:
            mass = particles["mass"].copy()
            mass[rows] = np.nan_to_num(look_up_masses(particles["pdg_id"][rows], strict=False))
            particles = particles | {"mass": mass}
    elif particles.keys() & {"incoming_pz", "energy"}:
        return None, particles
    else:
        is_kept |= particles["pt"] != 0
    if is_kept.all():
        return None, particles
    return is_kept, {name: values for name, values in particles.items() if "mother" not in name.lower()}


def convert_to_cartesian(particles: Columns) -> Columns:
    """px, py and pz from pt, eta and phi. These do not determine the pz of a particle along the beam."""
    pt, eta, phi = particles["pt"], particles["eta"], particles["phi"]
    with np.errstate(over="ignore", invalid="ignore"):
        pz = pt * np.sinh(eta)
        if (is_axial := pt == 0).any():
            axial = np.where(np.abs(eta) > _ROOT_MAX_ETA, eta - np.sign(eta) * _ROOT_MAX_ETA, pz)
            if "energy" in particles:
                axial = np.sign(eta) * np.sqrt(np.maximum(particles["energy"] ** 2 - particles.get("mass", 0) ** 2, 0))
            pz = np.where(is_axial, particles.get("incoming_pz", axial), pz).astype(pz.dtype)  # NanoAOD's LHEPart
        return {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pz}


def renumber_mothers(particles: Columns) -> Columns:
    """Les Houches counts mothers from 1, with 0 for none. A table that has both −1 and 0 counts from 0."""
    first = particles.get("mother1")
    if first is None or first.min(initial=0) >= 0:
        return particles
    shift = int((first == 0).any())
    return particles | {k: np.maximum(particles[k] + shift, 0) for k in ("mother1", "mother2") if k in particles}


def look_up_masses(pdg_ids: np.ndarray, strict: bool = True) -> np.ndarray:
    """The Particle Data Group's masses in GeV. An unknown id is an error if `strict`, and otherwise gives NaN."""
    distinct, inverse = np.unique(np.abs(pdg_ids), return_inverse=True)
    masses = np.array([_look_up_mass(int(pdg_id)) for pdg_id in distinct], np.float64)
    if strict and np.isnan(masses).any():
        raise SurrogateError(
            f"it has no column for mass or energy, and the PDG id {distinct[np.isnan(masses)][0]} has no known mass. "
            "Add a column `mass` or `E`."
        )
    return masses[inverse]


@cache
def _look_up_mass(pdg_id: int) -> float:
    from particle import InvalidParticle, Particle, ParticleNotFound

    if pdg_id in (*_MASSLESS_QUARKS, 12, 14, 16, 21, 22):
        return 0.0
    try:
        return (Particle.from_pdgid(pdg_id).mass or np.nan) / 1000
    except (InvalidParticle, ParticleNotFound):
        return np.nan
