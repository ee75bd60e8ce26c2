"""The figures of a hadronic run. Wherever one takes an energy, the nearest scored energy is shown."""

from collections.abc import Callable, Sequence
from functools import partial

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.closeness import closeness
from surrogate_core.figures.elements import (
    Line,
    lines,
    make_points,
    mark_as_guide,
    outline_error_bars,
    outline_histogram,
    set_options,
)
from surrogate_core.figures.frames import FRAMES_PER_LEGEND, Figure, frame, grid
from surrogate_core.figures.hadronic_cross_sections import plot_cross_sections
from surrogate_core.figures.hadronic_nuclei import plot_residual_nuclei
from surrogate_core.figures.ratio import ratio_grid, ratio_plot
from surrogate_core.figures.series import load_series
from surrogate_core.figures.style import MUTED, PALETTE, colour, format_axis_label, label
from surrogate_core.figures.tables import Table
from surrogate_core.physics.hadron_observables import PAPER_VARIABLES
from surrogate_core.runs import FLOOR, MAIN_COMPARISON, TRUTH, Comparison, Run

ENERGY = "beam kinetic energy [GeV]"
_SHOWN = {
    MAIN_COMPARISON: ("multiplicity", "charged", "sum_pt", "E_lead", "pt_lead", "E_baryon", "neutrons", "residual_a"),
    "two-body": ("E", "pt", "eta", "pz", "mass"),
    "elastic": ("E", "pt", "eta", "pz", "mass"),
    "leading": ("E", "pt", "eta", "pz", "mass"),
}


def energies(run: Run, group: str = MAIN_COMPARISON) -> list[float]:
    return list(_get_comparisons_by_energy(run, group))


def distributions(
    run: Run, energy: float | None = None, group: str = MAIN_COMPARISON, observables: Sequence[str] | None = None
) -> hv.Layout:
    record = _get_nearest_comparison(run, group, energy).record
    requested: Sequence[str] = observables or _SHOWN.get(group) or list(record.axes)
    names = [name for name in requested if name in record.axes]
    return ratio_grid(run, names, comparison=record.name, columns=3)


def spectra(run: Run, energy: float | None = None) -> hv.Layout:
    return distributions(run, energy, "spectra")


def plot_calorimeter_distributions(run: Run) -> hv.Layout:
    """The π⁰ share, invisible binding energy, neutron multiplicity and neutron spectrum, at all held-out energies."""
    shown = [(MAIN_COMPARISON, name) for name in ("pi0_share", "E_binding", "neutrons")] + [("spectra", "neutrons")]
    available = [(group, name) for group, name in shown if name in run.comparison(group).record.axes]
    return grid([ratio_plot(run, name, comparison=group) for group, name in available], 2)


def ensemble_energies(run: Run) -> list[float]:
    return [energy for energy, item in _get_comparisons_by_energy(run, "two-body").items() if _has_ensemble(item)]


def ensemble(run: Run, energy: float | None = None) -> hv.Layout:
    """A row of the paper's Fig. 4, with the spread of ten seeds as the paler band."""
    available = ensemble_energies(run)
    if not available:
        raise SurrogateError(f"{run.name} has no two-body ensemble.")
    record = _get_nearest_comparison(run, "two-body", min(available, key=lambda key: abs(key - (energy or 1.4)))).record
    return ratio_grid(run, _SHOWN["two-body"], comparison=record.name)


def leading_spectra(run: Run, count: int = 6) -> hv.Layout:
    """The paper's Fig. 2: the simulator's leading particle at several energies."""
    available = _get_comparisons_by_energy(run, "two-body") or _get_comparisons_by_energy(run, "leading")
    chosen = sorted(
        sorted(available, key=lambda key: available[key].record.trained or False)[: max(count, len(available) // 3)]
    )
    if not chosen:
        raise SurrogateError(f"{run.name} has scored no leading particle.")
    chosen = list(dict.fromkeys(chosen[index] for index in np.linspace(0, len(chosen) - 1, count).astype(int)))
    frames = []
    for name in ("pt", "eta"):
        series = {key: load_series(available[key], TRUTH, name) for key in chosen}
        curves = [
            Line(f"{key:g} GeV", *outline_histogram(item.edges, item.get_density()[0]), shade)
            for (key, item), shade in zip(series.items(), PALETTE, strict=False)
        ]
        x = f"{format_axis_label(available[chosen[0]].record.axes[name])} of the leading particle"
        frames.append(frame(lines(curves, name, "density", 1.5), x=x, y="normalised"))
    return grid(frames, 2)


def distances(run: Run, group: str = "two-body") -> hv.Layout:
    """The paper's Fig. 3 or, for the group `leading`, Fig. 5. A floor depends on how many events were held out."""
    table = _read_table(run, f"{group} distances")
    frames = [
        frame(
            _mark_energies(table["variant"], table["trained"], {"energy": table["energy"], "distance": table[name]}),
            x=ENERGY,
            y=f"Wasserstein distance of {name} [GeV]",
            title="● unseen by the paper's flow    ▲ trained",
            logy=True,
            width=520,
            height=300,
        )
        for name in PAPER_VARIABLES
    ]
    return grid(frames, 2)


def distance_table(run: Run) -> Table:
    rows = []
    for group in (group for group in ("two-body", "elastic", "leading") if run.has_table(f"{group} distances")):
        table = run.table(f"{group} distances")
        mean = np.mean([table[name] for name in PAPER_VARIABLES], 0)
        for trained in np.unique(table["trained"]):
            here = table["trained"] == trained
            floor = mean[here & (table["variant"] == FLOOR)].mean()
            for variant in dict.fromkeys(table["variant"]):
                own = mean[here & (table["variant"] == variant)]
                kind = f"{len(own)} {'trained' if trained else 'unseen'}"
                rows.append((group, kind, label(variant), own.mean(), own.mean() / floor))
    if not rows:
        raise SurrogateError(f"{run.name} has scored no leading particle.")
    names = ("events", "energies", "variant", "distance [GeV]", "over the floor")
    note = (
        f"Means over px, py, pz and E. The paper's flow took {run.record.settings['paper_steps']:,} steps. An unseen "
        "energy is one that it did not train on; the whole-event model may have, unless a test file was given."
    )
    return Table("Wasserstein distances", dict(zip(names, zip(*rows, strict=True), strict=True)), note)


def classifier_scores(run: Run) -> list[tuple[str, float, float, bool | None]]:
    """Variant, energy, AUC and whether the energy was trained on, wherever enough events were held out."""
    return [
        (variant, energy, scores.auc, item.record.trained)
        for energy, item in _get_comparisons_by_energy(run, MAIN_COMPARISON).items()
        for variant, scores in item.record.variants.items()
        if scores.auc is not None
    ]


def separation(run: Run) -> hv.Overlay:
    """How well a classifier tells whole events from the simulator's at each energy."""
    if not (rows := classifier_scores(run)):
        raise SurrogateError(f"{run.name} has no classifier score at any single energy.")
    variant, energy, auc, trained = map(np.array, zip(*rows, strict=True))
    comparisons = _get_comparisons_by_energy(run, MAIN_COMPARISON)
    error = np.array([comparisons[key].record.variants[name].auc_error for name, key, _, _ in rows], float)
    return frame(
        set_options(hv.HLine(0.5), color=MUTED, line_width=1),
        _make_error_bars(energy, auc, error, np.array([colour(name) for name in variant])),
        _mark_energies(variant, trained, {"energy": energy, "AUC": auc, "AUC error": error}),
        x=ENERGY,
        y="AUC",
        title="● unseen energy    ▲ trained",
        logx=True,
        width=640,
    )


def yields(run: Run) -> hv.Layout:
    """Mean multiplicities against energy."""
    table = _read_table(run, "yields")
    names = dict.fromkeys(table["name"][(table["quantity"] == "count") & (table["value"] > 0)])
    frames = [
        _plot_yield(table, name, "number per event", name, not index % FRAMES_PER_LEGEND)
        for index, name in enumerate(names)
    ]
    return grid(frames, 4)


def plot_energy_shares(run: Run) -> hv.Layout:
    """Against energy, the mean π⁰ share, neutron energy and invisible binding energy of collisions on a nucleus."""
    table = _read_table(run, "yields")
    if not (names := dict.fromkeys(table["name"][table["quantity"] == "energy"])):
        raise SurrogateError(f"{run.name} has no collisions on a nucleus.")
    return grid([_plot_yield(table, name, name, "", not index, 390) for index, name in enumerate(names)], 3)


def channel_shares(run: Run, count: int = 8) -> hv.Layout:
    """Against energy, the shares of the commonest channels, and of the commonest with a kaon or an η."""
    table = _read_table(run, "yields")
    known = (table["quantity"] == "channel") & (table["source"] == "training")
    if not known.any():
        raise SurrogateError(f"{run.name} lists no channels, because nearly every collision on a nucleus has its own.")
    names, which = np.unique(table["name"][known], return_inverse=True)
    ranked = names[np.argsort(-np.bincount(which, table["value"][known]))].tolist()
    rare = [name for mark in "Kη" for name in [name for name in ranked if mark in name][:1]]
    shown = [name for name in ranked if name not in rare][: count - len(rare)] + rare
    return grid([_plot_yield(table, name, "share of events", name, not index) for index, name in enumerate(shown)], 4)


def channels(run: Run, energy: float | None = None, count: int = 14) -> hv.Overlay:
    """The commonest channels at one energy."""
    table, energy = _read_table(run, "yields"), _get_nearest_comparison(run, MAIN_COMPARISON, energy).record.energy
    here = (table["quantity"] == "channel") & (table["energy"] == energy)
    names = table["name"][here & (table["source"] == TRUTH)][:count].tolist()
    rows = np.flatnonzero(here & np.isin(table["source"], (TRUTH, "whole")) & np.isin(table["name"], names))
    if not len(rows):
        raise SurrogateError(f"{run.name} has no channel at {energy:g} GeV.")
    offsets = np.where(table["source"][rows] == TRUTH, -0.12, 0.12)
    x = np.array([names.index(name) for name in table["name"][rows]]) + offsets
    styles = {source: (label(source), colour(source)) for source in (TRUTH, "whole")}
    elements = _mark_yields(table, rows, {"position_": x}, styles)
    ticks, limits = list(enumerate(names)), (-0.6, len(names) - 0.4)
    return frame(
        *elements, y="share of events", title=f"{energy:g} GeV", xticks=ticks, xlim=limits, ylim=(0, None), width=760
    )


def masses(run: Run, side: str = "high") -> hv.Layout:
    """The mass of every pair or triple, in all held-out events above (`high`) or below (`low`) the handover's start."""
    record = run.comparison(f"masses at {side} energy").record
    if not record.axes:
        raise SurrogateError(f"{run.name} has no pair of pions or of a nucleon and a pion at {side} energy.")
    return ratio_grid(run, list(record.axes), comparison=record.name)


def gradient_table(run: Run) -> Table:
    table = _read_table(run, "gradient")
    columns = {"energy [GeV]": table["energy"], "autograd": table["autograd"]}
    columns["finite difference"] = table["finite difference"]
    columns["relative difference"] = np.abs(table["autograd"] / table["finite difference"] - 1)
    note = "The derivative of the mean scalar sum of pT by the beam energy, with each event's particles fixed."
    return Table("Gradients", {name: values.tolist() for name, values in columns.items()}, note)


def _get_comparisons_by_energy(run: Run, group: str) -> dict[float, Comparison]:
    available = ((item.record.energy, item) for item in run.comparisons.values() if item.record.group == group)
    return {energy: item for energy, item in available if energy is not None}


def _get_nearest_comparison(run: Run, group: str, energy: float | None) -> Comparison:
    available = _get_comparisons_by_energy(run, group)
    if not available:
        raise SurrogateError(f"{run.name} has scored no energy of '{group}'.")
    return available[max(available) if energy is None else min(available, key=lambda key: abs(key - energy))]


def _has_ensemble(comparison: Comparison) -> bool:
    return any(comparison.replicas(variant, "E") is not None for variant in comparison.record.variants)


def _read_table(run: Run, name: str) -> dict[str, np.ndarray]:
    if not run.has_table(name):
        raise SurrogateError(f"{run.name} has no table '{name}'{' yet' * (run.status == 'running')}.")
    return run.table(name)


def _mark_energies(variants: np.ndarray, trained: np.ndarray, columns: dict[str, np.ndarray]) -> hv.Element:
    """Circles at unseen energies, which come first so that the legend shows them, and triangles at trained ones."""
    trained = trained.astype(bool)
    columns = columns | {"series": np.array([label(name) for name in variants]), "trained": trained}
    columns["marker_"] = np.where(trained, "triangle", "circle")
    order, colours = np.argsort(trained, kind="stable"), {label(name): colour(name) for name in variants}
    return make_points(
        {key: column[order] for key, column in columns.items()}, colours, marker="marker_", size=8, alpha=0.85
    )


def _make_error_bars(x: np.ndarray, y: np.ndarray, error: np.ndarray, colours: np.ndarray) -> hv.Element:
    groups = {value: colours == value for value in colours.tolist()}
    bars = [Line("", *outline_error_bars(x[rows], y[rows], error[rows]), value) for value, rows in groups.items()]
    return mark_as_guide(lines(bars, width=1.2))


def _mark_yields(
    table: dict[str, np.ndarray], rows: np.ndarray, x: dict[str, np.ndarray], styles: dict[str, tuple[str, str]]
) -> list[hv.Element]:
    """Points with error bars. `styles` gives each source its name and colour."""
    names, colours = map(np.array, zip(*(styles[source] for source in table["source"][rows]), strict=True))
    columns = x | {key: table[key][rows] for key in ("value", "error", "name")} | {"series": names}
    bars = _make_error_bars(*x.values(), columns["value"], columns["error"], colours)  # type: ignore[call-arg]
    return [bars, make_points(columns, dict(styles.values()), size=5)]


def _plot_yield(
    table: dict[str, np.ndarray], name: str, y: str, title: str, has_legend: bool, width: int = 290
) -> hv.Overlay:
    is_named = table["name"] == name
    model_rows = is_named & (table["source"] == "whole")
    curve = Line(label("whole"), table["energy"][model_rows], table["value"][model_rows], colour("whole"))
    styles = {"training": ("Training events", MUTED), TRUTH: ("Held-out events", colour(TRUTH))}
    rows = np.flatnonzero(is_named & np.isin(table["source"], list(styles)))
    return frame(
        lines([curve], "energy", "value"),
        *(_mark_yields(table, rows, {"energy": table["energy"][rows]}, styles) if len(rows) else ()),
        x=ENERGY,
        y=y,
        title=title,
        logx=True,
        legend="auto" if has_legend else None,
        width=width,
        height=round(width / 1.21),
    )


FIGURES: dict[str, Callable[[Run], Figure | Table]] = {
    "Cross-sections against energy": plot_cross_sections,
    "Leading particle at several energies": leading_spectra,
    "Two-body distances against energy": distances,
    "Two-body events, ten seeds": ensemble,
    "Elastic distances against energy": partial(distances, group="elastic"),
    "Leading-particle distances at high energy": partial(distances, group="leading"),
    "Wasserstein distances": distance_table,
    "Classifier AUC against energy": separation,
    "Multiplicities against energy": yields,
    "Channel shares against energy": channel_shares,
    "Calorimeter energies against energy": plot_energy_shares,
    "Residual nuclei": plot_residual_nuclei,
    "Spectra by kind": spectra,
    "Distance to the training events": closeness,
    "Gradients": gradient_table,
}
