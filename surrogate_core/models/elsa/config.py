"""The hyperparameters of ELSA's models. Nothing here imports torch."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from surrogate_core.flows.schedule import Schedule
from surrogate_core.refine.hmc_settings import HmcSettings

MAX_STEPS, MAX_EVENTS = 10_000_000, 20_000_000


class ElsaConfig(BaseModel, frozen=True, use_attribute_docstrings=True):
    paper_schedule: ClassVar[dict[str, Any]]
    """The fields of `Schedule` in which the paper's toys and jets differ."""
    paper_hmc: ClassVar[HmcSettings]

    methods: Literal["tuned", "paper"] = "tuned"
    """`paper` selects Adam on the paper's schedule, leaky ReLU classifiers, and its 100 chains of 30 steps."""
    flow_steps: int = Field(ge=1, le=MAX_STEPS)
    """Training steps of each generator."""
    batch: int = Field(1024, ge=16, le=100_000)
    """Events in each training step of a flow."""
    blocks: int = Field(ge=2, le=100)
    """Couplings in a flow."""
    hidden: int = Field(ge=2, le=2048)
    """Units in each of a coupling's two hidden layers."""
    classifier_steps: int = Field(ge=1, le=MAX_STEPS)
    """Training steps of each classifier."""
    classifier_batch: int = Field(2048, ge=16, le=100_000)
    """Events in each training step of a classifier."""
    classifier_hidden: int = Field(ge=2, le=2048)
    """Units in each hidden layer of a classifier."""
    classifier_layers: int = Field(ge=1, le=50)
    """Hidden layers of a classifier."""
    generated_events: int = Field(ge=1000, le=MAX_EVENTS)
    """Generated events on which a classifier, a refiner or a pull-back trains."""
    latent_steps: int = Field(ge=1, le=MAX_STEPS)
    """Training steps of a refiner or a pull-back."""
    leapfrog_limit: int = Field(ge=1, le=1000)
    """The maximum number of steps in an HMC trajectory."""
    cap_bias: float = Field(1e-3, gt=0, lt=1)
    """The fraction of the total weight that rejection may lose above its cap."""
    least_efficiency: float = Field(0.02, ge=1e-3, le=1)
    """The cap is lowered, at the price of more bias, until rejection accepts this fraction."""

    def create_schedule(self, steps: int, batch: int, learning_rate: float = 1e-2) -> Schedule:
        if self.methods == "paper":
            return Schedule(steps=steps, batch=batch, optimiser="adam", weight_decay=1e-5, **self.paper_schedule)
        return Schedule(steps=steps, batch=batch, learning_rate=learning_rate, rounds=min(max(steps // 250, 2), 20))
