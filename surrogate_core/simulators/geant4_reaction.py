"""Validation of a request for Geant4 collisions: projectile, target, process and energies."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Literal, NamedTuple, Self

from surrogate_core.errors import SurrogateError
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable

PROJECTILES = {"p": 2212, "n": 2112, "pi+": 211, "pi-": -211, "K+": 321, "K-": -321}
_PROJECTILE_SPELLINGS = {name.lower(): name for name in PROJECTILES} | {
    "proton": "p", "neutron": "n", "π+": "pi+", "π-": "pi-", "kaon+": "K+", "kaon-": "K-",
}  # fmt: skip
_SIGNS = str.maketrans("⁺⁻−", "+--")

DEFAULT_ENERGIES = (
    # Thresholds open here. The list includes the knots of the Bertini model's tables, where channel fractions kink.
    0.1, 0.18, 0.24, 0.32, 0.42, 0.49, 0.56, 0.65, 0.75, 0.87, 1.0, 1.15, 1.3, 1.55, 1.8, 2.1, 2.4, 3.2,
    # A narrow peak in the three-body angular distribution moves from cos θ = 1 to −1.
    3.8, 3.86, 3.92, 3.98, 4.05, 4.13, 4.22, 4.32, 4.45, 4.6,
    5.6, 7.5, 9.0, 10.0, 11.0, 12.0, 14.0, 17.0, 21.0, 25.0, 30.0,
)  # fmt: skip
"""The projectile's kinetic energies in GeV."""
# Each close pair of elastic energies brackets a discontinuity in Geant4's angular distribution of pions.
HYDROGEN_ELASTIC_ENERGIES = (
    # Backward scattering ends at a momentum of 7 GeV for π⁻, and of 8 GeV for π⁺.
    0.1, 0.14, 0.18, 0.23, 0.284, 0.285, 0.34, 0.4, 0.401, 0.48, 0.56, 0.64, 0.72, 0.8, 0.9, 1.05, 1.25, 1.45, 1.7, 2.0,
    2.4, 2.9, 3.5, 4.2, 5.0, 5.9, 6.861, 6.862, 7.861, 7.862, 9.5, 11.5, 13.5, 16.0, 18.5, 21.0, 24.0, 27.0, 30.0,
)  # fmt: skip
NUCLEUS_ELASTIC_ENERGIES = (
    0.1, 0.16, 0.22, 0.284, 0.285, 0.34, 0.4, 0.401, 0.5, 0.501, 0.6, 0.7, 0.701, 0.8, 0.899, 0.9, 1.05, 1.258, 1.26,
    1.6, 1.995, 1.996, 2.5, 3.162, 3.163, 4.0, 5.011, 5.012, 6.3, 7.94, 7.95, 10.0, 12.58, 12.59, 16.0, 19.95, 19.96,
    25.0, 30.0,
)  # fmt: skip
MIN_ENERGY, MAX_ENERGY = 0.03, 10_000
MAX_TWO_BODY_ENERGY, MAX_DEFAULT_TWO_BODY_ENERGY = 12, 8

Mode = Literal["inelastic", "two-body", "elastic"]


class Reaction(NamedTuple):
    projectile: str = "pi-"
    element: str = "H"
    mass_number: int = 1
    """0 if the target was given without one, which the Geant4 program rejects with the element's isotopes."""
    mode: Mode = "inelastic"

    @classmethod
    def parse(cls, projectile: str, target: str, mode: Mode = "inelastic") -> Self:
        """`target` is an isotope such as Fe56, Fe-56 or 56Fe."""
        name = _PROJECTILE_SPELLINGS.get(projectile.strip().lower().translate(_SIGNS))
        if name is None:
            raise SurrogateError(f"Unknown projectile {projectile!r}. Choose from: {', '.join(PROJECTILES)}.")
        isotope = re.sub(r"^(\d+)-?(\D+)$", r"\2\1", target.strip())
        match = re.fullmatch(r"([A-Za-z]{1,2})[- ]?([0-9]{1,3})?", isotope)
        if match is None:
            raise SurrogateError(
                f"Invalid target {target!r}. Give an element symbol and a mass number, such as Fe56, Pb208 or H1."
            )
        reaction = cls(name, match[1].capitalize(), int(match[2] or 0), mode)
        if mode == "two-body" and reaction.mass_number > 1:
            raise SurrogateError(f"--two-body requires the target H1: collisions on {target} rarely have two products.")
        return reaction

    @property
    def description(self) -> str:
        target = "p" if self.mass_number == 1 else f"{self.element}{self.mass_number}"
        process = "inelastic, two outgoing particles" if self.mode == "two-body" else self.mode
        return f"{self.projectile} {target} {process}"

    def check_energies(self, energies: Sequence[float]) -> None:
        max_energy = MAX_TWO_BODY_ENERGY if self.mode == "two-body" else MAX_ENERGY
        if invalid := [energy for energy in energies if not MIN_ENERGY <= energy <= max_energy]:
            raise SurrogateError(
                f"Cannot simulate {invalid[0]:g} GeV. Choose kinetic energies from {MIN_ENERGY} to {max_energy:,} GeV."
            )

    def resolve_energies(self, energies: Sequence[float], table: CrossSectionTable) -> list[float]:
        """`energies` or, if there are none, the defaults at which the process has a cross-section."""
        is_elastic = self.mode == "elastic"
        max_default = MAX_DEFAULT_TWO_BODY_ENERGY if self.mode == "two-body" else MAX_ENERGY
        elastic_defaults = HYDROGEN_ELASTIC_ENERGIES if self.mass_number == 1 else NUCLEUS_ELASTIC_ENERGIES
        defaults = elastic_defaults if is_elastic else DEFAULT_ENERGIES
        candidates = list(energies) or [energy for energy in defaults if energy <= max_default]
        cross_sections = table.interpolate(candidates)
        is_open = (cross_sections.elastic if is_elastic else cross_sections.inelastic) > 0
        if energies and not is_open.all():
            raise SurrogateError(
                f"Geant4's cross-section for {self.description} is zero at {candidates[is_open.argmin()]:g} GeV. "
                "Choose a higher energy."
            )
        return list(compress(candidates, is_open))
