"""A conditional masked autoregressive flow (Papamakarios et al., arXiv:1705.07057) that ends in a tanh.

Hidden units are sorted by how many features they may see. Sampling then computes each unit once, when its last input
is known, where the usual way runs the whole network again for every feature.
"""

from itertools import pairwise
from typing import Any

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from surrogate_core.flows.elementwise import affine, inverse_affine, standard_normal_log_prob
from surrogate_core.parallel.batches import apply_in_batches

MARGIN = 0.05
"""The fraction of the tanh's range left unused at either end, so that the training events stay off its flat tails."""
SAMPLING_BATCH = 12_000
"""Larger than a coupling's, since each operation handles only one feature's share of the units."""


class AutoregressiveConfig(BaseModel, frozen=True):
    """The defaults are those of the hadronic paper."""

    features: int = Field(4, ge=1)
    context: int = Field(1, ge=1)
    blocks: int = 30
    hidden: int = 128
    layers: int = Field(2, ge=1)


class MaskedBlock(nn.Module):
    """A permutation, then an affine map of each feature given the context and the features before it.

    Tensors are (features, events). Every feature sees the context, the first included.
    """

    order: Tensor
    layers: Any

    def __init__(self, config: AutoregressiveConfig) -> None:
        super().__init__()
        self.register_buffer("order", torch.randperm(config.features))
        hidden = torch.arange(config.hidden) * config.features // config.hidden
        inputs = torch.cat([torch.zeros(config.context), torch.arange(1, config.features + 1)])
        degrees = [inputs, *[hidden] * config.layers, torch.arange(config.features).repeat_interleave(2)]
        self.layers = nn.ModuleList(nn.Linear(len(before), len(after)) for before, after in pairwise(degrees))
        # For each layer, where the units of each degree end.
        self.ends = [[int((units <= degree).sum()) for degree in range(config.features)] for units in degrees]
        for layer, (before, after) in zip(self.layers, pairwise(degrees), strict=True):
            layer.register_buffer("mask", (after[:, None] >= before).float(), persistent=False)
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Towards the latent space: the points, and the log-determinant of each."""
        x = x.index_select(0, self.order)
        units = torch.cat([context, x])
        for depth, layer in enumerate(self.layers):
            units = torch.addmm(layer.bias[:, None], layer.weight * layer.mask, units.relu_() if depth else units)
        z, log_slope = affine(x, units.view(len(x), 2, -1).transpose(0, 1))
        return z, log_slope.sum(0)

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        first, *later = self.layers
        known = context
        sums: list[Tensor] = []
        for degree, point in enumerate(z):
            own = [slice(ends[degree - 1] if degree else 0, ends[degree]) for ends in self.ends[1:]]
            units = torch.addmm(first.bias[own[0], None], first.weight[own[0], : len(known)], known)
            for depth, layer in enumerate(later):
                # The new units add their share to every later unit that sees them, which completes the next group.
                weight = layer.weight[own[depth + 1].start :, own[depth]]
                active = units.relu() if depth else units.relu_()
                if degree:
                    sums[depth][own[depth + 1].start :].addmm_(weight, active)
                else:
                    sums.append(torch.addmm(layer.bias[:, None], weight, active))
                units = sums[depth][own[depth + 1]]
            known = torch.cat([known, inverse_affine(point, units)[None]])
        return known[len(context) :].index_select(0, self.order.argsort())


class AutoregressiveFlow(nn.Module):
    """Generates features inside the box that `set_ranges` finds, given a context."""

    supports_cuda_graph = True
    blocks: Any
    centre: Tensor
    reach: Tensor

    def __init__(self, config: AutoregressiveConfig) -> None:
        super().__init__()
        self.latent_features = config.features
        self.blocks = nn.ModuleList(MaskedBlock(config) for _ in range(config.blocks))
        self.register_buffer("centre", torch.zeros(config.features + config.context, 1))
        self.register_buffer("reach", torch.ones(config.features + config.context, 1))

    def set_ranges(self, x: Tensor, context: Tensor) -> None:
        """Scale the features and the context of these events to lie inside (−1, 1)."""
        low, high = torch.cat([x, context], 1).T.aminmax(dim=1, keepdim=True)
        self.centre.copy_((low + high) / 2)
        self.reach.copy_(((high - low) / 2 / (1 - MARGIN)).clamp(min=1e-6))

    def encode(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The latent point of each event, and log |det ∂z/∂x|, which is −∞ outside the flow's support."""
        features = self.latent_features
        boxed, context = ((torch.cat([x.T, context.T]) - self.centre) / self.reach).tensor_split([features])
        outside = ~(boxed.abs() <= 1).all(0)
        boxed = boxed.clamp(-1 + 1e-6, 1 - 1e-6)
        z, log_determinant = boxed.atanh(), -torch.log((1 - boxed * boxed) * self.reach[:features]).sum(0)
        for block in self.blocks:
            z, log_slope = block(z, context)
            log_determinant = log_determinant + log_slope
        return z.T, log_determinant.masked_fill(outside, -torch.inf)

    def loss(self, x: Tensor, context: Tensor) -> Tensor:
        return apply_in_batches(self._loss, x, context, parameters=self.parameters())

    def _loss(self, x: Tensor, context: Tensor) -> Tensor:
        z, log_determinant = self.encode(x, context)
        return -standard_normal_log_prob(z).sum(1) - log_determinant

    def generate(self, z: Tensor, context: Tensor) -> Tensor:
        return apply_in_batches(self._generate, z, context, parameters=self.parameters(), max_size=SAMPLING_BATCH)

    def _generate(self, z: Tensor, context: Tensor) -> Tensor:
        features, x = self.latent_features, z.T
        context = (context.T - self.centre[features:]) / self.reach[features:]
        for block in reversed(self.blocks):
            x = block.inverse(x, context)
        return (x.tanh() * self.reach[:features] + self.centre[:features]).T
