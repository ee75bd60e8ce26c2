"""The chart of the residual nuclei of hadron-nucleus collisions."""

from typing import Any

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import make_image
from surrogate_core.figures.frames import MAP_HEIGHT, frame, grid
from surrogate_core.figures.style import DEVIATIONS, label
from surrogate_core.runs import TRUTH, Run

MAX_PULL = 5
_AXES = "N", "Z"


def plot_residual_nuclei(run: Run, energy: float | None = None) -> hv.Layout:
    """Counts by neutron and proton number in held-out events and in as many generated ones, and their pulls.

    With `energy`, of the nearest scored energy, and otherwise of all.
    """
    if not run.has_table("residual nuclei"):
        raise SurrogateError(f"{run.name} has no residual nuclei{' yet' * (run.status == 'running')}.")
    table = run.table("residual nuclei")
    is_selected, suffix = np.ones(len(table["count"]), bool), ""
    if energy is not None:
        nearest = table["energy"][np.abs(table["energy"] - energy).argmin()]
        is_selected, suffix = table["energy"] == nearest, f", {nearest:g} GeV"
    n, z = table["N"][is_selected], table["Z"][is_selected]
    bounds = n.min() - 1.5, z.min() - 1.5, n.max() + 1.5, z.max() + 1.5
    counts = {source: np.zeros((np.ptp(z) + 3, np.ptp(n) + 3)) for source in (TRUTH, "whole")}
    for source, chart in counts.items():
        weight = table["count"][is_selected] * (table["source"][is_selected] == source)
        np.add.at(chart, (z - z.min() + 1, n - n.min() + 1), weight)

    limits = 1, max(2, *(chart.max() for chart in counts.values()))
    images = {
        label(source) + suffix: make_image(
            np.where(chart > 0, chart, np.nan), bounds, _AXES, "nuclei", limits, log=True
        )
        for source, chart in counts.items()
    }
    total = counts["whole"] + counts[TRUTH]
    pull = (counts["whole"] - counts[TRUTH]) / np.sqrt(np.where(total > 0, total, np.nan))
    images["(model − truth) / error"] = make_image(pull, bounds, _AXES, "pull", (-MAX_PULL, MAX_PULL), DEVIATIONS)
    options: dict[str, Any] = {
        "x": "neutron number N",
        "y": "proton number Z",
        "height": MAP_HEIGHT,
        "xlim": bounds[::2],
        "ylim": bounds[1::2],
    }
    return grid(
        [
            frame(image, title=title, square=True, legend=None, linked_axes="xy", **options)
            for title, image in images.items()
        ],
        3,
    )
