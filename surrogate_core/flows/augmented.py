"""The augmented flow (ELSA §2.2): extra Gaussian dimensions let a bijection join modes that lie apart."""

import torch
from torch import Tensor, nn

from surrogate_core.flows.coupling import Coupling, Couplings, FlowConfig
from surrogate_core.flows.elementwise import standard_normal_log_prob
from surrogate_core.flows.network import Network


class AugmentedFlow(nn.Module):
    """Couplings over the `config.features` of the data and `extra` more, which `generate` slices away.

    The blocks take turns to move the extra dimensions given the data and the data given the extra dimensions, as
    the encoder and decoder of an autoencoder do. The identity, which ignores the extra dimensions, is a saddle point
    that training is slow to leave, so call `randomise_conditioners` before training.
    """

    supports_cuda_graph = True

    def __init__(self, config: FlowConfig, extra: int) -> None:
        super().__init__()
        self.features, self.extra = config.features, extra
        self.latent_features = config.features + extra
        joint, order = config.model_copy(update={"features": self.latent_features}), torch.arange(self.latent_features)
        self.couplings = Couplings(
            Coupling(joint, order.flip(0), extra) if block % 2 else Coupling(joint, order.clone(), config.features)
            for block in range(config.blocks)
        )

    def loss(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """A one-draw estimate of −ELBO. It only bounds −log p(x), so never rank it against an exact likelihood."""
        noise = torch.randn(len(x), self.extra, dtype=x.dtype, device=x.device)
        z, log_determinant = self.couplings(torch.cat([x, noise], dim=1), context)
        return -standard_normal_log_prob(z).sum(1) - log_determinant + standard_normal_log_prob(noise).sum(1)

    def generate(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        return self.couplings.invert(z, context)[:, : self.features]


@torch.no_grad()
def randomise_conditioners(flow: nn.Module, scale: float) -> None:
    """Start the conditioners of `flow` from random functions of about this `scale`, instead of from zero."""
    for network in flow.modules():
        if isinstance(network, Network):
            for layer in network.hidden:
                nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
            network.last.reset_parameters()
            for parameter in network.last.parameters():
                parameter.mul_(scale)
