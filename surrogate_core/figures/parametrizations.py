"""The coordinates that each flow sees, and how far its events break the mass shell and the pT balance."""

from collections.abc import Callable, Sequence
from typing import Any

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import Line, lines, outline_histogram
from surrogate_core.figures.frames import FRAMES_PER_LEGEND, Figure, frame, grid
from surrogate_core.figures.style import assign_dash_styles, colour, label
from surrogate_core.figures.tables import Table
from surrogate_core.runs import TRUTH, Run

VIOLATIONS = {"pt_imbalance": "net pT", "mass_error": "largest error of a mass"}
ROUNDING_GEV = 1e-3


def list_generator_variants(run: Run) -> list[str]:
    """The unrefined flows."""
    return [name for name in run.record.variants if run.has_table(f"coordinates {name}")]


def coordinates(run: Run, variant: str | None = None) -> hv.Layout:
    """Every feature of one flow, before standardisation: truth, and the flow's events encoded again."""
    name = _select_variants(run, None if variant is None else [variant])[-1]
    table = run.table(f"coordinates {name}")
    frames: list[hv.Overlay] = []
    for coordinate in dict.fromkeys(table["coordinate"]):
        rows = table["coordinate"] == coordinate
        edges = np.append(table["low"][rows], table["high"][rows][-1])
        curves = [
            Line(label(shown), *outline_histogram(edges, table[side][rows]), colour(shown))
            for side, shown in (("truth", TRUTH), ("generated", name))
        ]
        drawn = lines(curves, "value", "share", width=1.5)
        legend = None if len(frames) % FRAMES_PER_LEGEND else "auto"
        frames.append(frame(drawn, x=coordinate, y="share", ylim=(0, None), legend=legend, width=290, height=240))
    return grid(frames, 4)


def violations(run: Run, variants: Sequence[str] | None = None) -> hv.Layout:
    """The share of events that break a constraint by more than a given amount. A flow that keeps it lies at zero."""
    names, amounts, frames = _select_variants(run, variants), np.geomspace(10 * ROUNDING_GEV, 1e4, 100), []
    tables, colours = [run.table(f"violations {name}") for name in names], [colour(name, names) for name in names]
    for key, text in VIOLATIONS.items():
        curves = [
            Line(
                label(name),
                amounts,
                1 - np.searchsorted(np.sort(table[key]), amounts, "right") / len(table[key]),
                *look,
            )
            for name, table, *look in zip(names, tables, colours, assign_dash_styles(colours), strict=True)
        ]
        drawn = lines(curves, "amount", "share")
        frames.append(frame(drawn, x=f"{text} [GeV]", y="share of events beyond", logx=True, ylim=(-0.03, 1.03)))
    return grid(frames)


def violations_table(run: Run, variants: Sequence[str] | None = None) -> Table:
    names = _select_variants(run, variants)
    diagnostics = [run.record.variants[name].diagnostics for name in names]
    columns: dict[str, list[Any]] = {
        "variant": [label(name) for name in names],
        "features": [len(set(run.table(f"coordinates {name}")["coordinate"])) for name in names],
    }
    for key, text in VIOLATIONS.items():
        medians = [float(item[key] or 0) for item in diagnostics]
        columns[f"{text} [GeV]"] = [median if median > ROUNDING_GEV else 0 for median in medians]
    columns["share inside the cuts"] = [item["efficiency"] for item in diagnostics]
    note = "Medians over events; 0 means below 1 MeV. Events outside the cuts are removed before any score."
    return Table("Mass shell and pT balance", columns, note, [colour(name, names) for name in names])


def _select_variants(run: Run, variants: Sequence[str] | None) -> list[str]:
    held = list_generator_variants(run)
    names = held if variants is None else [name for name in variants if name in held]
    if not names:
        raise SurrogateError(f"{run.name} compares no parametrizations. The studies two_jet and three_jet do.")
    return names


FIGURES: dict[str, Callable[[Run], Figure | Table]] = {
    "The coordinates of a flow": coordinates,
    "Broken constraints": violations,
    "Mass shell and pT balance": violations_table,
}
