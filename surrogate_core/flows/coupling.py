"""Affine and spline coupling flows on nflows' frame."""

from collections.abc import Callable
from typing import Literal

import torch
from nflows.distributions import StandardNormal
from nflows.flows import Flow
from nflows.transforms import CompositeTransform
from pydantic import BaseModel, Field
from torch import Tensor, nn

from surrogate_core.flows.elementwise import affine, inverse_affine, standard_normal_log_prob
from surrogate_core.flows.formulas import AFFINE, SPLINE
from surrogate_core.flows.kernels.couplings import Block, apply_fused
from surrogate_core.flows.kernels.operations import supports_kernels
from surrogate_core.flows.network import Activation, Network
from surrogate_core.flows.spline import BINS, count_spline_parameters, inverse_spline, spline
from surrogate_core.parallel.batches import CACHED_BATCH, apply_in_batches
from surrogate_core.parallel.threads import is_transformed

UNCOMPILED_BATCH = 8000
"""Uncompiled, a spline is hundreds of small operations, whose overhead outweighs the cache."""


class FlowConfig(BaseModel, frozen=True):
    """Everything needed to build a coupling flow again. The defaults are ELSA's for W+jets."""

    features: int = Field(ge=2)
    context: int = 0
    kind: Literal["affine", "spline"] = "spline"
    blocks: int = 14
    hidden: int = 80
    layers: int = 2
    bins: int = Field(BINS, ge=2)
    activation: Activation = "relu"


class Coupling(nn.Module):
    """Moves the last features of `order` given the first `kept` and the context.

    Tensors are (features, events), with the features already in that order.
    """

    order: Tensor
    restore: Tensor

    def __init__(self, config: FlowConfig, order: Tensor, kept: int) -> None:
        super().__init__()
        self.map = affine if config.kind == "affine" else spline
        self.sizes = [kept, config.features - kept]
        self.parameter_count = 2 if config.kind == "affine" else count_spline_parameters(config.bins)
        self.register_buffer("order", order)
        self.register_buffer("restore", order.argsort())
        outputs = self.parameter_count * self.sizes[1]
        self.fusable = config.activation == "relu" and config.layers > 0
        self.conditioner = Network(kept + config.context, outputs, config.hidden, config.layers, config.activation)

    def forward(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """All features, and the log-slope of each that moved."""
        kept, moved = x.split_with_sizes(self.sizes)
        moved, log_slope = self.map(moved, self._compute_parameters(_append_context(kept, context)))
        return torch.cat([kept, moved]), log_slope

    def inverse(self, y: Tensor, context: Tensor | None) -> Tensor:
        """The inverse of `forward`'s first result."""
        kept, moved = y.split_with_sizes(self.sizes)
        unmap = inverse_spline if self.map is spline else inverse_affine
        return torch.cat([kept, unmap(moved, self._compute_parameters(_append_context(kept, context)))])

    def get_block(self, context: Tensor | None) -> Block:
        """For the fused kernels. `context` is its indices, after the features."""
        kept, moved = self.order.split_with_sizes(self.sizes)
        return Block(
            _append_context(kept, context), moved, self.conditioner.weights(), SPLINE if self.map is spline else AFFINE
        )

    def _compute_parameters(self, given: Tensor) -> Tensor:
        return self.conditioner.columns(given).view(self.parameter_count, self.sizes[1], given.shape[1])


def _append_context(kept: Tensor, context: Tensor | None) -> Tensor:
    return kept if context is None else torch.cat([kept, context])


class Couplings(CompositeTransform):
    """Couplings in a row, as one of nflows' transforms of (events, features).

    Between two couplings one permutation does for both, since small operations cost as much as the arithmetic.
    """

    def forward(self, inputs: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if self._can_fuse(inputs):
            outputs, log_determinant = apply_fused(*self._prepare_fused_inputs(inputs, context), inverse=False)
            return outputs[:, : inputs.shape[1]], log_determinant
        both = self._apply_in_batches(self._forward, inputs, context)
        return both[:, :-1], both[:, -1]

    def inverse(self, inputs: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs = self.invert(inputs, context)
        return outputs, -self(outputs, context)[1]

    def invert(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        """The inverse without its log-determinant, which sampling does not need."""
        if self._can_fuse(z):
            return apply_fused(*self._prepare_fused_inputs(z, context), inverse=True)[0][:, : z.shape[1]].contiguous()
        return self._apply_in_batches(self._invert, z, context)

    def _can_fuse(self, x: Tensor) -> bool:
        """Whether whole couplings can run compiled. Otherwise at most their splines do."""
        fusable = all(item.fusable and sum(item.sizes) == x.shape[1] for item in self._transforms)
        return fusable and supports_kernels(x.T) and not is_transformed(x)

    def _prepare_fused_inputs(self, x: Tensor, context: Tensor | None) -> tuple[list[Block], Tensor]:
        table = x if context is None else torch.cat([x, context], 1)
        indices = None if context is None else torch.arange(x.shape[1], table.shape[1], device=x.device)
        return [coupling.get_block(indices) for coupling in self._transforms], table

    def _apply_in_batches(self, transform: Callable[..., Tensor], x: Tensor, context: Tensor | None) -> Tensor:
        columns, indices = [x] if context is None else [x, context], torch.arange(x.shape[1], device=x.device)
        max_size = CACHED_BATCH if supports_kernels(x.T) else UNCOMPILED_BATCH

        def transform_rows(*batch: Tensor) -> Tensor:
            return transform(indices, *map(torch.t, batch)).T

        return apply_in_batches(transform_rows, *columns, parameters=self.parameters(), max_size=max_size)

    def _forward(self, indices: Tensor, x: Tensor, context: Tensor | None = None) -> Tensor:
        """The features, then the log-determinant. `indices` is the row of `x` in which each feature stands."""
        log_slopes = []
        for coupling in self._transforms:
            x, log_slope = coupling.forward(x.index_select(0, indices.take(coupling.order)), context)
            indices = coupling.restore
            log_slopes.append(log_slope)
        return torch.cat([x.index_select(0, indices), torch.cat(log_slopes).sum(0, keepdim=True)])

    def _invert(self, indices: Tensor, x: Tensor, context: Tensor | None = None) -> Tensor:
        for coupling in reversed(self._transforms):
            x, indices = coupling.inverse(x.index_select(0, indices.take(coupling.order)), context), coupling.restore
        return x.index_select(0, indices)


class CouplingFlow(Flow):
    """A stack of couplings over a standard normal. Each pair of blocks moves every feature once."""

    supports_cuda_graph = True

    def __init__(self, config: FlowConfig) -> None:
        blocks, half = [], config.features // 2
        for block in range(config.blocks):
            if block % 2 == 0:
                order = torch.randperm(config.features)
            blocks.append(
                Coupling(config, order.flip(0), config.features - half) if block % 2 else Coupling(config, order, half)
            )
        super().__init__(Couplings(blocks), StandardNormal([config.features]))
        self.config = config
        self.latent_features = config.features

    def encode(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The latent point of each event, and log |det ∂z/∂x|."""
        return self._transform(x, context)

    def loss(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        z, log_determinant = self.encode(x, context)
        return -standard_normal_log_prob(z).sum(1) - log_determinant

    def generate(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        return self._transform.invert(z, context)
