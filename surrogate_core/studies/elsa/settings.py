"""The settings that the ELSA studies share."""

import math
from typing import ClassVar, NamedTuple

from pydantic import Field

from surrogate_core.models.elsa.config import MAX_EVENTS, ElsaConfig
from surrogate_core.refine.hmc_settings import PAPER_HMC
from surrogate_core.studies.settings import Settings


class Workload(NamedTuple):
    """A number for each expensive kind of step."""

    flow: float
    classifier: float
    leapfrog: float


class ElsaSettings(ElsaConfig, Settings):
    paper_step_seconds: ClassVar[Workload]
    """The duration of one step at the paper's sizes, on two cores."""

    scored_events: int = Field(ge=100, le=MAX_EVENTS)
    """Events of each variant that are scored."""
    chain_events: int = Field(ge=100, le=MAX_EVENTS)
    """Events that are scored of a variant that HMC samples."""
    auc_events: int = Field(ge=100, le=MAX_EVENTS)
    """Events of either sample for the classifier that measures the AUC."""

    def count_models(self) -> Workload:
        """How many flows and classifiers the study's notebook trains, and how many variants HMC samples."""
        raise NotImplementedError

    def forecast(self) -> str | None:
        """How long the `paper` preset will take."""
        if self.preset != "paper":
            return None
        leapfrog_steps = (PAPER_HMC.burn_in + self.chain_events / PAPER_HMC.chains) * (PAPER_HMC.steps or 0)
        steps = self.flow_steps, self.classifier_steps, leapfrog_steps
        seconds = sum(map(math.prod, zip(self.count_models(), steps, self.paper_step_seconds, strict=True)))
        return f"The paper's settings take about {seconds / 3600:.1f} hours on two cores. The run can be resumed."
