"""The numbers behind a figure, for its download."""

from typing import Any

import holoviews as hv
import numpy as np

from surrogate_core.figures.elements import GUIDE
from surrogate_core.figures.frames import Figure, get_cells
from surrogate_core.figures.tables import Table


def numbers(figure: Figure, title: str = "") -> Table:
    """A row for each bin or point of every frame, under the names of its element's dimensions."""
    parts: list[dict[str, list[Any]]] = []
    for frame, options, _, _ in get_cells(figure):
        for element in frame:
            if element.group != GUIDE and not isinstance(element, hv.HLine | hv.VLine):
                columns = _get_columns(element)
                row_count = len(next(iter(columns.values())))
                context = {"panel": options["title"], "x axis": options["xlabel"], "y axis": options["ylabel"]}
                context["series"] = element.label
                parts.append({name: [value] * row_count for name, value in context.items()} | columns)
    table = {
        name: [
            None if value == "" or value != value else value
            for part in parts
            for value in part.get(name, [None] * len(part["panel"]))
        ]
        for name in dict.fromkeys(name for part in parts for name in part)
    }
    return Table(title, {name: values for name, values in table.items() if any(v is not None for v in values)})


def _get_columns(element: hv.Element) -> dict[str, list[Any]]:
    """Names that end in an underscore serve only the drawing. `duplicate_` marks rows that are drawn a second time."""
    names = [dimension.name for dimension in element.dimensions() if not dimension.name.endswith("_")]
    if isinstance(element, hv.Contours):
        return {
            name: [
                value for path in element.data for value in np.broadcast_to(path[name], len(path[names[0]])).tolist()
            ]
            for name in names
        }
    rows = ~element.dimension_values("duplicate_") if "duplicate_" in element.vdims else slice(None)
    return {name: element.dimension_values(name)[rows].tolist() for name in names}
