"""What χ² and the AUC are too coarse for: each observable's outer tails, and decay angles by the parent's mass."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surrogate_core.metrics.distribution import Distribution, compute_effective_sample_size
from surrogate_core.physics.observables import Axis, Sample

TAIL_FRACTIONS, MIN_TAIL_EVENTS = (0.02, 0.01, 0.004, 0.001), 5
MASS_FRACTIONS, MIN_WINDOW_EVENTS = (0.015, 0.02, 0.03, 0.045, 0.07, 0.12, 0.2, 0.5), 100
MAX_PAIRS, MAX_RESONANCE_WIDTH = 4, 0.1
TAIL, ANGLE, ASYMMETRY = "tail", "angle", "asymmetry"
"""The kinds of check. `ASYMMETRY` is the forward-backward asymmetry of a resonance, and `ANGLE` any other moment."""
ASYMMETRY_LABEL = "the forward-backward asymmetry"


class Check(NamedTuple):
    kind: str
    region: str
    """Names the quantity too, for an angle."""
    fraction: float
    """The part of the cross-section that the check is meant to cover."""
    model: float
    truth: float
    error: float
    pull: float


def check_tails_and_angles(truth: Sample, model: Sample) -> dict[str, list]:
    """One row for each `Check`. The regions depend on `model` alone, so each pull is standard normal if both agree."""
    model = model.select_observables(truth.axes)
    checks = [*_check_tails(truth, model), *_check_angles(truth, model)]
    return {name: [getattr(check, name) for check in checks] for name in Check._fields}


def _check_tails(truth: Sample, model: Sample) -> Iterator[Check]:
    effective_count = compute_effective_sample_size(truth.weight)
    weights = [sample.weight / sample.weight.sum() for sample in (truth, model)]
    mean_units = [weight @ weight for weight in weights]
    for name, axis in truth.axes.items():
        distribution = Distribution(model.values[name])
        for fraction in TAIL_FRACTIONS:
            if fraction * effective_count * len(distribution) / len(model) < MIN_TAIL_EVENTS:
                continue
            low, high = distribution.quantiles([fraction, 1 - fraction])
            for symbol, compare, edge in (("<", np.less, low), (">", np.greater, high)):
                tails = [w[compare(s.values[name], edge)] for w, s in zip(weights, (truth, model), strict=True)]
                sums = [max(float(tail.sum()), 0.0) for tail in tails]
                if max(sums) > 0:
                    # The average weight is a lower bound, or a tail's few weights would set their own error.
                    units = [max(tail @ tail / max(sums), unit) for tail, unit in zip(tails, mean_units, strict=True)]
                    error, pull = math.sqrt(max(sums) * sum(units)), _compare_counts(sums, units)
                    yield Check(TAIL, _describe_cut(axis, symbol, edge), fraction, sums[1], sums[0], error, pull)


def _compare_counts(sums: list[float], units: list[float]) -> float:
    """The signed root of the likelihood ratio of two Poisson counts `sums / units`, which holds for few events."""
    counts, exposures = np.divide(sums, units), 1 / np.array(units)
    expected = counts.sum() * exposures / exposures.sum()
    deviance = 2 * counts @ np.log(np.where(counts > 0, counts / expected, 1))
    return math.copysign(math.sqrt(max(deviance, 0)), sums[1] - sums[0])


def _check_angles(truth: Sample, model: Sample) -> Iterator[Check]:
    """Of the pairs whose mass is most sharply peaked, which puts the decays of resonances first."""
    pairs = [name[3:].split("_") for name in truth.axes if name.startswith("dr_")]
    masses = {(a, b): Distribution(model.values[f"m_{a}_{b}"]) for a, b in pairs if _has_pair(truth, a, b)}
    masses = {pair: mass for pair, mass in masses.items() if len(mass) >= MIN_WINDOW_EVENTS}
    for pair in sorted(masses, key=lambda pair: _get_relative_width(masses[pair]))[:MAX_PAIRS]:
        name = "m_{}_{}".format(*pair)
        axis, (labels, true_moments), (_, moments) = (
            truth.axes[name],
            *(_measure_angles(s, *pair) for s in (truth, model)),
        )
        is_resonance = _get_relative_width(masses[pair]) < MAX_RESONANCE_WIDTH
        windows = [(f"any {axis.label}", 1.0, np.greater, -np.inf)]
        for fraction in MASS_FRACTIONS:
            low, high = masses[pair].quantiles([fraction, 1 - fraction])
            windows += [(_describe_cut(axis, "<", low), fraction, np.less, low)]
            windows += [(_describe_cut(axis, ">", high), fraction, np.greater, high)]
        for region, fraction, compare, edge in windows:
            rows = [np.flatnonzero(compare(sample.values[name], edge)) for sample in (truth, model)]
            weights = truth.weight[rows[0]], model.weight[rows[1]]
            if any(
                weight.sum() <= 0 or compute_effective_sample_size(weight) < MIN_WINDOW_EVENTS for weight in weights
            ):
                continue
            true_mean, true_variance = _compute_means(true_moments[:, rows[0]], weights[0])
            mean, variance = _compute_means(moments[:, rows[1]], weights[1])
            # The floor keeps a moment that kinematics fixes from being judged by its rounding.
            errors = np.sqrt(np.maximum(true_variance, variance * len(rows[1]) / len(rows[0])) + variance + 1e-8)
            for label, value, true_value, error in zip(labels, mean, true_mean, errors, strict=True):
                kind = ASYMMETRY if is_resonance and label == ASYMMETRY_LABEL else ANGLE
                yield Check(
                    kind, f"{label} for {region}", fraction, value, true_value, error, (value - true_value) / error
                )


def _has_pair(sample: Sample, *pair: str) -> bool:
    names = {f"{prefix}_{name}" for prefix in ("pt", "eta") for name in pair}
    return names | {"m_{}_{}".format(*pair), "dphi_{}_{}".format(*pair)} <= sample.axes.keys()


def _get_relative_width(distribution: Distribution) -> float:
    low, high = distribution.quantiles([0.25, 0.75])
    return float((high - low) / max(high + low, 1e-9))


def _measure_angles(sample: Sample, first: str, second: str) -> tuple[list[str], np.ndarray]:
    """Angular moments in the Collins–Soper frame of the pair, with both particles taken as massless."""
    pt1, pt2, eta1, eta2 = (sample.values[f"{prefix}_{name}"] for prefix in ("pt", "eta") for name in (first, second))
    cos_phi = np.cos(sample.values[f"dphi_{first}_{second}"])
    with np.errstate(all="ignore"):
        mass_squared = 2 * pt1 * pt2 * (np.cosh(eta1 - eta2) - cos_phi)
        pt_squared = pt1**2 + pt2**2 + 2 * pt1 * pt2 * cos_phi
        longitudinal = 2 * pt1 * pt2 * np.sinh(eta1 - eta2) / np.sqrt(mass_squared * (mass_squared + pt_squared))
        transverse = (pt1**2 - pt2**2) / np.sqrt(pt_squared * (mass_squared + pt_squared))
        transverse[pt_squared < 1e-4 * pt1 * pt2] = 0  # without recoil, the azimuth is undefined
        forward = longitudinal * np.sign(pt1 * np.sinh(eta1) + pt2 * np.sinh(eta2))
        # For a pair at rest, the sign of its pz is rounding noise.
        forward[np.abs(pt1 * np.sinh(eta1) + pt2 * np.sinh(eta2)) < 1e-3 * np.sqrt(mass_squared)] = 0
        moments = {
            ASYMMETRY_LABEL: np.sign(forward),
            "the mean cos θ along the boost": forward,
            "the mean cos θ along z": longitudinal,
            "the mean cos²θ": longitudinal**2,
            "the mean sin θ cos φ": transverse,
            "the mean sin²θ cos²φ": transverse**2,
            "the mean sin θ cos θ cos φ": transverse * forward,
        }
    return list(moments), np.nan_to_num(np.array(list(moments.values()))).clip(-1, 1)


def _compute_means(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weighted mean, and the variance of that mean."""
    weight = weight / weight.sum()
    mean = values @ weight
    return mean, np.square(values - mean[:, None]) @ weight**2


def _describe_cut(axis: Axis, symbol: str, value: float) -> str:
    return f"{axis.label} {symbol} {value:.4g} {axis.unit}".strip()
