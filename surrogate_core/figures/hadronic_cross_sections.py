"""The hadronic paper's Fig. 1: total and elastic cross-sections against the beam energy."""

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import Line, lines, make_points, mark_as_guide, outline_error_bars
from surrogate_core.figures.frames import frame
from surrogate_core.figures.style import AMBER, BLUE, INDIGO, RED, truncate_text
from surrogate_core.runs import Run

_CURVE_COLOURS = {"total": INDIGO, "elastic": RED}
_POINT_COLOURS = {"total": BLUE, "elastic": AMBER}


def plot_cross_sections(run: Run) -> hv.Overlay:
    """The simulator's cross-sections as the models interpolate them, over any measurements that the run was given."""
    layers: list[hv.Element] = _mark_measurements(run.table("measurements")) if run.has_table("measurements") else []
    if run.has_table("cross-sections"):
        table = run.table("cross-sections")
        curves = [
            Line(
                f"Simulator, {quantity}", table["energy"], np.where(table[quantity] > 0, table[quantity], np.nan), shade
            )
            for quantity, shade in _CURVE_COLOURS.items()
        ]
        layers.append(lines(curves, "energy", "cross-section", 1.5))
    if not layers:
        raise SurrogateError(f"{run.name} has no cross-sections, because its events record none.")
    return frame(
        *layers, x="beam kinetic energy [GeV]", y="cross-section [mb]", logx=True, logy=True, width=760, height=420
    )


def _mark_measurements(table: dict[str, np.ndarray]) -> list[hv.Element]:
    bars, colours = [], {}
    names = np.array(
        [
            f"Measured, {key} ({truncate_text(file, 32)})"
            for key, file in zip(table["quantity"], table["file"], strict=True)
        ]
    )
    # An error bar that reaches zero has no end on a logarithmic axis.
    drawn_error = np.minimum(table["error"], 0.9 * table["value"])
    for name, quantity in dict(zip(names.tolist(), table["quantity"], strict=True)).items():
        rows, colours[name] = names == name, _POINT_COLOURS[quantity]
        outline = outline_error_bars(table["energy"][rows], table["value"][rows], drawn_error[rows])
        bars.append(Line("", *outline, colours[name]))
    columns = {"energy": table["energy"], "cross-section": table["value"], "error": table["error"], "series": names}
    return [mark_as_guide(lines(bars, width=0.6)), make_points(columns, colours, size=4)]
