"""Classifier weights: their distribution (ELSA's Fig. 7), how far they can be trusted, and what sampling them costs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import (
    Line,
    lines,
    make_points,
    mark_as_guide,
    outline_error_bars,
    outline_histogram,
    set_options,
)
from surrogate_core.figures.frames import Figure, frame, grid
from surrogate_core.figures.scores import find_best_row
from surrogate_core.figures.series import get_axis
from surrogate_core.figures.style import INK, MUTED, PALETTE, RED, assign_dash_styles, colour, format_axis_label, label
from surrogate_core.figures.tables import Table
from surrogate_core.metrics.calibration import compute_calibration_curve
from surrogate_core.runs import Run

WEIGHT_COLUMNS = {
    "classifier AUC": "classifier_auc",
    "calibration error": "calibration_error",
    "mean weight": "mean_weight",
    "effective share": "effective_share",
    "largest weight": "largest_weight",
    "weight in top 1%": "top_percent_share",
    "bias of the limit": "limit_bias",
}
SAMPLER_COLUMNS = {
    "efficiency": "efficiency",
    "cap bias": "cap_bias",
    "acceptance": "acceptance",
    "step size": "step_size",
    "autocorrelation time": "autocorrelation_time",
    "split R̂": "split_r_hat",
    "R̂ within chains": "within_chain_r_hat",
    "resampling size": "resampling_size",
}
MAX_PLOTTED_EVENTS, HEAVIEST_FRACTION = 1500, 0.01
LIGHT_GREY = "#c9ced6"


def weighted_variants(run: Run) -> list[str]:
    return [name for name in run.record.variants if run.has_table(f"weights {name}")]


def distributions(run: Run, variants: Sequence[str] | None = None) -> hv.Overlay:
    """The weights of generated events (Fig. 7). A classifier that has found nothing gives a spike at 1."""
    decades = {name: _log_weights(run, name)[1] / np.log(10) for name in _select_variants(run, variants)}
    low, high = np.quantile(np.concatenate(list(decades.values())), [1e-3, 1])
    edges = np.linspace(np.clip(low, -4, -0.3), np.clip(high, 0.3, 4), 61)
    curves = {}
    for name, values in decades.items():
        shares = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0] / len(values)
        curves[name] = outline_histogram(10**edges, np.where(shares > 0, shares, np.nan))
    drawn = lines(_make_lines(curves), "weight", "share")
    return frame(drawn, x="weight w(x)", y="share of generated events", logx=True, logy=True)


def roc(run: Run, variants: Sequence[str] | None = None) -> hv.Overlay:
    """Of the refining classifiers, on validation events."""
    curves, passed = {}, np.linspace(0, 1, 201)
    for name in _select_variants(run, variants):
        truth, generated = _log_weights(run, name)
        # Equal weights pass a threshold together, so the curve is linear across them.
        thresholds = np.unique(np.r_[truth, generated, np.inf])[::-1]
        kept = (1 - np.searchsorted(np.sort(values), thresholds) / len(values) for values in (generated, truth))
        curves[name] = passed, np.interp(passed, *kept)
    drawn = lines(_make_lines(curves), "generated kept", "truth kept")
    x, y = "share of generated events kept", "share of truth kept"
    return frame(_make_guides(), drawn, x=x, y=y, xlim=(0, 1), ylim=(0, 1), legend="bottom_right")


def calibration(run: Run, variants: Sequence[str] | None = None) -> hv.Overlay:
    """On the diagonal, the weights are the density ratio that they claim to be."""
    curves = {name: compute_calibration_curve(*_log_weights(run, name)) for name in _select_variants(run, variants)}
    half_range = max(0.05, *(1.15 * np.abs(np.concatenate(c[:2]) - 0.5).max(initial=0) for c in curves.values()))
    items = _make_lines({name: (curve.predicted, curve.observed) for name, curve in curves.items()})
    bars = [
        Line("", *outline_error_bars(curve.predicted, curve.observed, curve.error), item.colour)
        for item, curve in zip(items, curves.values(), strict=True)
    ]
    x, y = "predicted probability of truth", "observed share of truth"
    limits = max(0.5 - half_range, 0), min(0.5 + half_range, 1)
    drawn = lines(items, "predicted", "observed")
    return frame(_make_guides(*bars), drawn, x=x, y=y, xlim=limits, ylim=limits, legend="top_left")


def cap_effect(run: Run, variant: str, cap: float) -> dict[str, float]:
    """Rejection with weights capped at `cap` times their mean: its efficiency inside the cuts, and the weight lost."""
    efficiency, bias = _scan_caps(_read_relative_weights(run, variant), np.array([cap]))
    return {"efficiency": float(efficiency[0]), "bias": float(bias[0])}


def cap_range(run: Run, variant: str) -> tuple[float, float]:
    """The caps worth trying, in units of the mean weight."""
    return 0.5, max(float(_read_relative_weights(run, variant).max()), 1.5)


def cap_tradeoff(run: Run, variant: str | None = None, cap: float | None = None) -> hv.Overlay:
    """Efficiency and bias against the cap, with a line at `cap`."""
    name = _select_variants(run, None if variant is None else [variant])[-1]
    caps = np.geomspace(*cap_range(run, name), 100)
    efficiency, bias = _scan_caps(_read_relative_weights(run, name), caps)
    curves = [
        Line("efficiency", caps, efficiency, PALETTE[0]),
        Line("weight lost", caps, np.where(bias > 1e-9, bias, np.nan), RED),
    ]
    markers = [] if cap is None else [set_options(hv.VLine(cap), color=INK, line_dash="dashed", line_width=1)]
    return frame(
        lines(curves, "cap", "share"),
        *markers,
        x="cap / mean weight",
        y="share",
        title=label(name),
        logx=True,
        logy=True,
        ylim=(1e-5, 2),
        legend="bottom_left",
    )


def extremes(run: Run, variant: str | None = None, x: str | None = None, y: str | None = None) -> hv.Overlay:
    """Where the heaviest hundredth of the events lies; by default in the two observables that set it apart most."""
    name, comparison = _select_variants(run, None if variant is None else [variant])[-1], run.comparison()
    if name not in comparison.record.variants:
        raise SurrogateError(f"{run.name} has no scored events of {label(name)}.")
    sample = comparison.sample(name)
    heavy = np.argsort(sample.weight)[-max(round(HEAVIEST_FRACTION * len(sample)), 5) :]
    typical = np.arange(min(MAX_PLOTTED_EVENTS, len(sample)))

    def get_finite(observable: str, rows: np.ndarray) -> np.ndarray:
        """An event lacks an observable where it is NaN, as the mass is of a pair that is off its shell."""
        values = sample.values[observable][rows]
        return values[np.isfinite(values)]

    def measure_separation(observable: str) -> float:
        reference = np.sort(get_finite(observable, typical))
        ranks = np.searchsorted(reference, get_finite(observable, heavy)) / max(len(reference), 1)
        return float(np.abs(ranks - 0.5).sum()) if len(reference) else 0.0

    def find_limits(observable: str) -> tuple[float, float] | None:
        if not len(values := get_finite(observable, rows)):
            return None
        low, high = np.quantile(values, [0.003, 0.997])
        return low - 0.05 * (high - low), high + 0.05 * (high - low)

    ranked = ["x", "y"] if run.record.study == "toys" else sorted(sample.values, key=measure_separation, reverse=True)
    x = x or next(key for key in ranked if key != y)
    y = y or next(key for key in ranked if key != x)
    x_label, y_label = (format_axis_label(get_axis(comparison, key)) for key in (x, y))
    rows, colours = np.concatenate([typical, heavy]), {"all events": LIGHT_GREY, "heaviest 1%": RED}
    columns = {"x": sample.values[x][rows], "y": sample.values[y][rows], "weight": sample.weight[rows]}
    columns["series"] = np.repeat(list(colours), [len(typical), len(heavy)])
    dots = make_points(columns, colours, size=4)
    return frame(dots, x=x_label, y=y_label, title=label(name), xlim=find_limits(x), ylim=find_limits(y))


def overview(run: Run, variants: Sequence[str] | None = None) -> hv.Layout:
    return grid(draw(run, variants) for draw in (distributions, roc, calibration))


def weights_table(run: Run, variants: Sequence[str] | None = None) -> Table:
    names = _select_variants(run, variants)
    columns = {"variant": [label(name) for name in names]} | _collect_diagnostics(run, names, WEIGHT_COLUMNS)
    note = (
        "On validation events. Weights stop at the value that one truth event in a thousand exceeds; "
        "the bias of that limit is the share of the total weight that it removes."
    )
    if run.record.study == "exact":
        note = "On fresh proposed events, with all flavours summed. The limit is the cap with an excess of 0.1%."
    return Table(
        "Classifier weights", columns, note, [colour(name, names) for name in names], find_best_row(run, names)
    )


def samplers_table(run: Run, variants: Sequence[str] | None = None) -> Table:
    """What each way of using the weights yields and costs."""
    described = {
        name: item
        for name, item in run.record.variants.items()
        if "sampling_seconds" in item.diagnostics and (item.recipe or {}).get("classifier")
    }
    names = [name for name in (described if variants is None else variants) if name in described]
    if not names:
        raise SurrogateError(f"{run.name} has no variant that was sampled by DCTR or LASER.")
    diagnostics = _collect_diagnostics(run, names, {"worth": "effective_events", "seconds": "sampling_seconds"})
    columns: dict[str, list[Any]] = {
        "variant": [label(name) for name in names],
        "method": [(described[name].recipe or {})["method"] for name in names],
        "verdict": ["FAILED" if described[name].failure else "sound" for name in names],
        "effective events": [round(effective_count) for effective_count in diagnostics["worth"]],
        "per second": [
            round(effective_count / seconds) for effective_count, seconds in zip(*diagnostics.values(), strict=True)
        ],
    }
    columns |= _collect_diagnostics(run, names, SAMPLER_COLUMNS)
    tests = dict.fromkeys(str(test) for name in names if (test := described[name].diagnostics.get("mixing_test")))
    sentences = [
        "Efficiency is out of all proposals, HMC's acceptance out of those inside the cuts.",
        "The rate includes burn-in, but no training.",
        *(f"Chains were judged by the {test}." for test in tests),
        *(f"{label(name)}: {described[name].failure}" for name in names if described[name].failure),
    ]
    note = " ".join(sentences)
    return Table("Samplers", columns, note, [colour(name, names) for name in names], find_best_row(run, names))


def _select_variants(run: Run, variants: Sequence[str] | None) -> list[str]:
    held = weighted_variants(run)
    names = held if variants is None else [name for name in variants if name in held]
    if not names:
        raise SurrogateError(f"{run.name} has no classifier weights to draw.")
    return names


def _collect_diagnostics(run: Run, names: list[str], requested: dict[str, str]) -> dict[str, list[Any]]:
    columns = {
        head: [run.record.variants[name].diagnostics.get(key) for name in names] for head, key in requested.items()
    }
    return {head: values for head, values in columns.items() if any(value is not None for value in values)}


@lru_cache(maxsize=16)
def _log_weights(run: Run, variant: str) -> tuple[np.ndarray, np.ndarray]:
    """Of truth, and of generated events."""
    table = run.table(f"weights {variant}")
    log_weights, is_truth = table["log_weight"].astype(float), table["truth"]
    is_finite = np.isfinite(log_weights)
    if not (is_finite & is_truth).any() or not (is_finite & ~is_truth).any():
        raise SurrogateError(f"The classifier of {label(variant)} in {run.name} gave no finite weights.")
    return log_weights[is_finite & is_truth], log_weights[is_finite & ~is_truth]


def _read_relative_weights(run: Run, variant: str) -> np.ndarray:
    generated = _log_weights(run, variant)[1]
    weights = np.exp(generated - generated.max())
    return weights / weights.mean()


def _scan_caps(weights: np.ndarray, caps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept = np.array([np.minimum(weights, cap).mean() for cap in caps])
    return kept / caps, 1 - kept


def _make_lines(curves: dict[str, tuple[np.ndarray, np.ndarray]]) -> list[Line]:
    colours = [colour(name, curves) for name in curves]
    styles = zip(colours, assign_dash_styles(colours), strict=True)
    return [Line(label(name), x, y, *style) for (name, (x, y)), style in zip(curves.items(), styles, strict=True)]


def _make_guides(*items: Line) -> hv.Element:
    """The diagonal, with `items`."""
    return mark_as_guide(lines([Line("", [0, 1], [0, 1], MUTED, "dotted"), *items], width=1))


FIGURES: dict[str, Callable[[Run], Figure | Table]] = {
    "Weights, ROC and calibration": overview,
    "Efficiency and bias of a weight cap": cap_tradeoff,
    "Where the extreme weights lie": extremes,
    "Classifier weights": weights_table,
    "Samplers": samplers_table,
}
