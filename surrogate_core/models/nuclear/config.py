"""The stored configuration of a nuclear generator."""

from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from surrogate_core.models.nuclear.imbalance import EnergyImbalance
from surrogate_core.models.nuclear.strangeness import StrangenessLimits
from surrogate_core.physics.hadron_collisions import Beam

MAX_BARYON_NUMBER = 300


class Species(NamedTuple):
    """One kind of outgoing particle. Each isomer of a nuclide is a species."""

    pdg_id: int
    mass: float
    charge: int
    baryon_number: int
    strangeness: int
    emitted_count: int
    """How often the training events have it, other than as the residual nucleus."""
    residual_count: int
    photon_count: int
    """The total number of photons in the training events of which it is the residual nucleus."""


class NuclearConfig(BaseModel, frozen=True, extra="forbid"):
    beam: Beam
    charge: int = Field(ge=-1, le=MAX_BARYON_NUMBER)
    baryon_number: int = Field(ge=1, le=MAX_BARYON_NUMBER)
    strangeness: int
    """These three are the totals of projectile and target."""
    species: tuple[Species, ...]
    energies: tuple[float, ...] = Field(min_length=1)
    """Knots of the piecewise-linear features of the beam energy. The ends are the trained range."""
    max_counts: tuple[Annotated[int, Field(ge=0, le=10**5)], ...]
    """A generated event that emits more particles of a group is rejected."""
    imbalance: EnergyImbalance | None
    """None conserves energy exactly."""
    strangeness_limits: StrangenessLimits | None = None
    """A generated event outside them is rejected. None rejects no event."""
    separates_bound_daughters: bool = False
    """Whether each emission decides first if it leaves the daughter below or above its breakup threshold."""
    hidden: int = Field(ge=4)
    layers: int = Field(ge=1)
