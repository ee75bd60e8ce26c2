"""The settings of the two-jet and three-jet studies."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.elsa.config import MAX_EVENTS, MAX_STEPS
from surrogate_core.models.elsa.final_state import get_final_state
from surrogate_core.parametrizations import PARAMETRIZATIONS
from surrogate_core.refine.hmc_settings import PAPER_HMC
from surrogate_core.studies.elsa.settings import ElsaSettings, Workload
from surrogate_core.studies.settings import EventFiles

MIN_EVENTS = 1000


def check_event_count(events: Events) -> None:
    if len(events) < MIN_EVENTS:
        raise SurrogateError(f"The file has {len(events):,} events. This study needs at least {MIN_EVENTS:,}.")


def _normalise_name(name: str) -> str:
    key = name.strip().lower().replace("-", "")  # the paper writes 4-Mom and MinRep
    if key not in PARAMETRIZATIONS:
        raise ValueError(f"choose from {', '.join(PARAMETRIZATIONS)}")
    return key


def _split_names(names: Any) -> Any:
    return re.findall(r"[\w-]+", names) if isinstance(names, str) else names


Name = Annotated[str, AfterValidator(_normalise_name)]
Names = Annotated[list[Name], BeforeValidator(_split_names), AfterValidator(lambda names: list(dict.fromkeys(names)))]


class JetSettings(ElsaSettings):
    events: EventFiles | None = None
    """The event file. By default the bundled sample."""
    most_events: int = Field(MAX_EVENTS, ge=1000)
    """The maximum number of events to use, chosen at random."""
    generators: Names
    """The parametrizations whose flows are compared."""
    refined: Name = "mahambo"
    """The parametrization of the flow that is refined."""
    classifier: Name = "elfs"
    """The parametrization of the classifier that refines it."""
    s_hat_min: float | None = Field(None, gt=0)
    """The lowest ŝ that Mahambo covers, in GeV². By default the lowest that the cuts allow."""
    dressing_steps: int = Field(ge=1, le=MAX_STEPS)
    """Training steps of the model that adds flavours and colours to Les Houches output."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {
            "most_events": 4000, "flow_steps": 6, "batch": 256, "blocks": 2, "hidden": 8,
            "classifier_steps": 10, "classifier_batch": 256, "classifier_hidden": 16, "classifier_layers": 2,
            "generated_events": 1000, "latent_steps": 4, "leapfrog_limit": 1,
            "scored_events": 600, "chain_events": 600, "auc_events": 100, "dressing_steps": 10,
        },
        "quick": {
            "flow_steps": 1000, "blocks": 4, "hidden": 64,
            "classifier_steps": 600, "classifier_batch": 1024, "classifier_hidden": 64, "classifier_layers": 3,
            "generated_events": 100_000, "latent_steps": 150, "dressing_steps": 300, "leapfrog_limit": 4,
            "scored_events": 24_000, "chain_events": 24_000, "auc_events": 10_000, "least_efficiency": 0.1,
        },
        "standard": {
            "flow_steps": 2500, "blocks": 8, "hidden": 64,
            "classifier_steps": 2000, "classifier_hidden": 96, "classifier_layers": 3,
            "generated_events": 600_000, "latent_steps": 1000, "dressing_steps": 1000, "leapfrog_limit": 8,
            "scored_events": 100_000, "chain_events": 50_000, "auc_events": 50_000, "least_efficiency": 0.05,
        },
        "paper": {  # 50 epochs of 800,000 events
            "methods": "paper", "flow_steps": 20_000, "batch": 2000, "blocks": 14, "hidden": 80,
            "classifier_steps": 40_000, "classifier_batch": 2000, "classifier_hidden": 128, "classifier_layers": 10,
            "generated_events": 800_000, "latent_steps": 20_000, "dressing_steps": 2000, "leapfrog_limit": 30,
            "scored_events": 200_000, "chain_events": 200_000, "auc_events": 100_000,
        },
    }  # fmt: skip
    paper_schedule: ClassVar[dict[str, Any]] = {
        "shape": "one_cycle",
        "learning_rate": 3e-3,
        "initial_learning_rate": 5e-4,
        "rounds": 50,
    }
    paper_hmc = PAPER_HMC
    paper_step_seconds = Workload(flow=0.05, classifier=0.02, leapfrog=0.015)

    def check_input(self, setting: str, head: Events) -> None:
        get_final_state(head)
        check_event_count(head)


class TwoJetSettings(JetSettings):
    generators: Names = Field(["4mom", "minrep", "precisesiast", "mahambo"])
    """The parametrizations whose flows are compared."""

    def count_models(self) -> Workload:
        return Workload(flow=2 + len({*self.generators, self.refined}), classifier=2, leapfrog=1)


class ThreeJetSettings(JetSettings):
    generators: Names = Field(["minrep", "precisesiast", "mahambo"])
    """The parametrizations whose flows are compared."""
    classifiers: Names = Field(["mahambo", "precisesiast", "elfs"])
    """The parametrizations whose classifier weights are compared."""

    def count_models(self) -> Workload:
        flows = len({*self.generators, self.refined, self.classifier}) + 1  # and the refiner
        return Workload(flows, classifier=len({*self.classifiers, self.classifier}) + 2, leapfrog=2)
