"""Variants of several runs in one view, with or without a selection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import make_image
from surrogate_core.figures.frames import MAP_HEIGHT, frame, grid
from surrogate_core.figures.ratio import build_ratio_figure, list_leading_variants
from surrogate_core.figures.series import Binning, Series, get_axis, load_series, refill_series
from surrogate_core.figures.style import format_axis_label, label_variants, shorten_names, truncate_text
from surrogate_core.figures.tables import Table
from surrogate_core.metrics.comparison import MAIN_COMPARISON, TRUTH, Comparison
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.physics.selection import Selection
from surrogate_core.runs import Run

_OPERATORS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}


@dataclass(frozen=True)
class Pick:
    """A variant of a run. `origin` names the run where several are shown."""

    comparison: Comparison
    variant: str
    origin: str = ""

    @property
    def name(self) -> str:
        """Beside other picks, use `name_picks`."""
        return name_picks([self])[0]

    def sample(self, selection: Selection | None) -> Sample:
        return _load_sample(self.comparison, self.variant, selection)


def name_picks(picks: Sequence[Pick]) -> list[str]:
    """Short names that differ wherever the variants or the origins do."""
    origins = shorten_names((pick.origin for pick in picks), 30)
    return [
        label_variants(pick.comparison.record.variants, 40)[pick.variant]
        + f" · {origins[pick.origin]}" * bool(pick.origin)
        for pick in picks
    ]


def has_same_truth(first: Run, second: Run) -> bool:
    """Whether two runs learnt from the same simulator events, so that their variants may share a plot."""

    def identity(run: Run) -> object:
        data = run.record.data.get("events") or next(iter(run.record.data.values()), None)
        return data.sha256 if data else (run.record.study, run.record.settings.get("toy"))

    return identity(first) == identity(second)


def group_best_variants(runs: Mapping[str, Run]) -> list[list[Pick]]:
    """Each run's best variant, grouped by the data that the runs learnt from. A run that is alone is left out."""
    groups: list[tuple[Run, list[Pick]]] = []
    for name, run in runs.items():
        if main := run.comparisons.get(MAIN_COMPARISON):
            if not any(has_same_truth(first, run) for first, _ in groups):
                groups.append((run, []))
            picks = next(picks for first, picks in groups if has_same_truth(first, run))
            picks += [Pick(main, best, name) for best in list_leading_variants(run, main)[:1]]
    return [picks for _, picks in groups if len(picks) > 1]


def build_overlay_series(
    picks: Sequence[Pick], observable: str, binning: Binning, selection: Selection | None = None
) -> list[Series]:
    """The truth of the first pick's run, and then every pick that has the observable."""
    get_axis(picks[0].comparison, observable)
    series = []
    for pick, name in _add_truth(picks):
        if observable in pick.comparison.record.axes:
            item = replace(load_series(pick.comparison, pick.variant, observable, binning), name=name)
            if _has_conditions(selection):
                truth = None if pick.variant == TRUTH else Pick(pick.comparison, TRUTH).sample(selection)
                item = refill_series(item, observable, pick.sample(selection), truth)
            series.append(item)
    return series


def overlay_plot(
    picks: Sequence[Pick],
    observable: str,
    binning: Binning | None = None,
    selection: Selection | None = None,
    log: bool | None = None,
    scale: float = 1,
) -> hv.Layout:
    comparison = picks[0].comparison
    series = build_overlay_series(picks, observable, binning or Binning(), selection)
    title = truncate_text(describe_selection(comparison, selection), round(56 * scale))
    return build_ratio_figure(get_axis(comparison, observable), series, log, title, scale)


def plot_overlay_grid(
    picks: Sequence[Pick], observables: Sequence[str], selection: Selection | None = None, log: bool | None = None
) -> hv.Layout:
    if not observables:
        raise SurrogateError("Choose at least one observable.")
    return grid([overlay_plot(picks, observable, None, selection, log) for observable in observables])


def build_overlay_table(
    picks: Sequence[Pick], observable: str, binning: Binning, selection: Selection | None = None
) -> Table:
    truth, *others = series = build_overlay_series(picks, observable, binning, selection)
    sentences = [
        "χ²/ndf is the score, taken in equally filled bins. The next column compares shapes in the bins shown alone.",
        "Bands and bars are statistical errors.",
    ]
    if any(item.replicas is not None for item in others):
        sentences.append("A paler band is an ensemble's spread.")
    if any(not np.array_equal(item.truth, truth.sums) for item in others):
        sentences.append("Each run's ratio is to its own held-out truth.")
    columns = {
        "variant": [item.name for item in series],
        "χ²/ndf": [item.chi2 for item in series],
        "in these bins": [None, *(item.compute_shown_chi2() for item in others)],
        "events": [item.events for item in series],
    }
    return Table("In this view", columns, " ".join(sentences), [item.colour for item in series])  # type: ignore[arg-type]


def describe_selection(comparison: Comparison, selection: Selection | None) -> str:
    """With the observables' labels and units."""
    texts = []
    for condition in selection.conditions if selection else ():
        axis, operator = get_axis(comparison, condition.observable), condition.operator
        texts.append(f"{axis.label} {_OPERATORS.get(operator, operator)} {condition.value:g} {axis.unit}".strip())
    return "" if selection is None else ", ".join(texts) or "all events"


def describe_event_counts(picks: Sequence[Pick], selection: Selection | None) -> str:
    """Selections and maps use the capped sample that a run keeps of each variant."""
    counts = [(name, len(pick.sample(selection)), len(pick.sample(None))) for pick, name in _add_truth(picks)]
    if not _has_conditions(selection):
        return "Kept events behind this view: " + "; ".join(f"{name} {kept:,}" for name, _, kept in counts) + "."
    passing = "; ".join(f"{name} {passed:,} of {kept:,}" for name, passed, kept in counts)
    return f"Kept events that pass {describe_selection(picks[0].comparison, selection)}: {passing}."


def planes(
    picks: Sequence[Pick], x: str, y: str, selection: Selection | None = None, log: bool = False, bins: int = 30
) -> hv.Layout:
    """The density in two observables, on one colour scale. A cell without events is white."""
    x_axis, y_axis = (get_axis(picks[0].comparison, name) for name in (x, y))
    x_edges, y_edges = _make_edges(x_axis, bins), _make_edges(y_axis, bins)
    maps = []
    for pick, name in _add_truth(picks):
        sample = pick.sample(selection)
        if x in sample.values and y in sample.values:
            sums = np.histogram2d(sample.values[y], sample.values[x], (y_edges, x_edges), weights=sample.weight)[0]
            percent = 100 * sums / (sample.weight.sum() or np.nan)
            maps.append((name, np.where(percent > 0 if log else percent != 0, percent, np.nan)))
    filled = np.concatenate([percent[np.isfinite(percent)] for _, percent in maps])
    if not len(filled):
        remedy = "Widen the selection" if _has_conditions(selection) else "Choose other axes"
        raise SurrogateError(f"No kept event lies in this view. {remedy}.")
    limits = (filled.min() if log else min(filled.min(), 0), filled.max() * 1.001)
    bounds = (x_edges[0], y_edges[0], x_edges[-1], y_edges[-1])
    frames = [
        frame(
            make_image(percent, bounds, ("x", "y"), "% of events", limits, log=log),
            x=format_axis_label(x_axis),
            y=format_axis_label(y_axis),
            title=name,
            square=True,
            height=MAP_HEIGHT,
            legend=None,
            linked_axes="xy",
        )
        for name, percent in maps
    ]
    return grid(frames, 2 if len(frames) == 4 else 3)


def get_default_plane(comparison: Comparison) -> tuple[str, str]:
    """Δη against Δφ of the last pair of particles, where a cut on ΔR leaves a hole."""
    names = list(comparison.record.axes)
    pairs = [name.removeprefix("deta") for name in names if name.startswith("deta_")]
    pairs = [pair for pair in pairs if f"dphi{pair}" in names]
    return (f"deta{pairs[-1]}", f"dphi{pairs[-1]}") if pairs else (names[0], names[min(1, len(names) - 1)])


def _make_edges(axis: Axis, bins: int) -> np.ndarray:
    assert axis.low is not None and axis.high is not None
    return np.linspace(axis.low, axis.high, (axis.bins if axis.integer else bins) + 1)


def _add_truth(picks: Sequence[Pick]) -> list[tuple[Pick, str]]:
    """The first pick's truth and then the other picks, each with its name."""
    picks = [Pick(picks[0].comparison, TRUTH), *(pick for pick in picks if pick.variant != TRUTH)]
    return list(zip(picks, name_picks(picks), strict=True))


def _has_conditions(selection: Selection | None) -> bool:
    return selection is not None and bool(selection.conditions)


@lru_cache(maxsize=32)
def _load_sample(comparison: Comparison, variant: str, selection: Selection | None) -> Sample:
    if selection is None:
        return comparison.sample(variant)
    sample = _load_sample(comparison, variant, None)
    return sample[np.flatnonzero(selection.contains(sample))]
