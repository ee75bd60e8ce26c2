"""How near generated events lie to the training events."""

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import Line, lines
from surrogate_core.figures.frames import frame
from surrogate_core.figures.style import colour, label
from surrogate_core.runs import Run


def closeness(run: Run) -> hv.Overlay:
    """A model that copied its training events would lie to the left of the held-out events."""
    if not run.has_table("closeness") or not len((table := run.table("closeness"))["distance"]):
        raise SurrogateError(f"{run.name} has not measured the distance to its training events.")
    shares = np.geomspace(1e-3, 1, 80)
    weight, curves = np.abs(table.get("weight", np.ones(len(table["distance"])))), []
    for source in dict.fromkeys(table["source"]):
        rows = table["source"] == source
        distances = np.quantile(table["distance"][rows], shares, weights=weight[rows], method="inverted_cdf")
        curves.append(Line(label(source), distances, shares, colour(source)))
    x, y = "distance to the nearest training event", "share of events that lie nearer"
    return frame(lines(curves, "distance", "share"), x=x, y=y, logx=True, logy=True, legend="top_left")
