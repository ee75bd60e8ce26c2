"""ELSA's generator: a plain or augmented flow on standardised features (Eq. 3.2)."""

from pydantic import AliasChoices, BaseModel, Field
from torch import Tensor, nn

from surrogate_core.flows.augmented import AugmentedFlow, randomise_conditioners
from surrogate_core.flows.coupling import CouplingFlow, FlowConfig
from surrogate_core.flows.standardiser import Standardiser


class GeneratorConfig(BaseModel, frozen=True):
    """The second choice of each alias is the key in format 1."""

    flow: FlowConfig
    extra_dimensions: int = Field(default=0, validation_alias=AliasChoices("extra_dimensions", "extra"))
    initial_scale: float = Field(default=0.0, validation_alias=AliasChoices("initial_scale", "start_spread"))
    """How far from the identity training starts."""


class StandardisedFlow(nn.Module):
    supports_cuda_graph = True

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        extra = config.extra_dimensions
        self.flow = AugmentedFlow(config.flow, extra) if extra else CouplingFlow(config.flow)
        if config.initial_scale:
            randomise_conditioners(self.flow, config.initial_scale)
        self.latent_features = self.flow.latent_features
        self.standardiser = Standardiser(config.flow.features, self)

    def loss(self, x: Tensor) -> Tensor:
        return self.flow.loss(self.standardiser(x)) + self.standardiser.std.log().sum()

    def generate(self, z: Tensor) -> Tensor:
        return self.standardiser.inverse(self.flow.generate(z))
