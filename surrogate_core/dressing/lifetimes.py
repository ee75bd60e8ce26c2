"""Proper lifetimes cτ in mm. They do not depend on the momenta, so each species has one distribution."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.dressing.quantities import draw_from_quantiles, fit_quantiles
from surrogate_core.events import Events

KOLMOGOROV_CRITICAL_VALUE = 1.63
"""At a significance level of 1%."""


class LifetimeModel(BaseModel, frozen=True):
    """A lifetime is 0, or a value from `quantiles` plus an exponential one."""

    pdg_id: int
    """Without its sign."""
    status: int
    positive_fraction: float
    quantiles: Annotated[list[float], Field(min_length=1)]
    exponential_mean: Annotated[float, Field(ge=0)]

    @classmethod
    def fit(cls, pdg_id: int, status: int, lifetimes: np.ndarray) -> Self:
        """An exponential wherever the values allow it, since its tail reaches beyond the longest of them."""
        values = np.sort(lifetimes[lifetimes > 0]).astype(np.float64)
        count = len(values)
        # MadGraph writes 0 for lifetimes below its `time_of_flight` threshold.
        threshold = values[0] if values[0] > 10 * values.mean() / count else 0.0
        quantiles, mean = fit_quantiles(values), 0.0
        if values[-1] > values[0] * (1 + 1e-6):
            excess = values - threshold
            deviation = np.abs(-np.expm1(-excess / excess.mean()) - (np.arange(count) + 0.5) / count).max()
            if deviation * count**0.5 < KOLMOGOROV_CRITICAL_VALUE:
                quantiles, mean = [threshold], excess.mean()
        fraction = count / len(lifetimes)
        return cls(pdg_id=pdg_id, status=status, positive_fraction=fraction, quantiles=quantiles, exponential_mean=mean)


def fit_lifetimes(events: Events) -> list[LifetimeModel]:
    """A model for each species that has a lifetime in `events`."""
    particles = events.particles
    if "lifetime" not in particles:
        return []
    species = np.c_[np.abs(particles["pdg_id"]), particles["status"]][particles["lifetime"] > 0]
    return [
        LifetimeModel.fit(pdg_id, status, particles["lifetime"][_mask_species(particles, pdg_id, status)])
        for pdg_id, status in np.unique(species, axis=0).tolist()
    ]


def draw_lifetimes(
    models: list[LifetimeModel], particles: dict[str, np.ndarray], random: np.random.Generator
) -> np.ndarray:
    lifetimes = np.zeros(len(particles["pdg_id"]))
    for model in models:
        mask = _mask_species(particles, model.pdg_id, model.status)
        count = int(mask.sum())
        values = draw_from_quantiles(model.quantiles, count, random) + random.exponential(model.exponential_mean, count)
        lifetimes[mask] = values * (random.random(count) < model.positive_fraction)
    return lifetimes


def _mask_species(particles: dict[str, np.ndarray], pdg_id: int, status: int) -> np.ndarray:
    return (np.abs(particles["pdg_id"]) == pdg_id) & (particles["status"] == status)
