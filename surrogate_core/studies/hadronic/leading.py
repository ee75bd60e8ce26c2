"""The paper's scores of the leading particle's four-momentum: ensembles of samples, and Wasserstein distances."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from surrogate_core.metrics.distribution import Distribution, wasserstein
from surrogate_core.models.hadronic.mixture import WholeGenerator
from surrogate_core.models.stages import Stage
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_observables import PAPER_VARIABLES, compute_leading_observables, get_leading_momenta
from surrogate_core.physics.observables import Sample
from surrogate_core.runs import FLOOR
from surrogate_core.seeds import derive_seed

LeadingSampler = Callable[[np.ndarray, int], np.ndarray]
"""From each event's beam energy and a seed to (events, 4) four-momenta."""


@dataclass(frozen=True)
class EventLeadingSampler:
    """The leading particle of a generator's whole events."""

    generator: WholeGenerator
    random_directions: bool = False

    def __call__(self, energy: np.ndarray, seed: int) -> np.ndarray:
        collisions = Collisions.from_events(self.generator.sample(energy, seed=seed))
        return get_leading_momenta(collisions, derive_seed(seed, "beam directions") if self.random_directions else None)


def leading_sampler(model: WholeGenerator) -> LeadingSampler:
    return EventLeadingSampler(model)


def set_directions(sampler: LeadingSampler, random_directions: bool) -> LeadingSampler:
    """A flow has learned its convention in training, so only a sampler of whole events changes."""
    if isinstance(sampler, EventLeadingSampler):
        return replace(sampler, random_directions=random_directions)
    return sampler


def sample_ensemble(sampler: LeadingSampler, energy: np.ndarray, seed_count: int, stage: Stage) -> Sample:
    momenta = np.concatenate([sampler(energy, derive_seed(stage.seed, index)) for index in range(seed_count)])
    sample = compute_leading_observables(momenta)
    return replace(sample, replica=np.arange(seed_count).repeat(len(energy))) if seed_count > 1 else sample


def compute_distances(truth: Sample, other: Sample) -> dict[str, float]:
    return {
        name: wasserstein(Distribution(truth.values[name]), Distribution(other.values[name]))
        for name in PAPER_VARIABLES
    }


def compute_variant_distances(
    momenta: np.ndarray, energy: np.ndarray, samplers: dict[str, LeadingSampler], pair_count: int, stage: Stage
) -> dict[str, dict[str, float]]:
    """By variant and variable, the distance of the simulator's `momenta` from as many generated ones."""
    truth = compute_leading_observables(momenta)
    return {FLOOR: compute_floor_distances(truth, pair_count, stage.seed)} | {
        variant: compute_distances(
            truth, compute_leading_observables(sampler(energy, derive_seed(stage.seed, variant)))
        )
        for variant, sampler in samplers.items()
    }


def compute_floor_distances(truth: Sample, pair_count: int, seed: int) -> dict[str, float]:
    """The mean distance between two bootstrap samples of the simulator's events, each as large as the original."""
    rng, size = np.random.default_rng(seed), len(truth)
    pairs = (rng.integers(size, size=(2, size)) for _ in range(pair_count))
    distances = [compute_distances(truth[first], truth[second]) for first, second in pairs]
    return {name: float(np.mean([pair[name] for pair in distances])) for name in PAPER_VARIABLES}
