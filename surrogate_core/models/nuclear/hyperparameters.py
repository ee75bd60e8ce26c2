"""The hyperparameters of the nuclear model. Nothing here imports torch."""

from typing import Any

from pydantic import BaseModel, Field


class NuclearHyperparameters(BaseModel, frozen=True, use_attribute_docstrings=True):
    """The defaults are the preset `standard`."""

    steps: int = Field(12_000, ge=1, le=10**8)
    """Training steps of the nuclear model."""
    batch: int = Field(4096, ge=1, le=2**17)
    """Emitted particles in each of its training steps."""
    hidden: int = Field(84, ge=4, le=2048)
    """Units in each layer of its shared network."""
    layers: int = Field(3, ge=1, le=12)
    """Hidden layers of its shared network."""
    exact_energy: bool = False
    """Conserve energy to rounding, instead of reproducing the simulator's imbalance of at most 1 MeV."""


PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"steps": 100, "batch": 512, "hidden": 32, "layers": 2},
    "quick": {"steps": 1000},
    "paper": {"steps": 100_000},
}
