"""Two stages of rejection, and the calibration of their caps.

The first stage rejects on the estimated weight, and spares the matrix element. The second corrects for it with the
true weight. An event above the second cap keeps its excess as a weight, so neither cap can bias a distribution.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field
from scipy.optimize import brentq

from surrogate_core.models.exact.channel import Channel
from surrogate_core.models.exact.integrand import Points
from surrogate_core.models.exact.proposal import Proposal, propose_events
from surrogate_core.parallel.threads import run_on_threads

BATCH_EVENTS = 4000
MAX_EXCESS = 1e-3
"""The fraction of the cross-section that may lie above the cap."""
CALIBRATED_EXCESS = 0.75 * MAX_EXCESS
"""The bound that calibration puts on the excess. A finite sample underestimates the tail of the weights."""
EXCESS_STANDARD_ERRORS = 2
MIN_FIRST_ACCEPTANCE = 0.02
BROAD_FRACTIONS = (0.003, 0.01, 0.03, 0.1, 0.3, 0.9)
PILOT_BROAD_FRACTION = 0.2
CAP_TOLERANCE = 0.3
"""The relative rise of the cap that a broader mixture may cost, times the inefficiency."""
CALLS_PER_COORDINATE = 40
"""Proposing one coordinate takes about as long as this many helicity routines. No timing affects the events."""


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    cross_section_pb: float = Field(gt=0)
    error_pb: float
    broad_fraction: float = Field(gt=0, le=1)
    first_cap: float = Field(gt=0)
    cap: float = Field(gt=0)
    efficiency: float
    """The mean weight over the cap that leaves `MAX_EXCESS` above it, in a single stage."""
    evaluations_per_event: float
    """Of the matrix element, for each unweighted event."""


class Weights(NamedTuple):
    """Of the events inside the cuts."""

    true: np.ndarray
    estimated: np.ndarray
    density: np.ndarray
    flow_density: np.ndarray
    call_counts: np.ndarray


class Accepted(NamedTuple):
    points: Points
    terms: np.ndarray
    quantum_numbers: np.ndarray
    """(events, 3) indices: helicity, colour flow and diagram."""
    weight: np.ndarray

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.points.select(rows), *(column[rows] for column in self[1:]))


def map_batches[Result](
    work: Callable[[int, np.random.Generator], Result], count: int, rng: np.random.Generator
) -> list[Result]:
    """`work(size, rng)` for batches of `count` events in all, on all threads. Their number changes no result."""
    sizes = [min(BATCH_EVENTS, count - start) for start in range(0, count, BATCH_EVENTS)]
    return run_on_threads(work, list(zip(sizes, rng.spawn(len(sizes)), strict=True)))


def draw_weights(
    channel: Channel, proposal: Proposal, count: int, broad_fraction: float, rng: np.random.Generator
) -> Weights:
    def work(size: int, rng: np.random.Generator) -> Weights:
        draw = propose_events(channel, proposal, size, broad_fraction, rng)
        points, terms, factor, estimated, *_, rows = draw.candidates
        true = factor * channel.integrand.evaluate(points, terms, rng)[0]
        return Weights(
            true, estimated, draw.density[rows], draw.flow_density[rows], channel.integrand.call_counts[terms]
        )

    return Weights(*map(np.concatenate, zip(*map_batches(work, count, rng), strict=True)))


def find_cap(weights: np.ndarray, excess: float = MAX_EXCESS, frequencies: np.ndarray | None = None) -> float:
    """The c at which Σ max(w − c, 0) = `excess` × Σ w. Each event counts with its frequency, by default 1."""
    order = np.argsort(-weights)
    weights, frequencies = weights[order], np.ones(len(order)) if frequencies is None else frequencies[order]
    sums = np.cumsum(weights * frequencies)
    return float(((sums - excess * sums[-1]) / np.cumsum(frequencies)).max())


def find_safe_cap(weights: np.ndarray, excess: float, frequencies: np.ndarray) -> float:
    """As `find_cap`, for an upper bound on the excess: its estimate plus `EXCESS_STANDARD_ERRORS` standard errors."""
    lowest_cap, allowed = find_cap(weights, excess, frequencies), excess * (weights @ frequencies)
    tail_weights, tail_frequencies = weights[weights > lowest_cap], frequencies[weights > lowest_cap]

    def compute_violation(cap: float) -> float:
        parts = (tail_weights - cap).clip(0) * tail_frequencies
        return float(parts.sum() + EXCESS_STANDARD_ERRORS * np.linalg.norm(parts) - allowed)

    return float(brentq(compute_violation, lowest_cap, weights.max(), xtol=1e-9 * lowest_cap))


def choose_broad_fraction(pilot: Weights, count: int) -> float:
    """The broadest mixture whose cap is near the lowest, found by reweighting `count` proposed events.

    The pilot misses the rarest weights, which a broader mixture bounds. They matter more at a lower efficiency.
    """

    def compute_cap(fraction: float) -> float:
        frequencies = ((1 - fraction) * pilot.flow_density + fraction) / pilot.density
        # Terms that are chosen uniformly raise the other terms' weights by up to 1 / (1 − fraction).
        return find_cap(pilot.true / frequencies, frequencies=frequencies) / math.sqrt(1 - fraction)

    caps = {fraction: compute_cap(fraction) for fraction in BROAD_FRACTIONS}
    lowest_cap = min(caps.values())
    tolerance = CAP_TOLERANCE * max(1 - pilot.true.sum() / count / lowest_cap, 0)
    return max(fraction for fraction, cap in caps.items() if cap <= lowest_cap * (1 + tolerance))


def compute_first_acceptance(estimated: np.ndarray, first_cap: float) -> np.ndarray:
    return (estimated / first_cap).clip(MIN_FIRST_ACCEPTANCE, 1)


def calibrate_caps(channel: Channel, weights: Weights, count: int, broad_fraction: float, excess: float) -> Calibration:
    """The caps with the least expected cost an event, from the `weights` of `count` proposed events."""
    mean = weights.true.sum() / count

    def compute_cost(first_cap: float) -> tuple[float, float, float, float]:
        acceptance = compute_first_acceptance(weights.estimated, first_cap)
        cap = find_safe_cap(weights.true / acceptance, excess, acceptance)
        calls = CALLS_PER_COORDINATE * len(channel.context_sizes) + acceptance @ weights.call_counts / count
        return cap * calls, first_cap, cap, acceptance.sum() / count

    quantiles = np.quantile(
        weights.estimated[weights.estimated > 0], [0.05, 0.5, 0.8, 0.9, 0.95, 0.98, 0.995, 0.999, 0.9998]
    )
    _, first_cap, cap, acceptance = min(map(compute_cost, quantiles.tolist()))
    return Calibration(
        cross_section_pb=mean,
        error_pb=math.sqrt(max(weights.true @ weights.true / count - mean**2, 0) / count),
        broad_fraction=broad_fraction,
        first_cap=first_cap,
        cap=cap,
        efficiency=mean / find_cap(weights.true),
        evaluations_per_event=acceptance * cap / mean,
    )


def unweight_events(
    channel: Channel, proposal: Proposal, calibration: Calibration, count: int, rng: np.random.Generator
) -> Accepted:
    """Those of `count` proposed events that pass both stages."""
    candidates = propose_events(channel, proposal, count, calibration.broad_fraction, rng).candidates
    acceptance = compute_first_acceptance(candidates.estimated_weight, calibration.first_cap)
    rows = np.flatnonzero(rng.random(len(acceptance)) < acceptance)
    points, terms, factor, *_ = candidates.select(rows)
    squared, quantum_numbers = channel.integrand.evaluate(points, terms, rng)
    weight = factor * squared / (acceptance[rows] * calibration.cap)
    accepted_rows = np.flatnonzero(rng.random(len(weight)) < weight)
    return Accepted(points, terms, quantum_numbers, weight.clip(1)).select(accepted_rows)
