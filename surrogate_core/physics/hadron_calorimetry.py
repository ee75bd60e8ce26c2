"""Observables of collisions on nuclei that determine a calorimeter's response. Energies are in GeV."""

from typing import NamedTuple

import numpy as np

from surrogate_core.physics import kinematics
from surrogate_core.physics.hadron_collisions import Beam, Collisions
from surrogate_core.physics.hadrons import KAONS, get_quantum_numbers
from surrogate_core.physics.observables import Axis

Columns = dict[str, tuple[Axis, np.ndarray]]

PROTON_MASS, NEUTRON_MASS = 0.938272, 0.939565
FIRST_NUCLEUS_ID = 10**9
MAX_LIGHT_ION_MASS_NUMBER = 4
MAX_EVAPORATION_ENERGY = 0.02
ENERGY_SHARES = ("pi0_share", "E_neutrons", "E_binding")
"""The observables whose means are scanned against the beam energy."""


class Nuclides(NamedTuple):
    proton_count: np.ndarray
    neutron_count: np.ndarray


def is_nuclear(beam: Beam) -> bool:
    """Whether the target has more than one nucleon."""
    return bool(get_quantum_numbers(np.array([beam.target]))[1, 0] > 1)


def select_groups(collisions: Collisions) -> dict[str, tuple[str, np.ndarray]]:
    """By name, a label and a mask over the particles."""
    kind, kinetic = collisions.pdg_id, collisions.momenta[:, 0] - collisions.mass
    mass_number, is_ion = get_quantum_numbers(kind)[1], kind > FIRST_NUCLEUS_ID
    return {
        "multiplicity": ("outgoing particles", np.ones(len(kind), bool)),
        "neutrons": ("neutrons", kind == 2112),
        "slow_neutrons": ("neutrons below 20 MeV", (kind == 2112) & (kinetic < MAX_EVAPORATION_ENERGY)),
        "protons": ("protons", kind == 2212),
        "light_ions": ("light ions", is_ion & (mass_number <= MAX_LIGHT_ION_MASS_NUMBER)),
        "heavy_ions": ("nuclei with A > 4", is_ion & (mass_number > MAX_LIGHT_ION_MASS_NUMBER)),
        "photons": ("photons", kind == 22),
        "pi0": ("π⁰", kind == 111),
        "charged_pions": ("π±", np.abs(kind) == 211),
        "kaons": ("kaons", np.isin(kind, KAONS)),
    }


def measure_events(collisions: Collisions) -> Columns:
    """One value for each event. The residual nucleus is the heaviest outgoing particle."""
    momenta, beam, total = collisions.momenta, collisions.beam, collisions.total
    kinetic, pt = momenta[:, 0] - collisions.mass, kinematics.transverse_momentum(momenta)
    groups = select_groups(collisions)
    columns: Columns = {name: (Axis(label, integer=True), total(mask)) for name, (label, mask) in groups.items()}

    # A meson's mass is converted in the calorimeter, and a baryon's is not.
    is_baryon = get_quantum_numbers(np.array([beam.projectile]))[1, 0] > 0
    available_energy = collisions.energy + (0 if is_baryon else beam.projectile_mass)
    pi0_share = total(momenta[:, 0] * groups["pi0"][1]) / available_energy
    columns["pi0_share"] = Axis("π⁰ share of the energy", "", 0, 1, 25, log=True), pi0_share
    columns["E_binding"] = Axis("invisible binding energy", "GeV", bins=30), compute_lost_binding_energy(collisions)
    for name in ("neutrons", "protons", "light_ions", "photons"):
        label, mask = groups[name]
        columns[f"E_{name}"] = Axis(f"kinetic energy in {label}", "GeV", 0, log=True), total(kinetic * mask)

    leading, residual = collisions.leading(kinetic), collisions.leading(collisions.mass)
    charge, mass_number, _ = get_quantum_numbers(collisions.pdg_id[residual])
    return columns | {
        "backward": (Axis("backward particles", integer=True), total(momenta[:, 3] < 0)),
        "sum_pt": (Axis("scalar sum of pT", "GeV", 0), total(pt)),
        "E_lead": (Axis("kinetic energy (leading)", "GeV"), kinetic[leading]),
        "pt_lead": (Axis("pT(leading)", "GeV", 0), pt[leading]),
        "residual_a": (Axis("A(residual nucleus)", integer=True), mass_number),
        "residual_z": (Axis("Z(residual nucleus)", integer=True), charge),
        "residual_pt": (Axis("pT(residual nucleus)", "GeV", 0), pt[residual]),
        "residual_pz": (Axis("pz(residual nucleus)", "GeV"), momenta[residual, 3]),
    }


def measure_spectra(collisions: Collisions) -> Columns:
    """One value for each particle of a group. The spectra span four decades, so the axis is logarithmic."""
    kinetic_mev = 1000 * (collisions.momenta[:, 0] - collisions.mass)
    groups = select_groups(collisions)
    columns: Columns = {}
    for name in ("neutrons", "protons", "light_ions", "photons", "pi0", "charged_pions"):
        label, mask = groups[name]
        columns[name] = Axis(f"log₁₀(kinetic energy / MeV) of {label}"), np.log10(kinetic_mev[mask].clip(1e-3))
    return columns


def compute_lost_binding_energy(collisions: Collisions) -> np.ndarray:
    """The target's binding energy minus that of all outgoing nuclei, to 0.1 MeV. No calorimeter detects it."""
    beam = collisions.beam
    target = _compute_binding_energy(np.array([beam.target]), np.array([beam.target_mass]))
    outgoing = collisions.total(_compute_binding_energy(collisions.pdg_id, collisions.mass))
    return np.round(target - outgoing, 4)


def find_residual_nuclei(collisions: Collisions) -> Nuclides:
    """The heaviest nucleus of each event, and every other with A > 4, such as a second fission fragment."""
    charge, mass_number, _ = get_quantum_numbers(collisions.pdg_id)
    is_residual = mass_number > MAX_LIGHT_ION_MASS_NUMBER
    is_residual[collisions.leading(collisions.mass)] = True
    is_residual &= collisions.pdg_id > FIRST_NUCLEUS_ID
    return Nuclides(charge[is_residual], (mass_number - charge)[is_residual])


def _compute_binding_energy(pdg_id: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """0 for anything but an ordinary nucleus."""
    charge, mass_number, strangeness = get_quantum_numbers(pdg_id)
    nucleon_mass = charge * PROTON_MASS + (mass_number - charge) * NEUTRON_MASS
    return np.where((pdg_id > FIRST_NUCLEUS_ID) & (strangeness == 0), nucleon_mass - mass, 0)
