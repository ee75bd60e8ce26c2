"""The settings of the toy study."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from surrogate_core.models.elsa.config import MAX_EVENTS
from surrogate_core.refine.hmc_settings import PAPER_HMC
from surrogate_core.studies.elsa.settings import ElsaSettings, Workload


class ToySettings(ElsaSettings):
    toy: Literal["circles", "gaussians"] = "circles"
    """The density to learn: four rings, or eight Gaussians."""
    sampler: Literal["rejection", "hmc", "refiner"] = "rejection"
    """Which sampler makes the variant `laser`. The other two are scored beside it."""
    blocks: int = Field(8, ge=2, le=100)
    """Couplings in a flow."""
    hidden: int = Field(32, ge=2, le=2048)
    """Units in each of a coupling's two hidden layers."""
    extra_dimensions: int = Field(2, ge=1, le=100)
    """Extra dimensions of the augmented flow."""
    density_input: bool = True
    """Whether the classifier also sees the baseline's log-density of a point, which the paper's does not."""
    training_points: int = Field(ge=1000, le=MAX_EVENTS)
    """Points of the true density to train on."""
    transport_bins: Literal[10, 20, 25, 50, 100] = 100
    """Bins an axis for the EMD, whose exact solution takes seconds at 100. The other scores always have 100."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {
            "flow_steps": 12, "batch": 256, "blocks": 2, "hidden": 8, "training_points": 4000,
            "classifier_steps": 20, "classifier_batch": 256, "classifier_hidden": 16, "classifier_layers": 2,
            "generated_events": 2000, "latent_steps": 4, "leapfrog_limit": 2,
            "scored_events": 2000, "chain_events": 1000, "auc_events": 200, "transport_bins": 10,
        },
        "quick": {
            "flow_steps": 1000, "batch": 1536, "blocks": 4, "training_points": 300_000,
            "classifier_steps": 800, "classifier_batch": 1024, "classifier_hidden": 64, "classifier_layers": 4,
            "generated_events": 300_000, "latent_steps": 30, "leapfrog_limit": 4,
            "scored_events": 100_000, "chain_events": 10_000, "auc_events": 10_000, "transport_bins": 50,
        },
        "standard": {
            "flow_steps": 2000, "training_points": 4_000_000,
            "classifier_steps": 9000, "classifier_hidden": 64, "classifier_layers": 4,
            "generated_events": 4_000_000, "latent_steps": 600, "leapfrog_limit": 12,
            "scored_events": 1_000_000, "chain_events": 50_000, "auc_events": 50_000, "least_efficiency": 0.05,
        },
        "paper": {  # 100 epochs of 10⁶ points
            "methods": "paper", "sampler": "hmc", "density_input": False,
            "flow_steps": 97_600, "training_points": 1_000_000,
            "classifier_steps": 97_600, "classifier_batch": 1024, "classifier_hidden": 80, "classifier_layers": 8,
            "generated_events": 1_000_000, "latent_steps": 20_000, "leapfrog_limit": 30,
            "scored_events": 1_000_000, "chain_events": 1_000_000, "auc_events": 100_000, "cap_bias": 2e-4,
        },
    }  # fmt: skip
    paper_schedule: ClassVar[dict[str, Any]] = {
        "shape": "exponential", "learning_rate": 1e-3, "final_learning_rate": 1e-3 * 0.995**100, "rounds": 100,
    }  # fmt: skip
    paper_hmc = PAPER_HMC.model_copy(update={"adapt": False})  # the paper adapts for the jets only
    paper_step_seconds = Workload(flow=0.007, classifier=0.007, leapfrog=0.0034)

    def count_models(self) -> Workload:
        return Workload(flow=2.5, classifier=1, leapfrog=1)  # the refiner costs about half a generator
