"""The weighted latent space N(z) w(z) of LASER (ELSA Eq. 2.4), which is all that a sampler knows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

BATCH = 64_000  # points at a time: enough for every core, with little memory


@dataclass(frozen=True)
class WeightedLatent:
    log_weight: Callable[[Tensor], Tensor]
    """(points, features) to (points,): log w(z) up to a constant, and −∞ where no point may fall."""
    features: int
    device: torch.device | str = "cpu"

    def normal(self, count: int, generator: torch.Generator) -> Tensor:
        """Points of N(z). `generator` is on the CPU, so that a seed gives the same points on every device."""
        return torch.randn(count, self.features, generator=generator).to(self.device)

    @torch.no_grad()
    def weighted(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Points of N(z) with their log-weights."""
        z = self.normal(count, generator)
        return z, torch.cat([self.log_weight(batch) for batch in z.split(BATCH)])
