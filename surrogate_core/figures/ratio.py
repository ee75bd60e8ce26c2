"""Histograms of variants over the truth, with a ratio panel."""

import math
from collections.abc import Sequence
from typing import Any

import holoviews as hv
import numpy as np

from surrogate_core.figures.elements import (
    Line,
    lines,
    make_boxes,
    mark_as_guide,
    outline_error_bars,
    outline_histogram,
)
from surrogate_core.figures.frames import HEIGHT, WIDTH, frame, grid
from surrogate_core.figures.limits import ENTRY_HEIGHT
from surrogate_core.figures.series import Binning, Series, get_axis, load_series
from surrogate_core.figures.style import assign_dash_styles, format_axis_label, shorten_names
from surrogate_core.metrics.comparison import FLOOR, MAIN_COMPARISON, TRUTH, Comparison
from surrogate_core.physics.observables import Axis
from surrogate_core.runs import Run

RATIO_HALF_RANGES = (0.06, 0.12, 0.25, 0.5, 1.0)
STATISTICAL_ALPHA, SPREAD_ALPHA = 0.2, 0.13
HEADROOM = 0.07
MAX_LEGEND_LENGTH = 31
"""The characters of a name that fit beside its χ²/ndf in a frame of the usual width."""


def ratio_plot(
    run: Run | Comparison,
    observable: str,
    variants: Sequence[str] | None = None,
    comparison: str = MAIN_COMPARISON,
    *,
    log: bool | None = None,
    bins: int | None = None,
    limits: tuple[float, float] | None = None,
) -> hv.Layout:
    """`variants` (by default all but the floor) over the truth. See `Binning` for `bins` and `limits`."""
    return _plot_observable(open_comparison(run, comparison), observable, variants, log, Binning(bins, limits))


def ratio_grid(
    run: Run | Comparison,
    observables: Sequence[str] | None = None,
    variants: Sequence[str] | None = None,
    comparison: str = MAIN_COMPARISON,
    columns: int = 3,
) -> hv.Layout:
    """By default of the six observables in which the variants do worst."""
    opened = open_comparison(run, comparison)
    observables = observables or list_worst_observables(opened, variants)[:6]
    return grid(
        [_plot_observable(opened, observable, variants, None, Binning()) for observable in observables], columns
    )


def open_comparison(source: Run | Comparison, name: str = MAIN_COMPARISON) -> Comparison:
    """A run's comparison of that `name`, or the result of `compare` itself."""
    return source if isinstance(source, Comparison) else source.comparison(name)


def list_model_variants(comparison: Comparison) -> list[str]:
    return [name for name in comparison.record.variants if name not in (TRUTH, FLOOR)]


def list_leading_variants(run: Run, comparison: Comparison) -> list[str]:
    """The few to show first: the best, what it refines, and then the others in their order."""
    names, best = list_model_variants(comparison), run.record.best or ""
    names = sorted(names, key=lambda name: (name != best, not best.startswith(f"{name}_")))
    return names if len(names) <= 4 else names[:3]


def list_worst_observables(comparison: Comparison, variants: Sequence[str] | None = None) -> list[str]:
    names = variants or list_model_variants(comparison)
    scores = [variant_scores for name, variant_scores in comparison.record.variants.items() if name in names]
    return sorted(comparison.record.axes, key=lambda name: -sum(np.log1p(s.chi2.get(name, 0)) for s in scores))


def build_ratio_figure(
    axis: Axis,
    series: Sequence[Series],
    log: bool | None = None,
    title: str = "",
    scale: float = 1,
    y_label: str | None = None,
) -> hv.Layout:
    """The first series is the truth. Bands and bars are statistical errors, and paler bands `Series.get_spread`."""
    log, edges = axis.log if log is None else log, series[0].edges
    parts = [_tabulate_bins(item, item is series[0]) for item in series]
    bins = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    density_limits = _get_density_limits(bins["density"], log)
    # On a logarithmic axis, an empty or negative bin drops to this value below the frame.
    minimum = density_limits[0] / 10 if log else -np.inf

    upper, lower = [], []
    names = shorten_names((item.name for item in series), round(MAX_LEGEND_LENGTH * scale))
    offsets = np.linspace(0.2, 0.8, len(series) + 1)
    for item, part, dash, offset in zip(
        series, parts, assign_dash_styles([item.colour for item in series]), offsets, strict=False
    ):
        name = names[item.name]
        if item.chi2 is not None:
            name += f" · χ²/ndf {item.chi2:.{(item.chi2 < 100) + (item.chi2 < 10)}f}"
        upper.append(
            Line(name, *outline_histogram(item.edges, np.maximum(part["density"], minimum)), item.colour, dash)
        )
        # Bands of several variants would hide one another, so here they are bars, side by side in a bin.
        bars = outline_error_bars(item.edges[:-1] + np.diff(item.edges) * offset, part["ratio"], part["ratio error"])
        outline = outline_histogram(item.edges, part["ratio"])
        x, y = (np.concatenate([a, [np.nan], b]) for a, b in zip(outline, bars, strict=True))
        lower.append(Line("", x, y, item.colour, dash))
    lower[0] = Line("", edges[[0, -1]], [1, 1], series[0].colour)

    ticks = list(enumerate(axis.categories)) or None
    if axis.integer and not ticks and len(edges) < 14:
        ticks = [(centre, f"{centre:.0f}") for centre in edges[:-1] + 0.5]
    x_label, truth_bin_count = format_axis_label(axis), len(edges) - 1
    shared: dict[str, Any] = {"x": x_label, "xlim": (edges[0], edges[-1]), "linked_axes": "x"}
    shared["width"] = round(WIDTH * scale)
    normalised = "share of events" if axis.integer else f"normalised{f' [1/{axis.unit}]' * bool(axis.unit)}"
    upper_frame = frame(
        _make_bands(bins, "density", minimum, len(bins["low"]), x_label),
        mark_as_guide(lines(upper, hover=False)),
        y=y_label or normalised,
        title=title,
        logy=log,
        ylim=density_limits,
        xticks=ticks and [(value, "") for value, _ in ticks],
        height=round(0.85 * HEIGHT * scale + ENTRY_HEIGHT * max(len(series) - 6, 0)),
        attached=True,
        **shared,
    )
    lower_frame = frame(
        mark_as_guide(_make_bands(bins, "ratio", -np.inf, truth_bin_count, x_label)),
        mark_as_guide(lines(lower, width=1.3)),
        y="ratio to truth",
        ylim=_get_ratio_limits(bins["ratio"][truth_bin_count:], bins["ratio error"][truth_bin_count:]),
        xticks=ticks,
        height=round(50 + 0.33 * HEIGHT * scale),
        legend=None,
        **shared,
    )
    return grid([upper_frame, lower_frame], 1)


def _plot_observable(
    comparison: Comparison, observable: str, variants: Sequence[str] | None, log: bool | None, binning: Binning
) -> hv.Layout:
    names = dict.fromkeys([TRUTH, *(list_model_variants(comparison) if variants is None else variants)])
    series = [load_series(comparison, name, observable, binning) for name in names]
    title = "" if comparison.record.energy is None else comparison.record.name
    return build_ratio_figure(get_axis(comparison, observable), series, log, title)


def _tabulate_bins(series: Series, is_truth: bool) -> dict[str, np.ndarray]:
    (density, error), scale, spread = series.get_density(), series.get_ratio_scale(), series.get_spread()
    spread_name = "" if spread is None else "ensemble spread" if series.relative_model_error is None else "model error"
    spread = np.full(len(density), np.nan) if spread is None else spread
    columns = {
        "variant": np.full(len(density), series.name, object),
        "low": series.edges[:-1],
        "high": series.edges[1:],
        "density": density,
        "density error": error,
        "density spread": spread,
        "ratio": density * scale,
        "ratio error": error * np.abs(scale),
        "ratio spread": spread * np.abs(scale),
        "spread": np.full(len(density), spread_name, object),
        "colour_": np.full(len(density), series.colour, object),
    }
    names = "low", "high", "density", "density error", "ratio", "ratio error"
    texts = [
        f"{low:.4g} to {high:.4g}\n" * is_truth
        + f"{series.name}: {value:.4g} ± {value_error:.2g}"
        + f", ratio {ratio:.3f} ± {ratio_error:.3f}" * (not is_truth and math.isfinite(ratio))
        for low, high, value, value_error, ratio, ratio_error in zip(*(columns[n].tolist() for n in names), strict=True)
    ]
    return columns | {"hover_": np.array(texts, object)}


def _make_bands(
    bins: dict[str, np.ndarray], quantity: str, minimum: float, visible_count: int, x_label: str
) -> hv.Rectangles:
    """A box for each bin's error, and another for each spread.

    The former carry the figure's numbers and its hover, and the first `visible_count` of them are visible.
    """
    spread_rows, bin_count = np.flatnonzero(np.isfinite(bins["density spread"])), len(bins["low"])
    names = list(bins) if quantity == "density" else ["low", "high", "ratio", "colour_", "hover_"]
    columns = {name: np.concatenate([bins[name], bins[name][spread_rows]]) for name in names}
    columns["hover_"][bin_count:] = [
        f"{bins['variant'][row]}: {bins['spread'][row]} ± {bins['density spread'][row]:.2g}" for row in spread_rows
    ]
    errors = np.concatenate([bins[f"{quantity} error"], bins[f"{quantity} spread"][spread_rows]])
    columns["bottom_"], columns["top_"] = (np.maximum(columns[quantity] + side * errors, minimum) for side in (-1, 1))
    counts = [visible_count, bin_count - visible_count, len(spread_rows)]
    columns["alpha_"] = np.repeat([STATISTICAL_ALPHA, 0, SPREAD_ALPHA], counts)
    columns["duplicate_"] = np.arange(len(errors)) >= bin_count
    corners = {name: columns[name] for name in ("low", "bottom_", "high", "top_")}
    hover = {"hover_tooltips": '<div style="white-space:pre">@hover_</div>', "hover_mode": "vline"}
    return make_boxes(corners | columns, f"{x_label} from", alpha="alpha_", line_color=None, line_width=0, **hover)


def _get_density_limits(density: np.ndarray, log: bool) -> tuple[float, float]:
    values = density[density > 0] if log else density[np.isfinite(density)]
    if not values.any():
        return (0.1, 1) if log else (0, 1)
    if log:
        low = max(values.min() / 2, values.max() * 1e-7)
        return low, values.max() * (values.max() / low) ** HEADROOM
    low = min(0, 1.1 * values.min())
    return low, max(values.max(), 0) + (max(values.max(), 0) - low) * HEADROOM


def _get_ratio_limits(ratio: np.ndarray, error: np.ndarray) -> tuple[float, float]:
    """The narrowest of a few ranges that holds nine bins in ten and, within ±50%, every significant deviation."""
    distances, error = np.abs(ratio[np.isfinite(ratio)] - 1), error[np.isfinite(ratio)]
    significant = distances[(distances > 5 * error) & (error > 0)].max(initial=0)
    required = max(1.25 * np.quantile(distances, 0.9), min(1.05 * significant, 0.5)) if len(distances) else 0.2
    half_range = next((value for value in RATIO_HALF_RANGES if value >= required), RATIO_HALF_RANGES[-1])
    return 1 - 0.99 * half_range, 1 + 0.99 * half_range
