"""The limits of a frame's axes, with room for a legend that covers no curve."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import holoviews as hv
import numpy as np
from numpy.typing import ArrayLike

from surrogate_core.figures.elements import is_lines

Limits = tuple[float | None, float | None]
ENTRY_HEIGHT, LETTER_WIDTH, GLYPH_WIDTH = 15, 6.6, 40
"""In pixels: a legend entry's height, a letter's mean width, and the width of its glyph with the margins."""
MAX_LEGEND_FRACTION = 0.6
"""Of a frame's height."""


class Scale(NamedTuple):
    """An axis: its limits, and its length in pixels where the frame is drawn smallest."""

    low: float
    high: float
    log: bool
    pixels: float

    def to_fraction(self, values: np.ndarray) -> np.ndarray:
        if not self.log:
            return (values - self.low) / (self.high - self.low)
        return np.log(np.where(values > 0, values, np.nan) / self.low) / np.log(self.high / self.low)

    def to_value(self, fraction: float) -> float:
        if self.log:
            return self.low * (self.high / self.low) ** fraction
        return self.low + fraction * (self.high - self.low)


def find_limits(elements: Sequence[hv.Element], axis: int, log: bool, given: Limits | None) -> tuple[float, float]:
    """Finite limits, so that page and paper agree, and positive ones on a logarithmic axis."""
    low, high = (
        float(end) if end is not None and math.isfinite(end) and (end > 0 or not log) else None
        for end in given or (None, None)
    )
    if low is None or high is None:
        values = np.concatenate([[], *(np.ravel(part) for element in elements for part in _get_values(element, axis))])
        values = values[np.isfinite(values)]
        values = np.log10(values[values > 0]) if log else values
        first, last = (values.min(), values.max()) if len(values) else (0, 1)
        has_image = any(isinstance(element, hv.Image) for element in elements)
        margin = 0 if has_image else 0.05 * (last - first) or 0.5
        first, last = (10**end if log else end for end in (first - margin, last + margin))
        low, high = float(first if low is None else low), float(last if high is None else high)
    return low, high if low != high else low + (abs(low) or 1)


def place_legend(elements: Sequence[hv.Element], x: Scale, y: Scale) -> tuple[str, float]:
    """The upper corner that is emptier, and the top of the y axis at which all curves pass below a legend there."""
    curves = [curve for element in elements for curve in _get_curves(element)]
    names = {name for name, _, _ in curves if name}
    if not names:
        return "top_right", y.high
    width = (GLYPH_WIDTH + LETTER_WIDTH * max(map(len, names))) / x.pixels
    free_height = 1 - min((ENTRY_HEIGHT * len(names) + 18) / y.pixels, MAX_LEGEND_FRACTION)
    x_fractions = np.concatenate([x.to_fraction(curve[1]) for curve in curves])
    y_fractions = np.clip(np.concatenate([y.to_fraction(curve[2]) for curve in curves]), 0, 1)
    required = {}
    for corner, below in (("top_right", x_fractions > 1 - width), ("top_left", x_fractions < width)):
        # A line that leaves the legend's width may still cross it on its way to the next point.
        near = np.convolve(below, [1, 1, 1], "same")[: len(y_fractions)] > 0
        required[corner] = max(np.nanmax(y_fractions[near], initial=0) / free_height, 1)
    corner = min(required, key=required.__getitem__)
    return corner, float(y.to_value(required[corner])) if required[corner] > 1 else y.high


def get_error_ends(element: hv.ErrorBars) -> tuple[np.ndarray, np.ndarray]:
    middle, *errors = (element.dimension_values(dimension) for dimension in element.vdims[:3])
    return middle - errors[0], middle + errors[-1]


def _get_values(element: hv.Element, axis: int) -> list[ArrayLike]:
    if isinstance(element, hv.HLine | hv.VLine):
        return [element.data] if axis == isinstance(element, hv.HLine) else []
    if isinstance(element, hv.Image):
        return [element.bounds.lbrt()[axis::2]]
    if is_lines(element):
        return [path[element.kdims[axis].name] for path in element.data]
    if not len(element):
        return []
    if isinstance(element, hv.Rectangles):
        return [element.dimension_values(axis), element.dimension_values(axis + 2)]
    if axis and isinstance(element, hv.ErrorBars):
        return list(get_error_ends(element))
    return [element.dimension_values(axis)]


def _get_curves(element: hv.Element) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Name, x and y. A NaN ends each, so that one curve's end is no neighbour of the next one's start."""
    curves = []
    if is_lines(element):
        curves = [(path["series"], *(path[dimension.name] for dimension in element.kdims)) for path in element.data]
    elif isinstance(element, hv.Curve | hv.Scatter):
        x, y = element.dimension_values(0), element.dimension_values(1)
        names = element.dimension_values("series") if "series" in element.vdims else np.full(len(x), element.label)
        curves = [(name, x[names == name], y[names == name]) for name in set(names.tolist())]
    return [(name, np.concatenate([x, [np.nan]]), np.concatenate([y, [np.nan]])) for name, x, y in curves]
