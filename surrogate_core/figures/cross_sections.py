"""Differential cross-sections of a fit, in the observables that a physicist looks at first."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.decay_tree import Node, load_trees
from surrogate_core.figures.frames import grid
from surrogate_core.figures.overlay import Pick, build_overlay_series, describe_selection
from surrogate_core.figures.ratio import build_ratio_figure, list_leading_variants
from surrogate_core.figures.series import Binning, Series, get_axis
from surrogate_core.figures.style import truncate_text
from surrogate_core.figures.verdict import is_reconstructed_run
from surrogate_core.metrics.bias import Calibration
from surrogate_core.metrics.comparison import TRUTH, Comparison
from surrogate_core.physics.observables import Axis
from surrogate_core.physics.selection import Selection
from surrogate_core.runs import Run

KEY_OBSERVABLE_COUNT = 6
MIN_PEAK_FRACTION = 0.1
"""Of the events that have a mass, the fraction that must lie in a resonance's peak for that mass to show it."""
BAND_NOTE = "The pale band in a model's colour is its error, from the size of its training sample and its typical bias."


def select_key_observables(run: Run) -> list[str]:
    """The masses in which resonances peak, then the first particles' pT, the dijet mass and the event's totals.

    For reconstructed events, the first peak is followed by what the shower adds: jet masses, net pT and multiplicity.
    """
    comparison = run.comparison()
    truth = comparison.sample(TRUTH)
    varying = {name: values[np.isfinite(values)] for name, values in truth.values.items()}
    varying = {name: values for name, values in varying.items() if len(values) and np.ptp(values) > 0}
    resonances: list[Node] = []
    with suppress(SurrogateError):  # only a fit has trees
        resonances = [node for tree, _ in load_trees(run) for node in tree.iter_descendants() if node.children]
    peaks = [name for node in resonances for name in _find_peaks(node, varying)]
    # Back-to-back particles share their pT, which needs showing only once.
    momenta = {values[:20].round(1).tobytes(): name for name, values in reversed(varying.items()) if name[:3] == "pt_"}
    first_momenta = [name for name in varying if name in momenta.values() and name.count("_") == 1]
    pair_momenta = [f"pt{name[1:]}" for name in peaks]
    candidates = [*list(dict.fromkeys(peaks))[:3], *first_momenta[:1], "pt_j1", "m_j1_j2", *pair_momenta]
    if is_reconstructed_run(run):
        multiplicity = "n_j" if "n_j" in varying else "multiplicity"
        candidates = [*peaks[:1], "m_j1", "net_pt", multiplicity, "pt_j1", "met", "m_j2", *candidates]
    candidates += [*first_momenta[1:2], "m_all", "ht", *(name for name in varying if name.startswith("eta_")), *varying]
    return [name for name in dict.fromkeys(candidates) if name in varying][:KEY_OBSERVABLE_COUNT]


def cross_section_plot(
    run: Run,
    observable: str,
    variants: Sequence[str] | None = None,
    selection: Selection | None = None,
    log: bool | None = None,
) -> hv.Layout:
    """dσ/dx in pb over the truth, or the normalised histograms if the run has no cross-section.

    A band shows each model's error, without that of the total cross-section.
    """
    return _plot_observable(run, run.comparison(), observable, variants, selection, log)


def cross_sections(
    run: Run,
    observables: Sequence[str] | None = None,
    variants: Sequence[str] | None = None,
    selection: Selection | None = None,
    columns: int = 3,
) -> hv.Layout:
    """A `cross_section_plot` for each observable, by default for the `select_key_observables`."""
    comparison, names = run.comparison(), observables or select_key_observables(run)
    if not names:
        raise SurrogateError(f"{run.name} has no observable that varies between events.")
    return grid([_plot_observable(run, comparison, name, variants, selection, None) for name in names], columns)


def get_calibration(run: Run, variant: str) -> Calibration | None:
    """None for the simulator's events, an exact model, and a run of format 1."""
    recipe = run.record.variants[variant].recipe if variant in run.record.variants else None
    return Calibration.model_validate(recipe["calibration"]) if recipe and recipe.get("calibration") else None


def _plot_observable(
    run: Run,
    comparison: Comparison,
    observable: str,
    variants: Sequence[str] | None,
    selection: Selection | None,
    log: bool | None,
) -> hv.Layout:
    chosen = list_leading_variants(run, comparison) if variants is None else variants
    picks = [Pick(comparison, name) for name in dict.fromkeys([TRUTH, *chosen])]
    axis, series = get_axis(comparison, observable), build_overlay_series(picks, observable, Binning(), selection)
    title = truncate_text(describe_selection(comparison, selection), 56)
    # Events that lack the observable or fail the selection count towards the total, so each integral is a part of it.
    totals = [_get_total_weight(pick, selection) for pick in picks]
    series = [
        _add_model_error(item, total, get_calibration(run, pick.variant))
        for pick, item, total in zip(picks, series, totals, strict=True)
    ]
    if not (cross_section := run.get_cross_section()):
        return build_ratio_figure(axis, series, log, title)
    integrals = [cross_section * item.sums[0].sum() / total for item, total in zip(series, totals, strict=True)]
    series = [replace(item, integrals=(own, integrals[0])) for item, own in zip(series, integrals, strict=True)]
    return build_ratio_figure(axis, series, log, title, y_label=_label_cross_section(axis))


def _add_model_error(series: Series, total_weight: float, calibration: Calibration | None) -> Series:
    """Each bin is a region, with the error that a saved model gives for its yield."""
    if calibration is None:
        return series
    fractions = np.clip(series.sums[0, 1:-1] / total_weight, 0, 1)
    counts = fractions * [calibration.get_equivalent_count(fraction) for fraction in fractions.tolist()]
    variances = np.divide(1 - fractions, counts, out=np.full(len(counts), np.nan), where=counts > 0)
    return replace(series, relative_model_error=np.sqrt(variances))


def _get_total_weight(pick: Pick, selection: Selection | None) -> float:
    if selection and selection.conditions:
        return float(pick.sample(None).weight.sum())
    # The observable with the largest Σw² is one that every event has, such as the scalar sum of pT.
    totals = (pick.comparison.sums(pick.variant, name, tails=True).sum(1) for name in pick.comparison.record.axes)
    return float(max(totals, key=lambda total: total[1])[0])


def _label_cross_section(axis: Axis) -> str:
    if axis.integer:
        return "σ [pb]"
    symbol = match[1] if (match := re.fullmatch(r"(\w{1,3})\(.*\)", axis.label)) else "x"
    return f"dσ/d{symbol} [pb{f'/{axis.unit}' * bool(axis.unit)}]"


def _find_peaks(resonance: Node, observables: dict[str, np.ndarray]) -> list[str]:
    """The masses of as many particles as `resonance` decays into that peak at its mass, sharpest first."""
    assert resonance.mass is not None
    window = max(resonance.width or 0, 0.03 * resonance.mass)
    fractions = {}
    for name, values in observables.items():
        if name == "m_all" or (name.startswith("m_") and name.count("_") == resonance.count_leaves()):
            distances = np.abs(values - resonance.mass)
            # A smooth spectrum has as many events in the sidebands as in the window.
            fractions[name] = float(2 * np.mean(distances < window) - np.mean(distances < 2 * window))
    best = sorted(fractions, key=lambda name: (name == "m_all", -fractions[name]))
    names = [name for name in best if fractions[name] > MIN_PEAK_FRACTION]
    return [name for name in names if name != "m_all"] or names
