"""The networks of one channel, and the weighted events that they propose.

A flow proposes the coordinates, mixed with the chart's own broad density, so that the proposal is positive wherever
the integrand is. An estimator of each term's |M|² chooses the term, and predicts the weight before it is computed.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from surrogate_core.flows.elementwise import standard_normal_log_prob
from surrogate_core.flows.network import Network
from surrogate_core.flows.standardiser import Standardiser
from surrogate_core.models.collider.density import Step, StepDensity
from surrogate_core.models.exact.channel import Channel, Recorder
from surrogate_core.models.exact.integrand import Points
from surrogate_core.models.exact.quantum_numbers import choose_columns

LAYERS = 3
MAX_LOG_RATIO = 2.5
"""The losses are exponential in a log-ratio up to this value, and linear beyond it."""
MAX_WEIGHT = 20.0
"""In training, relative to the mean."""
MIN_LOG_SQUARED = -150.0
MAX_EXPONENT = 200.0


class ProposalConfig(BaseModel, frozen=True):
    context_sizes: tuple[int, ...] = Field(min_length=1, max_length=64)
    features: int
    term_count: int
    hidden: int

    @classmethod
    def for_channel(cls, channel: Channel, hidden: int) -> Self:
        sizes, term_count = tuple(channel.context_sizes), len(channel.state.terms)
        return cls(context_sizes=sizes, features=channel.invariant_count, term_count=term_count, hidden=hidden)


class Estimator(nn.Module):
    """log |M|² of every term: linear in the logarithms of the invariants, plus a network."""

    slopes: Tensor
    offsets: Tensor

    def __init__(self, config: ProposalConfig) -> None:
        super().__init__()
        self.standardiser = Standardiser(config.features, self)
        self.register_buffer("slopes", torch.zeros(config.features))
        self.register_buffer("offsets", torch.zeros(config.term_count))
        self.network = Network(config.features, config.term_count, 2 * config.hidden, LAYERS)

    def fit_baseline(self, invariants: Tensor, terms: Tensor, log_squared: Tensor) -> None:
        """Ridge regression, with one offset for each term."""
        self.standardiser.fit(invariants)
        indicators = nn.functional.one_hot(terms, len(self.offsets))
        design = torch.cat([self.standardiser.standardise_clamped(invariants), indicators], 1).double()
        mean, penalty = log_squared.mean(), torch.eye(design.shape[1], device=design.device)
        solution = torch.linalg.solve(design.T @ design + penalty, design.T @ (log_squared - mean).double())
        self.slopes.copy_(solution[: len(self.slopes)])
        self.offsets.copy_(solution[len(self.slopes) :] + mean)

    def forward(self, invariants: Tensor) -> Tensor:
        scaled = self.standardiser.standardise_clamped(invariants)
        return self.network(scaled) + self.offsets + (scaled @ self.slopes)[:, None]


class Proposal(nn.Module):
    def __init__(self, config: ProposalConfig) -> None:
        super().__init__()
        steps = [Step(name=str(index), context_size=size) for index, size in enumerate(config.context_sizes)]
        self.density, self.estimator = StepDensity(steps, config.hidden, LAYERS), Estimator(config)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=dtype, device=self.estimator.offsets.device)

    def compute_log_density(self, features: Tensor, latent: Tensor) -> Tensor:
        """The flow's, on the unit hypercube."""
        scaled = self.density.standardiser.standardise_clamped(features)
        return -standard_normal_log_prob(latent).sum(1) - self.density.loss(scaled, latent)

    def loss(
        self,
        features: Tensor,
        latent: Tensor,
        likelihood_weight: Tensor,
        log_target: Tensor,
        log_source: Tensor,
        invariants: Tensor,
        terms: Tensor,
        log_squared: Tensor,
    ) -> Tensor:
        """A likelihood of starting events, a divergence from the normalised integrand, and the estimator's loss.

        The divergence, ∫(f³/q² − 3f)/2 + q inside the cuts, penalises large weights most. It is estimated at events
        from the density `log_source`. Its gradient vanishes wherever q = f, so it has no sampling noise at its minimum.
        """
        log_density = self.compute_log_density(features, latent)
        weight = (log_target - log_source).exp().clamp_max(MAX_WEIGHT)
        divergence = weight * (_soften_exp(2 * (log_target - log_density)) - 3) / 2 + _soften_exp(
            log_density - log_source
        )
        error = log_squared - self.estimator(invariants).gather(1, terms[:, None])[:, 0]
        deviance = (_soften_exp(error) - error - 1) * (log_squared > MIN_LOG_SQUARED)
        return divergence + deviance - likelihood_weight * log_density


def _soften_exp(x: Tensor) -> Tensor:
    return x.clamp_max(MAX_LOG_RATIO).exp() * (1 + (x - MAX_LOG_RATIO).relu())


class _FlowSource(Recorder):
    """Passes normal `latent` points through the flow, except those in the mask `is_broad`."""

    def __init__(self, proposal: Proposal, latent: np.ndarray, is_broad: np.ndarray) -> None:
        super().__init__(latent)
        self.proposal, self.is_broad, self.scaled_count = proposal, is_broad, 0
        self.scaled = proposal.estimator.offsets.new_empty(len(proposal.density.standardiser.mean), len(is_broad))

    def get_latent(self, index: int) -> np.ndarray:
        proposal, start, normal = self.proposal, self.scaled_count, super().get_latent(index)
        features, self.scaled_count = np.array(self.features[start:], np.float32), len(self.features)
        scaled = proposal.density.standardiser.standardise_clamped(proposal.to_tensor(features).T, start)
        self.scaled[start : self.scaled_count] = scaled.T
        generated = proposal.density.generate(index, self.scaled, proposal.to_tensor(normal))
        return np.where(self.is_broad, normal, generated.cpu().numpy())


class Candidates(NamedTuple):
    """Proposed events inside the cuts. The weight in pb of one is `factor` × its term's |M|²."""

    points: Points
    terms: np.ndarray
    factor: np.ndarray
    estimated_weight: np.ndarray
    estimated_squared: np.ndarray
    summed_factor: np.ndarray
    """The weight with all terms summed is this × `Integrand.sum_terms`."""
    rows: np.ndarray
    """Among all proposed events."""

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.points.select(rows), *(column[rows] for column in self[1:]))


class Draw(NamedTuple):
    """`features`, `latent` and `density` have a row for every proposed event, and `invariants` for each candidate."""

    candidates: Candidates
    features: np.ndarray
    latent: np.ndarray
    flow_density: np.ndarray
    density: np.ndarray
    invariants: np.ndarray


@torch.no_grad()
def propose_events(
    channel: Channel, proposal: Proposal, count: int, broad_fraction: float, rng: np.random.Generator
) -> Draw:
    """`broad_fraction` of the points come from the chart's own density, and as many terms are chosen uniformly."""
    normal = rng.standard_normal((len(channel.context_sizes), count), np.float32)
    source = _FlowSource(proposal, normal, rng.random(count) < broad_fraction)
    rows, points, measure = channel.build_points(source, count)
    features, latent = source.get_features(), np.transpose(source.values)
    log_density = proposal.compute_log_density(proposal.to_tensor(features), proposal.to_tensor(latent))
    flow_density = log_density.double().clamp_max(MAX_EXPONENT).exp().cpu().numpy()
    density = (1 - broad_fraction) * flow_density + broad_fraction

    invariants, luminosities = channel.compute_invariants(points), channel.integrand.compute_luminosities(points)
    estimates = (
        proposal.estimator(proposal.to_tensor(invariants))
        .double()
        .clamp(-MAX_EXPONENT, MAX_EXPONENT)
        .exp()
        .cpu()
        .numpy()
    )
    odds, is_open = luminosities * estimates, luminosities > 0
    total = odds.sum(1)
    odds = (1 - broad_fraction) * odds + is_open * (broad_fraction * total / is_open.sum(1).clip(1))[:, None]
    terms = choose_columns(odds, rng)
    chosen, summed_factor = (np.arange(len(terms)), terms), measure / density[rows]
    factor = summed_factor * luminosities[chosen] * total / odds[chosen].clip(1e-300)
    candidates = Candidates(points, terms, factor, summed_factor * total, estimates[chosen], summed_factor, rows)
    return Draw(candidates, features, latent, flow_density, density, invariants)
