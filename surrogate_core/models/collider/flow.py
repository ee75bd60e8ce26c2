"""The flow of one family: latent points to events, through the step density and the construction."""

import math
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from surrogate_core.models.collider.arrangements import Kinds, expand_kinds
from surrogate_core.models.collider.construction import construct
from surrogate_core.models.collider.density import Step, StepDensity
from surrogate_core.models.collider.layout import Layout
from surrogate_core.models.collider.marginals import Marginals

JITTER = 1e-7
"""Spreads out values that coincide, such as the mass of a resonance without width."""


class EventFlowConfig(BaseModel, frozen=True):
    layout: Layout
    hidden: int
    layers: int


class Proposal(NamedTuple):
    momenta: Tensor
    """(events, slots, 4), with the symmetries still folded."""
    masses: Tensor
    inside: Tensor
    """Which events are physical and pass the cuts."""
    features: Tensor
    values: Tensor
    """With `features`, what `loss` takes."""


class EventFlow(nn.Module):
    supports_cuda_graph = True

    def __init__(self, config: EventFlowConfig) -> None:
        super().__init__()
        self.config, self.layout, recorder = config, config.layout, _StepRecorder()
        construct(self.layout, torch.tensor([[slot_kinds[0] for slot_kinds in self.layout.kinds]]), recorder)
        self.steps, self.limits = sorted(recorder.steps, key=lambda step: step.options > 0), recorder.limits
        self.index = {step.name: index for index, step in enumerate(self.steps)}
        self.latent_features = len(self.steps)
        self.density = StepDensity(self.steps, config.hidden, config.layers)
        self.marginals = Marginals(self.density.continuous)

    @property
    def device(self) -> torch.device:
        return self.density.standardiser.mean.device

    def loss(self, features: Tensor, values: Tensor) -> Tensor:
        return self.density.loss(features, values)

    def prepare(self, coordinates: dict[str, Tensor], kinds: Tensor, weight: np.ndarray) -> tuple[Tensor, Tensor]:
        """Fit the fixed maps to the events of positive `weight`, and return what `loss` takes for every event."""
        coordinates, used = self.add_jitter(coordinates), weight > 0
        for index, step in enumerate(self.steps[: self.density.continuous]):
            self.marginals.fit(index, coordinates[step.name].numpy()[used], weight[used], *self.limits[step.name])
        values = self.compute_values(coordinates)
        replay = _Replay(self, values.T.contiguous())
        construct(self.layout, kinds.to(self.device), replay)
        self.density.standardiser.fit(replay.features.T[torch.from_numpy(used)].nan_to_num())
        return self.density.standardiser.standardise_clamped(replay.features.T).contiguous(), values

    def add_jitter(self, coordinates: dict[str, Tensor]) -> dict[str, Tensor]:
        columns = {step.name: coordinates[step.name] for step in self.steps if not step.options}
        return coordinates | {name: x * (1 + JITTER * torch.randn_like(x)) for name, x in columns.items()}

    def compute_values(self, coordinates: dict[str, Tensor]) -> Tensor:
        """Shape (events, steps): each choice, and each continuous coordinate mapped to a standard normal."""
        columns = [coordinates[step.name].numpy() for step in self.steps]
        for index in range(self.density.continuous):
            columns[index] = self.marginals.to_normal(index, columns[index])
        return torch.from_numpy(np.stack(columns, 1)).float().to(self.device)

    @torch.no_grad()
    def generate(self, z: Tensor, kinds: Kinds) -> Proposal:
        """The events with these kinds of particle at the (events, steps) latent points `z`."""
        return self._build_proposal(Sampler(self, z.T), kinds)

    def replay(self, values: Tensor, kinds: Kinds) -> Proposal:
        """The events that have these (events, steps) `values`."""
        proposal = self._build_proposal(_Replay(self, values.T.contiguous()), kinds)
        return proposal._replace(features=self.density.standardiser.standardise_clamped(proposal.features))

    def _build_proposal(self, source: "_Replay", kinds: Kinds) -> Proposal:
        expanded = expand_kinds(kinds, source.values.shape[1], self.device)
        momenta, masses, is_physical = construct(self.layout, expanded, source)
        inside = is_physical & self.mask_inside_cuts(kinds, momenta)
        return Proposal(momenta, masses, inside, source.features.T, source.values.T)

    def mask_inside_cuts(self, kinds: Kinds, momenta: Tensor) -> Tensor:
        """The beams' energies count as cuts."""
        layout = self.layout
        inside = layout.cuts.passes(kinds, momenta)
        for sign, energy, fixed in zip((1, -1), layout.beam_energies or (), layout.light_cone, strict=False):
            if not fixed:
                inside &= (momenta[..., 0] + sign * momenta[..., 3]).sum(1) <= 2 * energy
        return inside

    def sample_latent(self, count: int) -> Tensor:
        return torch.randn(self.latent_features, count, device=self.device).T


class _StepRecorder:
    """A coordinate source that only records the requests. Like the others, it counts each value as a feature."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.limits: dict[str, tuple[float, float]] = {}
        self.context_size = 0

    def add_context(self, *features: Tensor) -> None:
        self.context_size += len(features)

    def get_value(self, name: str, low: float = -math.inf, high: float = math.inf) -> Tensor:
        self.steps.append(Step(name=name, context_size=self.context_size))
        self.limits[name], self.context_size = (low, high), self.context_size + 1
        return torch.full((1,), 0.5, dtype=torch.float64)

    def get_choice(self, name: str, options: int) -> Tensor:
        self.steps.append(Step(name=name, context_size=self.context_size, options=options))
        return torch.zeros(1, dtype=torch.long)


class _Replay:
    """Returns known (steps, events) values, and records the features."""

    def __init__(self, flow: EventFlow, values: Tensor, limits: list[list[float]] | None = None) -> None:
        self.flow, self.values, self.context_size = flow, values, 0
        self.limits = limits or flow.marginals.limits.tolist()
        self.features = values.new_empty(len(flow.density.standardiser.mean), values.shape[1])

    def add_context(self, *features: Tensor) -> None:
        for feature in features[: len(self.features) - self.context_size]:
            self.features[self.context_size] = feature
            self.context_size += 1

    def get_value(self, name: str, low: float = -math.inf, high: float = math.inf) -> Tensor:
        normal = self._get_step_value(index := self.flow.index[name])
        self.add_context(normal)
        return self.flow.marginals.from_normal(index, normal, self.limits[index])

    def get_choice(self, name: str, options: int) -> Tensor:
        return self._get_step_value(self.flow.index[name]).long()

    def _get_step_value(self, index: int) -> Tensor:
        return self.values[index]


class Sampler(_Replay):
    """Returns the values into which the density transforms (steps, events) latent points."""

    def __init__(self, flow: EventFlow, latent: Tensor, limits: list[list[float]] | None = None) -> None:
        super().__init__(flow, torch.empty_like(latent), limits)
        self.latent, self.scaled = latent, 0

    def _get_step_value(self, index: int) -> Tensor:
        unscaled = slice(self.scaled, self.context_size)
        self.features[unscaled] = self.flow.density.standardiser.standardise_clamped(
            self.features[unscaled].T, self.scaled
        ).T
        self.scaled = self.context_size
        self.values[index] = self.flow.density.generate(index, self.features, self.latent[index])
        return self.values[index]
