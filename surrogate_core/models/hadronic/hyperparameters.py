"""The hyperparameters of the hadronic models. Nothing here imports torch."""

from copy import copy
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from surrogate_core.models.nuclear.hyperparameters import NuclearHyperparameters

MAX_STEPS, MAX_BATCH = 10**8, 2**17
NUCLEAR_PREFIX = "nuclear_"


def _copy_nuclear_field(name: str) -> Any:
    """Its default, limits and description."""
    return copy(NuclearHyperparameters.model_fields[name])


class HadronicConfig(BaseModel, frozen=True, use_attribute_docstrings=True):
    most_events: int | None = Field(None, ge=100)
    """The maximum number of events to use of each file, chosen at random."""
    handover_start: float = Field(9.0, gt=0)
    """The energy in GeV at which the simulator starts to mix in its high-energy model."""
    handover_end: float = Field(12.0, gt=0)
    """The energy in GeV from which the simulator uses only its high-energy model."""
    test_share: float = Field(0.1, gt=0, le=0.5)
    """The fraction of the events that is held out at a scored training energy."""
    scored_energies: int = Field(24, ge=1, le=200)
    """The maximum number of trained energies to score, and of unseen ones."""

    steps: int = Field(10_000, ge=1, le=MAX_STEPS)
    """Training steps of the whole-event model."""
    batch: int = Field(3000, ge=1, le=MAX_BATCH)
    """Two-body splits in each of its training steps."""
    hidden: int = Field(96, ge=4, le=2048)
    """Units in each layer of its main network below the handover."""
    high_energy_hidden: int = Field(64, ge=4, le=2048)
    """Units in each layer of its main network above the handover."""
    layers: int = Field(2, ge=1, le=12)
    """Hidden layers of its main network."""
    two_body_steps: int = Field(3000, ge=1, le=MAX_STEPS)
    """Training steps of the kinematic model, and of the elastic one."""

    nuclear_steps: int = _copy_nuclear_field("steps")
    nuclear_batch: int = _copy_nuclear_field("batch")
    nuclear_hidden: int = _copy_nuclear_field("hidden")
    nuclear_layers: int = _copy_nuclear_field("layers")
    nuclear_exact_energy: bool = False
    """Whether the nuclear model conserves energy exactly, instead of reproducing the simulator's imbalance."""

    paper_steps: int = Field(3000, ge=1, le=MAX_STEPS)
    """Training steps of each of the paper's flows."""
    paper_batch: int = Field(256, ge=1, le=MAX_BATCH)
    """Events in each of their training steps."""
    paper_blocks: int = Field(30, ge=1, le=200)
    """Masked autoregressive blocks in the paper's flow."""
    paper_hidden: int = Field(128, ge=4, le=2048)
    """Units in each of a block's two hidden layers."""
    paper_rate: float = Field(1e-4, gt=0, le=1)
    """The initial learning rate of the paper's flow, which falls to a hundredth."""
    random_directions: bool = False
    """Whether the paper's flow sees random beam directions, with the leading particle chosen by pT."""

    @property
    def nuclear(self) -> NuclearHyperparameters:
        values = {name.removeprefix(NUCLEAR_PREFIX): value for name, value in self if name.startswith(NUCLEAR_PREFIX)}
        return NuclearHyperparameters(**values)

    @model_validator(mode="after")
    def _check_handover(self) -> Self:
        if self.handover_end <= self.handover_start:
            raise ValueError("handover_end must lie above handover_start")
        return self
