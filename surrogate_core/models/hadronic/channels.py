"""Which particles come out: the probability of each channel, a multiset of kinds, against the beam energy."""

import numpy as np
import torch
from torch import Tensor, nn

from surrogate_core.flows.network import Network
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, fork_random_state, train
from surrogate_core.models.hadronic.config import CollisionConfig
from surrogate_core.physics.hadron_collisions import find_nearest_energy

RANK = 24
THRESHOLD_MARGIN = 1e-5
"""GeV above its threshold at which a channel opens, so that rounding cannot close it again."""


class Channels(nn.Module):
    """Only channels that conserve every quantum number are listed, so every draw does."""

    table: Tensor
    """(kinds + 1, channels): how many particles of each kind a channel has, then its regime."""
    shares: Tensor
    """(energies, channels): the probabilities. The name is a key of stored models."""

    def __init__(self, config: CollisionConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("table", torch.zeros(len(config.kinds) + 1, config.channels, dtype=torch.uint8))
        self.register_buffer("shares", torch.zeros(len(config.energies), config.channels))

    def sizes(self) -> Tensor:
        return self.table[:-1].sum(0)

    def thresholds(self) -> Tensor:
        masses = torch.tensor(self.config.masses, dtype=torch.float64, device=self.table.device)
        return self.config.beam.threshold(masses @ self.table[:-1].double() + THRESHOLD_MARGIN)

    def sample(self, energy: Tensor, generator: torch.Generator) -> Tensor:
        """A channel for each energy. Probabilities are linear between tabulated energies, as in a handover.

        A channel that opens between two of them rises from zero at its threshold: linearly for two particles, and
        quadratically, as phase space does, for more.
        """
        energy, thresholds, sizes = energy.detach().double(), self.thresholds(), self.sizes()
        knots = energy.new_tensor(self.config.energies)
        cumulative = self.shares.double().cumsum(1)
        knot_offsets = torch.arange(len(knots), device=knots.device)[:, None]
        cumulative = (cumulative / cumulative[:, -1:] + knot_offsets).flatten()
        upper = torch.searchsorted(knots, energy.contiguous()).clamp(max=len(knots) - 1)
        lower = (upper - 1).clamp(min=0)
        upper_probability = ((energy - knots[lower]) / (knots[upper] - knots[lower]).clamp(min=1e-12)).clamp(0, 1)

        channel, pending = torch.zeros_like(upper), torch.arange(len(energy), device=energy.device)
        while len(pending):
            noise = torch.rand(3, len(pending), generator=generator, dtype=torch.float64)
            knot_noise, channel_noise, acceptance_noise = noise.to(energy.device)
            low, high, weight = lower[pending], upper[pending], upper_probability[pending]
            knot = torch.where(knot_noise < weight, high, low)
            drawn = torch.searchsorted(cumulative, knot + channel_noise * (1 - 1e-12), right=True) % len(sizes)
            threshold = thresholds[drawn]
            opening_fraction = ((energy[pending] - threshold) / (knots[high] - threshold)).clamp(min=0)
            acceptance = torch.where(sizes[drawn] > 2, opening_fraction * opening_fraction, opening_fraction)
            channel[pending] = drawn
            pending = pending[(threshold > knots[low]) & (acceptance_noise * weight >= acceptance)]
        return channel

    def fit(self, table: np.ndarray, channel: np.ndarray, energy: np.ndarray, steps: int, seed: int) -> None:
        """Learn the probabilities of the channels in the rows of `table` from each event's `channel` and `energy`.

        Most channels are too rare to be seen at every energy where they occur. A low-rank model of their logits
        pools information across energies, and is averaged with the observed frequencies.
        """
        counts = torch.from_numpy(table).float()
        self.table.copy_(counts.T)
        knots = np.array(self.config.energies)
        observed = torch.zeros(self.shares.shape)
        np.add.at(observed.numpy(), (find_nearest_energy(knots, energy), channel), 1)
        excess_mass = torch.from_numpy(knots)[:, None] - self.thresholds().cpu()
        # A kind is made only from the energy on at which it was first seen: a simulator may never make it below.
        unseen = (observed @ counts).cumsum(0) == 0
        allowed = (excess_mass > 0) & (unseen.float() @ counts.T == 0)
        # A regime occurs only at the energies at which it has events.
        regimes = nn.functional.one_hot(counts[:, -1].long()).float()
        allowed &= observed @ regimes @ regimes.T > 0
        observed *= allowed
        observed /= observed.sum(1, keepdim=True).clamp(min=1)

        with fork_random_state(seed):
            low_rank = _LowRankModel(counts, excess_mass.float(), allowed, observed)
        examples = Examples(torch.arange(len(knots)))
        train(
            low_rank,
            examples,
            examples,
            Schedule(steps=steps, batch=len(knots), learning_rate=0.02, rounds=1),
            seed=seed,
        )
        with torch.no_grad():
            smoothed = low_rank.compute_log_probs(examples.columns[0]).exp() * allowed
            # Only rare channels are smoothed: a frequency of 1% or more stays as observed.
            probabilities = torch.lerp(smoothed, observed, (torch.maximum(smoothed, observed) / 0.01).clamp(0.3, 1))
            self.shares.copy_(probabilities / probabilities.sum(1, keepdim=True))


class _LowRankModel(nn.Module):
    def __init__(self, counts: Tensor, excess_mass: Tensor, allowed: Tensor, observed: Tensor) -> None:
        super().__init__()
        size = counts.sum(1, keepdim=True)
        self.features = torch.cat([counts, size / 4 - 1, torch.lgamma(counts + 1).sum(1, keepdim=True) / 4], 1)
        self.phase_space = -1 / (excess_mass.clamp(min=0) + 0.5)
        self.allowed, self.observed = allowed, observed
        self.network = Network(self.features.shape[1], RANK + 1, 48, 2)
        self.by_energy = nn.Parameter(torch.randn(len(excess_mass), RANK) / 4)
        self.bias = nn.Parameter(torch.log(observed.mean(0) + 1e-9))

    def compute_log_probs(self, knot: Tensor) -> Tensor:
        embedding = self.network(self.features).T
        logits = self.bias + self.by_energy[knot] @ embedding[1:] + embedding[0] * self.phase_space[knot]
        return logits.masked_fill(~self.allowed[knot], -1e4).log_softmax(1)

    def loss(self, knot: Tensor) -> Tensor:
        return -(self.observed[knot] * self.compute_log_probs(knot)).sum(1)
