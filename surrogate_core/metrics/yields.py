"""A model's cross-section in a region, with an error from its finite training sample and its measured bias.

The first is the statistical error of the events that the model was fitted to, reduced if the model is smooth. The
squared bias is the model's squared difference from those events, less their variance: the typical one, or the region's
own if that is significant.
"""

import math
from html import escape
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from surrogate_core.events import Normalisation
from surrogate_core.metrics.bias import Calibration
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.physics.observables import Sample
from surrogate_core.physics.selection import Selection

MIN_EVENT_COUNT = 10
"""A model extrapolates in a region with fewer effective training events."""
LOCAL_SIGNIFICANCE, NOTE_SIGNIFICANCE = 2.0, 3.0
"""In σ: beyond the first a region's own difference counts as bias, and beyond the second a note reports it."""


class Fraction(NamedTuple):
    """A region's part of a sample's weight, and its statistical error."""

    value: float
    error: float


class TrainingYield(BaseModel, frozen=True):
    """Of `total_count` simulator events that the fit was given, `event_count` lie in the region."""

    event_count: int
    total_count: int
    fraction: float
    fraction_error: float
    cross_section_pb: float | None
    error_pb: float | None


class Yield(BaseModel, frozen=True):
    """Values in pb are None if the training events state no cross-section."""

    selection: str
    cross_section_pb: float | None
    error_pb: float | None
    fraction: float
    """Of the model's cross-section."""
    fraction_error: float | None
    """None, like `error_pb`, if the model records nothing about its training sample."""
    relative_errors: dict[str, float]
    """By source. They add in quadrature."""
    extrapolates: bool
    training: TrainingYield | None
    notes: list[str]

    def describe(self) -> list[str]:
        lines = [f"{self.selection or 'All events'}: {_format_yield(self)}"]
        if self.relative_errors:
            parts = (f"{source} {error:.1%}" for source, error in self.relative_errors.items())
            lines.append(f"Errors: {', '.join(parts)}.")
        if (training := self.training) is not None:
            value = f", which gives {_format_yield(training)}" * (training.event_count > 0)
            lines.append(f"Training events: {training.event_count:,} of {training.total_count:,}{value}.")
        return lines + self.notes

    def __str__(self) -> str:
        return "\n".join(self.describe())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        first, *details = map(escape, self.describe())
        return f"<p><b>{first}</b></p><ul>{''.join(f'<li>{line}</li>' for line in details)}</ul>"


def compute_fraction(weight: np.ndarray, inside: np.ndarray) -> Fraction:
    fraction = weight[inside].sum() / weight.sum()
    return Fraction(float(fraction), float(np.linalg.norm(weight * (inside - fraction)) / weight.sum()))


def estimate_yield(
    selection: Selection,
    generated: Fraction,
    normalisation: Normalisation,
    calibration: Calibration | None,
    training: Sample | None,
    is_exact: bool = False,
) -> Yield:
    """`generated` is the model's fraction in the region. `training` is a random subset of the fit's input events.

    An exact model has no error from its training.
    """
    fraction, variances, notes = generated.value, {}, []
    training_yield, extrapolates = None, False
    if training is not None and not (training.measure or training.values.keys() >= set(selection.observables)):
        training = None
    is_known = is_exact or calibration is not None or training is not None
    if not is_known:
        notes.append(
            "The error is unknown: this model records nothing about its training sample. Use the run that made it."
        )
    elif not is_exact:
        inside = None if training is None else selection.contains(training)
        statistical, bias, event_count = _estimate_variances(generated, calibration, training, inside)
        variances = {"training sample": statistical, "bias": bias}
        if extrapolates := event_count < MIN_EVENT_COUNT:
            notes.append(
                f"The model extrapolates here: fewer than {MIN_EVENT_COUNT} training events lie in this region, "
                "so neither the value nor its error is checked."
            )
        if training is not None and inside is not None:
            observed = compute_fraction(training.weight, inside)
            training_yield = TrainingYield(
                event_count=int(inside.sum()),
                total_count=len(training),
                fraction=observed.value,
                fraction_error=observed.error,
                **_convert_to_picobarns(normalisation, *observed),
            )
            if bias > NOTE_SIGNIFICANCE**2 * max(statistical, observed.error**2):
                notes.append("The model differs significantly from its training events here. The error includes that.")
    fraction_error = math.sqrt(sum(variances.values()) + generated.error**2) if is_known else None
    variances["integration"] = generated.error**2
    relative_errors = {source: math.sqrt(variance) / abs(fraction) for source, variance in variances.items()}
    if normalisation.cross_section_pb is None:
        notes.append("The training events state no cross-section, so only the fraction is known.")
    elif normalisation.error_pb:
        relative_errors["total cross-section"] = normalisation.error_pb / normalisation.cross_section_pb
    return Yield(
        selection=str(selection),
        fraction=fraction,
        fraction_error=fraction_error,
        relative_errors=relative_errors if is_known else {},
        extrapolates=extrapolates,
        training=training_yield,
        notes=notes,
        **_convert_to_picobarns(normalisation, fraction, fraction_error),
    )


def _estimate_variances(
    generated: Fraction, calibration: Calibration | None, training: Sample | None, inside: np.ndarray | None
) -> tuple[float, float, float]:
    """The statistical variance of the fraction, its squared bias, and the effective training events in the region."""
    fraction = generated.value
    binomial = abs(fraction * (1 - fraction))
    if training is None or inside is None:
        assert calibration is not None
        variance = binomial / calibration.effective_count
        ratios = calibration.get_variance_ratio(fraction), calibration.get_bias_ratio(fraction)
        return variance * ratios[0], variance * ratios[1], fraction * calibration.effective_count
    observed, weight = compute_fraction(training.weight, inside), training.weight[inside]
    event_count = compute_effective_sample_size(weight) if weight.sum() > 0 else 0.0
    subset_variance = binomial / compute_effective_sample_size(training.weight)
    if event_count >= MIN_EVENT_COUNT and observed.value < 1:  # the weights in a region may be unlike the average
        subset_variance = observed.error**2 * binomial / (observed.value * (1 - observed.value))
    squared_difference = (fraction - observed.value) ** 2
    bias = squared_difference - subset_variance if squared_difference > LOCAL_SIGNIFICANCE**2 * subset_variance else 0.0
    if calibration is None:
        return subset_variance, bias, event_count
    subset_share = len(training) / calibration.event_count
    variance = subset_variance * subset_share
    bias = max(bias, variance * calibration.get_bias_ratio(fraction))
    return variance * calibration.get_variance_ratio(fraction), bias, event_count / subset_share


def _convert_to_picobarns(total: Normalisation, fraction: float, error: float | None) -> dict[str, Any]:
    if total.cross_section_pb is None:
        return {"cross_section_pb": None, "error_pb": None}
    error_pb = None if error is None else math.hypot(total.cross_section_pb * error, (total.error_pb or 0) * fraction)
    return {"cross_section_pb": total.cross_section_pb * fraction, "error_pb": error_pb}


def _format_yield(result: Yield | TrainingYield) -> str:
    if result.cross_section_pb is None:
        return f"a fraction of {_format_value(result.fraction, result.fraction_error)}"
    return f"{_format_value(result.cross_section_pb, result.error_pb)} pb"


def _format_value(value: float, error: float | None) -> str:
    """The value to the second significant digit of its error."""
    if not (value and error):
        return f"{value:.4g}"
    digits = max(2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(error)), 1)
    return " ± ".join(
        np.format_float_positional(number, precision, unique=False, fractional=False).rstrip(".")
        for number, precision in ((value, digits), (error, 2))
    )
