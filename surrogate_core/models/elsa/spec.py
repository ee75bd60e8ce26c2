"""How an ELSA variant is assembled from its modules, as runs and saved models store it."""

from typing import Literal

from pydantic import BaseModel, Field

from surrogate_core.models.elsa.spaces import PhaseSpace
from surrogate_core.refine.hmc_settings import HmcSettings

LatentSampler = Literal["rejection", "hmc", "refiner", "pullback"]


class VariantSpec(BaseModel):
    """`generator`, `classifier` and `latent_model` are names of modules."""

    method: Literal["flow", "dctr", LatentSampler] = "flow"
    generator: str
    parametrization: str | None = None
    classifier: str | None = None
    classifier_parametrization: str | None = None
    density_input: bool = False
    """Whether the generator's log-density of each event is a further input of the classifier."""
    log_limit: float | None = None
    """The value at which the classifier's log-weight is clamped."""
    log_cap: float = 0.0
    """The log-weight from which rejection always accepts."""
    latent_model: str | None = None
    """The refiner, or the classifier of pulled-back weights."""
    hmc: HmcSettings | None = None
    thin: int = Field(default=1, ge=1)
    space: PhaseSpace | None = None
    """None for a toy."""
