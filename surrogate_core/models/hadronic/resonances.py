"""Find the resonances behind the peaks in a sample, which lists only their products.

A chain of splits would have to learn a peak a few MeV wide as a thin sheet in many dimensions. So groups of particles
are tagged at random, each with the probability that it is a resonance, and the model learns to make tagged groups
whole. Tags are only a latent variable: wrong ones change how hard an event is to learn, not what is learned.
"""

from typing import NamedTuple

import numpy as np
import torch
from particle import Particle
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus

from surrogate_core.flows.network import Network
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, fork_random_state, train
from surrogate_core.models.hadronic.config import Resonance
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.kinematics import invariant_mass, transverse_momentum

_KAONS = (130, 310)
DECAYS: dict[int, list[tuple[int, ...]]] = {
    333: [(321, -321), _KAONS],
    223: [(211, -211, 111), (111, 22)],
    3214: [(3122, 211), (3122, 111), (3122, -211)],
    323: [(321, -211), (-321, 211), (321, 111), (-321, 111), *((k, pi) for k in _KAONS for pi in (211, 111, -211))],
    2214: [(nucleon, pion) for nucleon in (2212, 2112) for pion in (211, 111, -211)],
    113: [(211, -211), (211, 111), (-211, 111)],
}
"""The strong decays of φ, ω, Σ(1385), K*, Δ and ρ, narrowest first. One member stands for each isospin multiplet."""
MASS_BINS, EXAMPLES_PER_MODE, MIN_CANDIDATES = 32, 20_000, 100
MIN_LOG_LIKELIHOOD_RATIO = 4.5
"""The log-likelihood ratio of a peak of three standard deviations."""


class Candidates(NamedTuple):
    """Groups of particles whose mass lies in the window of one mode."""

    rows: np.ndarray
    """(groups, products)"""
    features: np.ndarray
    mass_bin: np.ndarray


def list_resonances(masses: dict[int, float]) -> tuple[Resonance, ...]:
    """The modes whose products are all among the kinds in `masses`."""
    modes = []
    for parent, decays in DECAYS.items():
        particle = Particle.from_pdgid(parent)
        mass, width = (particle.mass or 0) / 1000, (particle.width or 0) / 1000
        half_window = max(2 * width, 0.04)
        for products in (products for products in decays if masses.keys() >= set(products)):
            low = max(mass - half_window, sum(masses[kind] for kind in products) + 0.002)
            modes.append(Resonance(products=products, mass=mass, width=width, low=low, high=mass + half_window))
    return tuple(modes)


def tag_resonances(
    collisions: Collisions, regime: np.ndarray, modes: tuple[Resonance, ...], steps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each particle, the index of its resonance's mode or −1, and the row of one particle that names its group."""
    mode_index, group = np.full(len(collisions.pdg_id), -1), np.arange(len(collisions.pdg_id))
    momenta, rng = collisions.centre_of_mass_momenta(), np.random.default_rng(seed)
    candidates = {index: _find_candidates(collisions, regime, momenta, mode) for index, mode in enumerate(modes)}
    candidates = {index: groups for index, groups in candidates.items() if len(groups.rows) >= MIN_CANDIDATES}
    if not candidates:
        return mode_index, group
    tagger = _fit_tagger(modes, candidates, steps, rng)

    tagged_mask = np.zeros(len(collisions), np.int64)
    full_mask = (1 << collisions.counts) - 1
    for index, groups in candidates.items():
        event = collisions.event[groups.rows[:, 0]]
        bits = (1 << (groups.rows - collisions.offsets[event, None])).sum(1)
        probability, log_likelihood_ratio = tagger.predict(index, groups)
        # Tagging a peak that is not there would leave a hole in the rest, too narrow to learn, and so make one.
        probability *= (np.bincount(regime[event], log_likelihood_ratio) > MIN_LOG_LIKELIHOOD_RATIO)[regime[event]]
        # Groups that have lost a particle to a narrower resonance pass their probability on, to keep the peak's area.
        free = probability * (tagged_mask[event] & bits == 0)
        chosen = np.flatnonzero(rng.random(len(probability)) < free * min(probability.sum() / (free.sum() + 1e-9), 2))
        chosen = rng.permutation(chosen)
        while len(chosen):
            first_indices = np.unique(event[chosen], return_index=True)[1]
            current, chosen = chosen[first_indices], np.delete(chosen, first_indices)
            before = tagged_mask[event[current]]
            # One particle stays untagged, to be the last of the chain.
            current = current[(before & bits[current] == 0) & (before | bits[current] != full_mask[event[current]])]
            tagged_mask[event[current]] |= bits[current]
            mode_index[groups.rows[current]], group[groups.rows[current]] = index, groups.rows[current, :1]
    return mode_index, group


def _find_candidates(collisions: Collisions, regime: np.ndarray, momenta: np.ndarray, mode: Resonance) -> Candidates:
    rows = collisions.combinations(mode.products)
    total = momenta[rows].sum(1)
    mass, event = invariant_mass(total), collisions.event[rows[:, 0]]
    total_mass = collisions.beam.total_mass(collisions.energy)[event]
    excess_mass = total_mass - collisions.total(collisions.mass)[event] + collisions.mass[rows].sum(1) - mode.high
    size = collisions.counts[event]
    # Where the window is truncated by the available energy, its edge would be fitted as a peak.
    inside = (mass > mode.low + 1e-4) & (mass < mode.high - 1e-4) & (excess_mass > 0) & (size > rows.shape[1])
    features = [2 * np.log(total_mass) - 2, np.log(excess_mass.clip(0) + 0.3), size / 3 - 2, 2.0 * regime[event] - 1]
    features += [4 * total[:, 3] / total_mass, 2 * transverse_momentum(total) - 1]
    mass_bin = (MASS_BINS * (mass[inside] - mode.low) / (mode.high - mode.low)).astype(np.int64)
    return Candidates(rows[inside], np.stack(features, 1)[inside].astype(np.float32), mass_bin)


class _Tagger(nn.Module):
    """A Breit–Wigner peak over a smooth background, whose share and shape depend on the group and its event."""

    def __init__(self, modes: tuple[Resonance, ...], features: int) -> None:
        super().__init__()
        self.modes = len(modes)
        edges = torch.stack([torch.linspace(mode.low, mode.high, MASS_BINS + 1) for mode in modes])
        peak, width = torch.tensor([(mode.mass, mode.width) for mode in modes]).T[..., None]
        signal = torch.atan(2 * (edges - peak) / width).diff()
        self.log_signal = torch.log(signal / signal.sum(1, keepdim=True))
        x = torch.linspace(-1, 1, MASS_BINS)
        self.background_terms = torch.stack([x, x * x, torch.log(x + 1 + 1 / MASS_BINS) / 2])
        self.network = Network(features + self.modes, 1 + len(self.background_terms), 48, 2)

    def forward(self, mode: Tensor, features: Tensor, mass_bin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logarithms of the peak's odds, of its shape over the background's in this bin, and of the latter."""
        raw = self.network(torch.cat([features, one_hot(mode, self.modes)], 1))
        background = (raw[:, 1:] @ self.background_terms).log_softmax(1).gather(1, mass_bin[:, None])[:, 0]
        return raw[:, 0] - 3, self.log_signal[mode, mass_bin] - background, background

    def loss(self, mode: Tensor, features: Tensor, mass_bin: Tensor) -> Tensor:
        odds, ratio, background = self(mode, features, mass_bin)
        return softplus(odds) - softplus(odds + ratio) - background

    @torch.no_grad()
    def predict(self, mode: int, groups: Candidates) -> np.ndarray:
        """(2, groups): the probability of being a resonance, and the peak's log-likelihood ratio."""
        candidates = []
        for features, mass_bin in zip(*(torch.from_numpy(column).split(8192) for column in groups[1:]), strict=True):
            odds, ratio, _ = self(torch.full_like(mass_bin, mode), features, mass_bin)
            candidates.append(torch.stack([torch.sigmoid(odds + ratio), softplus(odds + ratio) - softplus(odds)]))
        return torch.cat(candidates, 1).numpy()


def _fit_tagger(
    modes: tuple[Resonance, ...], candidates: dict[int, Candidates], steps: int, rng: np.random.Generator
) -> _Tagger:
    """Every mode gets as many examples as the others, so that the rare ones are learned too."""
    sampled_rows = {
        index: rng.integers(len(groups.rows), size=EXAMPLES_PER_MODE) for index, groups in candidates.items()
    }
    mode = torch.tensor(list(candidates)).repeat_interleave(EXAMPLES_PER_MODE)
    features = torch.from_numpy(
        np.concatenate([candidates[index].features[rows] for index, rows in sampled_rows.items()])
    )
    mass_bin = torch.from_numpy(
        np.concatenate([candidates[index].mass_bin[rows] for index, rows in sampled_rows.items()])
    )
    seed = int(rng.integers(2**62))
    with fork_random_state(seed):
        tagger = _Tagger(modes, features.shape[1])
    schedule = Schedule(steps=steps, batch=2048, learning_rate=0.01, rounds=1)
    train(tagger, Examples(mode, features, mass_bin), lambda: 0.0, schedule, seed=seed)
    return tagger
