"""The network that makes the choices of a record, and draws the scale and the couplings, for one final state."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from surrogate_core.dressing.features import Peak
from surrogate_core.flows.network import Network, apply_silu
from surrogate_core.flows.standardiser import Standardiser

FORBIDDEN = -1e9
MIN_LOG_ODDS = -80.0
"""No float32 random number can choose such an option, and `exp` is ten times slower where it underflows."""
COMPONENTS = 4


class StepShape(BaseModel, frozen=True):
    nodes: int
    options: int
    numbers: int
    open: bool
    """Whether any node leaves a choice."""


class Quantity(BaseModel, frozen=True):
    """A positive number of each event. Its logarithm is a linear law in known terms plus a learned residual."""

    name: str
    law: list[float]
    spread: float
    """The residual's standard deviation, or 0 where the law is exact."""
    residual_range: tuple[float, float]
    range: tuple[float, float]


class StateShape(BaseModel, frozen=True):
    kinds: tuple[int, ...]
    peaks: list[Peak]
    anchors: list[int] = []
    """The transverse masses that the scale may equal exactly, as `anchors.py` encodes them."""
    features: int
    hidden: int
    steps: list[StepShape]
    quantities: list[Quantity]


class Choice(nn.Module):
    """One step of the graph. Its logits are the training events' log counts plus what the kinematics add."""

    values: Tensor
    following: Tensor
    prior: Tensor

    def __init__(self, shape: StepShape, hidden: int) -> None:
        super().__init__()
        self.open = shape.open
        self.register_buffer("values", torch.zeros(shape.options, shape.numbers, dtype=torch.int64))
        self.register_buffer("following", torch.zeros(shape.nodes, shape.options, dtype=torch.int32))
        self.register_buffer("prior", torch.zeros(shape.nodes, shape.options))
        if shape.open:
            self.head = nn.Linear(hidden, shape.options)
            self.memory = nn.Parameter(0.3 * torch.randn(shape.options, hidden))
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    def compute_logits(self, state: Tensor, node: Tensor) -> Tensor:
        return self.head(functional.silu(state)) + self.prior[node]

    def update_state(self, state: Tensor, choice: Tensor) -> Tensor:
        return torch.addmm(state, functional.one_hot(choice, len(self.memory)).to(state.dtype), self.memory)


class StateModel(nn.Module):
    supports_cuda_graph = True

    def __init__(self, shape: StateShape) -> None:
        super().__init__()
        self.shape = shape
        self.standardiser = Standardiser(shape.features, self)
        self.trunk = Network(shape.features, shape.hidden, shape.hidden, 2)
        nn.init.kaiming_uniform_(self.trunk.last.weight)
        self.choices = nn.ModuleList(Choice(step, shape.hidden) for step in shape.steps)
        drawn = sum(quantity.spread > 0 for quantity in shape.quantities)
        inputs = shape.hidden + shape.features
        self.mixtures = nn.ModuleList(Network(inputs + i, 3 * COMPONENTS, shape.hidden // 2, 2) for i in range(drawn))

        if shape.anchors:
            self.anchoring = Network(inputs, 1 + len(shape.anchors), shape.hidden // 2, 1)

    def steps(self) -> list[Choice]:
        return [step for step in self.choices if isinstance(step, Choice)]

    def iter_logits(self, features: Tensor, nodes: Tensor, choices: Tensor) -> Iterator[tuple[int, Tensor]]:
        """The logits at each open step of known paths. The last item, at step −1, is what the mixtures see."""
        features = self.standardiser.standardise_clamped(features)
        state = self.trunk(features)
        for index, step in enumerate(self.steps()):
            if step.open:
                yield index, step.compute_logits(state, nodes[:, index])
                state = step.update_state(state, choices[:, index])
        yield -1, torch.cat([functional.silu(state), features], 1)

    def loss(self, features: Tensor, nodes: Tensor, choices: Tensor, residuals: Tensor, anchor: Tensor) -> Tensor:
        """The negative log-likelihood of each event's choices, standardised residuals and anchor (0 for none)."""
        *step_logits, (_, context) = self.iter_logits(features, nodes, choices)
        loss = 0 * context[:, 0]
        for index, logits in step_logits:
            loss = loss + functional.cross_entropy(logits, choices[:, index], reduction="none")
        if self.shape.anchors:
            loss = loss + functional.cross_entropy(self.anchoring(context), anchor, reduction="none")
        for index in range(len(self.mixtures)):
            share, mean, log_width = self._compute_mixture(index, torch.cat([context, residuals[:, :index]], 1))
            pull = (residuals[:, index, None] - mean) * torch.exp(-log_width)
            # Logistic components: their tails keep one odd event from swamping a batch.
            log_density = -pull - 2 * functional.softplus(-pull) - log_width
            drawn = (anchor == 0) | (index > 0)
            loss = loss - drawn * torch.logsumexp(share.log_softmax(1) + log_density, 1)
        return loss

    @torch.no_grad()
    def draw(
        self,
        features: Tensor,
        compute_anchored: Callable[[np.ndarray], np.ndarray],
        random: np.random.Generator,
        allowed: Tensor | None = None,
    ) -> tuple[list[Tensor], Tensor]:
        """The numbers that each step settles, and the standardised residuals.

        `compute_anchored` gives the scale's residual from each event's anchor.
        `allowed` masks the (events, options) of the first step, which chooses the resonances. Within this method the
        events are on the last axis, where the kernels need them.
        """
        event_count, device = len(features), features.device

        def draw_uniform() -> Tensor:
            return torch.from_numpy(random.random(event_count, np.float32)).to(device)

        def draw_option(logits: Tensor) -> Tensor:
            cumulative = (logits - logits.amax(0)).clamp_(min=MIN_LOG_ODDS).exp_().cumsum(0)
            return cumulative.lt_((1 - draw_uniform()) * cumulative[-1]).sum(0).long()

        features = self.standardiser.standardise_clamped(features).T.contiguous()
        state, node = self.trunk.columns(features), features.new_zeros(event_count, dtype=torch.int64)
        parts: list[Tensor] = []
        for step in self.steps():
            if step.open:
                prior = (step.prior + step.head.bias).index_select(0, node).T
                logits = torch.addmm(prior, step.head.weight, apply_silu(state))
                if allowed is not None and not parts:
                    logits.masked_fill_(~allowed.T, FORBIDDEN)
                choice = draw_option(logits)
                state.addmm_(step.memory.T, logits.zero_().scatter_(0, choice[None], 1))
            else:
                choice = step.prior.argmax(1).index_select(0, node)
            parts.append(step.values.index_select(0, choice))
            node = step.following.take(node * len(step.values) + choice).long()
        inputs = torch.cat([apply_silu(state), features, features.new_zeros(len(self.mixtures), event_count)])
        context_size = len(state) + len(features)
        for index in range(len(self.mixtures)):
            share, mean, log_width = (part.T for part in self._compute_mixture(index, inputs[: context_size + index].T))
            values = mean + log_width.exp() * torch.logit(draw_uniform(), 1e-7)
            residual = values.gather(0, draw_option(share)[None])
            if index == 0 and self.shape.anchors:
                anchor = draw_option(self.anchoring.columns(inputs[:context_size]))
                anchored = compute_anchored(np.take([0, *self.shape.anchors], anchor.cpu().numpy()))
                residual = torch.where(anchor > 0, torch.from_numpy(anchored).to(residual), residual)
            inputs[context_size + index] = residual[0]
        return parts, inputs[context_size:].T

    def _compute_mixture(self, index: int, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`inputs` are the context and the earlier residuals, with shape (events, inputs)."""
        logits, mean, width = self.mixtures[index](inputs).chunk(3, 1)
        spaced = torch.linspace(-1, 1, COMPONENTS, device=inputs.device)
        return logits, mean + spaced, math.log(0.01) + functional.softplus(width + 3.5)
