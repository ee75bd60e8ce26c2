"""Observables of fixed-target collisions, in the lab frame with the beam along +z."""

import math

import numpy as np

from surrogate_core.physics import hadron_calorimetry as calorimetry
from surrogate_core.physics import kinematics
from surrogate_core.physics.hadron_collisions import Collisions, find_distinct_channels
from surrogate_core.physics.hadron_directions import draw_isotropic_directions, rotate_momenta
from surrogate_core.physics.hadrons import KAONS, NEUTRAL_KAON_MIXTURES, get_hadron_symbol, get_quantum_numbers
from surrogate_core.physics.observables import Axis, Sample

PAPER_VARIABLES = ("px", "py", "pz", "E")
NUCLEONS = (2212, 2112)

_SPECTRA = {
    "pi+": ("π⁺", (211,)),
    "pi-": ("π⁻", (-211,)),
    "pi0": ("π⁰", (111,)),
    "proton": ("p", (2212,)),
    "neutron": ("n", (2112,)),
    "kaon": ("K", KAONS),
    "hyperon": ("Λ, Σ", (3122, 3112, 3212, 3222)),
    "eta": ("η, η′", (221, 331)),
}
# Each window holds a peak that a simulator may have: ρ, Δ, ω, K*, φ and Σ(1385).
_MASSES: dict[str, tuple[list[tuple[int, ...]], Axis]] = {
    "pi+pi-": ([(211, -211)], Axis("m(π⁺π⁻)", "GeV", 0.28, 1.48, 60)),
    "pi-pi0": ([(-211, 111)], Axis("m(π⁻π⁰)", "GeV", 0.28, 1.48, 60)),
    "Npi+": ([(nucleon, 211) for nucleon in NUCLEONS], Axis("m(Nπ⁺)", "GeV", 1.07, 2.07, 50)),
    "Npi-": ([(nucleon, -211) for nucleon in NUCLEONS], Axis("m(Nπ⁻)", "GeV", 1.07, 2.07, 50)),
    "pi+pi-pi0": ([(211, -211, 111)], Axis("m(π⁺π⁻π⁰)", "GeV", 0.5, 1.1, 60)),
    "Kpi": ([(321, -211), (-321, 211)], Axis("m(K⁺π⁻, K⁻π⁺)", "GeV", 0.64, 1.24)),
    "KK": ([(321, -321), NEUTRAL_KAON_MIXTURES], Axis("m(K⁺K⁻, K⁰S K⁰L)", "GeV", 0.985, 1.285, 30)),
    "Lambdapi": ([(3122, 211), (3122, -211)], Axis("m(Λπ±)", "GeV", 1.25, 1.85, 30)),
}


def count_particles(collisions: Collisions) -> dict[str, tuple[str, np.ndarray]]:
    """By name, a label and how many such particles each event has."""
    if calorimetry.is_nuclear(collisions.beam):
        groups = calorimetry.select_groups(collisions)
        return {name: (label, collisions.total(mask)) for name, (label, mask) in groups.items()}
    kind = collisions.pdg_id
    charge, baryon, strangeness = get_quantum_numbers(kind)
    selections = {
        "multiplicity": ("outgoing particles", np.ones(len(kind))),
        "charged": ("charged particles", charge != 0),
        "pi0": ("π⁰", kind == 111),
        "protons": ("protons", kind == 2212),
        "kaons": ("kaons", np.isin(kind, KAONS)),
        "hyperons": ("hyperons", baryon * strangeness != 0),
        "etas": ("η and η′", np.isin(kind, (221, 331))),
        "antibaryons": ("antibaryons", baryon < 0),
    }
    return {name: (label, collisions.total(chosen)) for name, (label, chosen) in selections.items()}


def compute_event_observables(collisions: Collisions) -> Sample:
    """Multiplicities, the most energetic particle, baryon and charged pions, and the masses of their pairs.

    Collisions on a nucleus have the calorimeter observables instead.
    """
    if calorimetry.is_nuclear(collisions.beam):
        return _sample(calorimetry.measure_events(collisions))
    p, kind = collisions.momenta, collisions.pdg_id
    pt = kinematics.transverse_momentum(p)
    observables = {
        name: (Axis(label, integer=True), count) for name, (label, count) in count_particles(collisions).items()
    }
    observables["sum_pt"] = Axis("scalar sum of pT", "GeV", 0), collisions.total(pt)
    groups = {
        "lead": ("leading", np.ones(len(kind), bool)),
        "baryon": ("leading baryon", get_quantum_numbers(kind)[1] > 0),
        "pi+": ("leading π⁺", kind == 211),
        "pi-": ("leading π⁻", kind == -211),
    }
    leaders = {}
    for name, (label, member) in groups.items():
        row = collisions.leading(member * p[:, 0])
        leaders[name] = leader = np.where(member[row, None], p[row], np.nan)
        observables[f"E_{name}"] = Axis(f"E({label})", "GeV"), leader[:, 0]
        observables[f"pt_{name}"] = Axis(f"pT({label})", "GeV", 0), kinematics.transverse_momentum(leader)
    observables["phi_lead"] = Axis("φ(leading)", "rad", -math.pi, math.pi, 20), kinematics.azimuth(leaders["lead"])
    for first, second, label in (("pi+", "pi-", "π⁺π⁻"), ("baryon", "pi+", "Bπ⁺"), ("baryon", "pi-", "Bπ⁻")):
        mass = kinematics.invariant_mass(leaders[first] + leaders[second])
        observables[f"m_{first}_{second}"] = Axis(f"m(leading {label})", "GeV"), _round_to_mev(mass)
    neutral_energy = collisions.total(p[:, 0] * (kind == 111))
    observables["E_pi0"] = Axis("energy in π⁰", "GeV", 0, log=True), _round_to_mev(neutral_energy)
    return _sample(observables)


def get_leading_momenta(collisions: Collisions, direction_seed: int | None = None) -> np.ndarray:
    """(events, 4): the four-momentum of each event's most energetic particle.

    With `direction_seed`, each event is rotated to a random beam direction, and the leading particle is the one with
    the largest pT relative to the z axis, as in the hadronic paper.
    """
    if direction_seed is None:
        return collisions.momenta[collisions.leading(collisions.momenta[:, 0])]
    directions = draw_isotropic_directions(len(collisions), direction_seed)
    momenta = collisions.momenta.copy()
    momenta[:, 1:] = rotate_momenta(momenta[:, 1:], collisions.event, directions)
    return momenta[collisions.leading(kinematics.transverse_momentum(momenta))]


def measure_momentum_transfer(collisions: Collisions) -> Sample:
    """−t and the angle of elastic collisions. Of two identical particles, the faster counts as the projectile."""
    is_projectile = collisions.pdg_id == collisions.beam.projectile
    scattered = collisions.leading(is_projectile * collisions.momenta[:, 0])
    _, px, py, pz = collisions.centre_of_mass_momenta()[scattered].T
    pt = np.hypot(px, py)
    angle = np.arctan2(pt, pz)
    transfer = (2 * np.hypot(pt, pz) * np.sin(angle / 2)) ** 2  # exact at small angles, unlike 1 − cos θ
    return _sample(
        {
            "t": (Axis("−t", "GeV²", 0, log=True), transfer),
            "log_t": (Axis("log₁₀(−t / GeV²)"), np.log10(transfer.clip(1e-12))),
            "angle": (Axis("centre-of-mass angle", "rad", 0), angle),
        }
    )


def compute_leading_observables(p: np.ndarray) -> Sample:
    """The hadronic paper's variables of (events, 4) four-momenta. The mass is negative where one is spacelike."""
    return _sample(
        {
            "E": (Axis("E", "GeV"), p[:, 0]),
            "pt": (Axis("pT", "GeV", 0), kinematics.transverse_momentum(p)),
            "eta": (Axis("η"), kinematics.pseudorapidity(p)),
            "pz": (Axis("pz", "GeV"), p[:, 3]),
            "mass": (Axis("mass", "GeV", -0.6, 1.4, log=True), _round_to_mev(kinematics.invariant_mass(p))),
            "px": (Axis("px", "GeV"), p[:, 1]),
            "py": (Axis("py", "GeV"), p[:, 2]),
        }
    )


def compute_particle_spectra(collisions: Collisions) -> Sample:
    """The kinetic energy of every particle, by kind: an entry is a particle, not an event."""
    if calorimetry.is_nuclear(collisions.beam):
        return _sample(calorimetry.measure_spectra(collisions))
    kinetic = collisions.momenta[:, 0] - collisions.mass
    return _sample(
        {
            name: (Axis(f"kinetic energy of {label}", "GeV", 0, bins=20), kinetic[np.isin(collisions.pdg_id, kinds)])
            for name, (label, kinds) in _SPECTRA.items()
        }
    )


def compute_mass_spectra(collisions: Collisions) -> Sample:
    """The mass of every pair or triple of certain kinds, within a window: an entry is one such group."""
    observables = {}
    for name, (decays, axis) in _MASSES.items():
        rows = np.concatenate([collisions.combinations(kinds) for kinds in decays])
        mass = kinematics.invariant_mass(sum(collisions.momenta[column] for column in rows.T))
        observables[name] = axis, mass[(mass >= axis.low) & (mass < axis.high)]
    return _sample(observables)


def channel_shares(collisions: Collisions) -> dict[str, float]:
    """The share of each channel, named as `n π⁺ 2π⁻`, with K⁰S and K⁰L as one kind. The commonest comes first."""
    kinds = np.unique(collisions.pdg_id)
    heaviest_first = np.argsort([-collisions.mass[collisions.pdg_id == kind][0] for kind in kinds], kind="stable")
    symbols = ["K⁰" if kind in NEUTRAL_KAON_MIXTURES else get_hadron_symbol(kind) for kind in kinds.tolist()]
    table, which = find_distinct_channels(collisions.kind_counts(kinds))
    shares: dict[str, float] = {}
    for counts, events in zip(table, np.bincount(which).tolist(), strict=True):
        present = [symbols[index] for index in heaviest_first[counts[heaviest_first] > 0] for _ in range(counts[index])]
        name = " ".join(f"{present.count(s) if present.count(s) > 1 else ''}{s}" for s in dict.fromkeys(present))
        shares[name] = shares.get(name, 0) + events / len(collisions)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _round_to_mev(values: np.ndarray) -> np.ndarray:
    """In MeV steps. Conservation fixes some values, whose last digits would tell only how a file was stored."""
    return np.round(values, 3)


def _sample(observables: dict[str, tuple[Axis, np.ndarray]]) -> Sample:
    """Shorter columns are filled up with NaN."""
    length = max(len(column) for _, column in observables.values())
    values = {
        name: np.pad(column.astype(np.float32), (0, length - len(column)), constant_values=np.nan)
        for name, (_, column) in observables.items()
    }
    return Sample(values, {name: axis for name, (axis, _) in observables.items()}, np.ones(length))
