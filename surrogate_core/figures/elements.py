"""The layers of a frame. Each holds any number of series, since HoloViews' cost is per element."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import holoviews as hv
import holoviews.plotting.bokeh  # registers the options that elements take
import numpy as np
from numpy.typing import ArrayLike
from param.parameterized import edit_constant

from surrogate_core.figures.line_data import LineInterface
from surrogate_core.figures.style import DASHES, DENSITIES, FONT_SIZE

GUIDE = "Guide"
"""The group of an element that has no hover and is no part of the figure's numbers."""
_COLOUR_BAR_STYLE = {
    "width": 9,
    "padding": 4,
    "label_standoff": 3,
    "bar_line_color": None,
    "major_tick_line_color": None,
    "title_text_font_style": "normal",
    "title_standoff": 2,
}

# `.opts` and `hv.opts` need a current backend. One that the user has loaded stays current.
hv.Store.set_current_backend(hv.Store.current_backend if hv.Store.current_backend in hv.Store.renderers else "bokeh")


class Line(NamedTuple):
    name: str
    x: ArrayLike
    y: ArrayLike
    colour: str
    dash: str = DASHES[0]


def lines(items: Sequence[Line], x: str = "x", y: str = "y", width: float = 2, hover: bool = True) -> hv.Contours:
    """Lines with a gap at each NaN. They have a legend if every one has a name."""
    paths = [
        {x: np.asarray(line.x, float), y: np.asarray(line.y, float)}
        | {"series": line.name, "colour_": line.colour, "dash_": line.dash}
        for line in items
    ]
    options: dict[str, Any] = {"color": "colour_", "line_dash": "dash_", "line_width": width}
    if all(line.name for line in items):
        options |= {"color": "series", "cmap": {line.name: line.colour for line in items}, "show_legend": True}
        if hover:
            options["hover_tooltips"] = [("series", "@series"), (x, "$snap_x"), (y, "$snap_y")]
    if len({line.dash for line in items}) == 1:
        options["line_dash"] = items[0].dash
    # HoloViews spends milliseconds on each dimension of a Contours element, so only those in use are declared.
    value_dimensions = [
        _make_dimension(name, ()) for name in ("series", "colour_", "dash_") if name in options.values()
    ]
    key_dimensions = [_make_dimension(name, np.concatenate([path[name] for path in paths])) for name in (x, y)]
    element = hv.Contours(paths, key_dimensions, value_dimensions, datatype=[LineInterface.datatype])
    return set_options(element, **options)


def is_lines(element: hv.Element) -> bool:
    """Whether `element` comes from `lines`."""
    return isinstance(element, hv.Contours) and all(isinstance(path, dict) and "dash_" in path for path in element.data)


def make_points(columns: Mapping[str, ArrayLike], colours: Mapping[str, str] | str, **options: Any) -> hv.Scatter:
    """Markers at the first two `columns`. A mapping of `colours` goes by the column `series`, and gives a legend."""
    x, *others = (_make_dimension(name, values) for name, values in columns.items())
    element = hv.Scatter(dict(columns), x, others, datatype=["dictionary"])
    if isinstance(colours, str):
        options |= {"fill_color": colours}
    else:
        options |= {"fill_color": "series", "cmap": dict(colours), "show_legend": True}
    tooltips = [name for name in columns if not name.endswith("_")]
    return set_options(element, **{"line_color": None, "size": 6, "hover_tooltips": tooltips} | options)


def make_boxes(columns: Mapping[str, ArrayLike], x_label: str | None = None, **options: Any) -> hv.Rectangles:
    """The first four `columns` are left, bottom, right and top, and `colour_` is the fill.

    `x_label` labels the first dimension, by which a grid links x axes.
    """
    dimensions = [
        _make_dimension(name, values, None if index else x_label)
        for index, (name, values) in enumerate(columns.items())
    ]
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    element = hv.Rectangles(arrays, dimensions[:4], dimensions[4:], datatype=["dictionary"])
    return set_options(element, color="colour_", **options)


def make_labels(x: ArrayLike, y: ArrayLike, texts: ArrayLike, colours: ArrayLike, **options: Any) -> hv.Element:
    columns = {"x": np.asarray(x), "y": np.asarray(y), "text": np.asarray(texts), "colour_": np.asarray(colours)}
    element = hv.Labels(columns, ["x", "y"], ["text", "colour_"], datatype=["dictionary"])
    return mark_as_guide(set_options(element, **{"text_color": "colour_", "text_font_size": FONT_SIZE} | options))


def make_image(
    values: np.ndarray,
    bounds: tuple[float, float, float, float],
    axes: tuple[str, str],
    quantity: str,
    limits: tuple[float, float],
    palette: Sequence[str] = DENSITIES,
    log: bool = False,
) -> hv.Image:
    """A map of `values[y, x]` with its colour bar. `bounds` are left, bottom, right and top."""
    image = hv.Image(values[::-1].astype(np.float32), list(axes), quantity, bounds=bounds)
    scale = {"cmap": list(palette), "clim": limits, "cnorm": "log" if log else "linear"}
    return set_options(image, **scale, colorbar=True, colorbar_opts=dict(_COLOUR_BAR_STYLE), tools=["hover"])


def set_options[T: hv.Element](element: T, **options: Any) -> T:
    """Like `.opts`, in place and for Bokeh, with the defaults that all layers share."""
    defaults = {"framewise": True, "default_tools": [], "show_legend": False}
    return element.options(backend="bokeh", clone=False, **defaults | options)


def mark_as_guide[T: hv.Element](element: T) -> T:
    with edit_constant(element):  # `relabel` would clone the element, which takes milliseconds
        element.group = GUIDE
    return element


def _make_dimension(name: str, values: ArrayLike, label: str | None = None) -> hv.Dimension:
    """With a range, for which HoloViews would otherwise scan `values` several times in each drawing.

    Text has no range, and any finite one spares that scan.
    """
    array = np.asarray(values)
    finite = array[np.isfinite(array)] if array.dtype.kind in "fiu" else ()
    return hv.Dimension(name, label=label or name, range=(np.min(finite), np.max(finite)) if len(finite) else (0, 1))


def outline_histogram(edges: ArrayLike, values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(edges, 2)[1:-1], np.repeat(values, 2)


def outline_error_bars(x: ArrayLike, y: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vertical bars as one line with gaps."""
    return np.repeat(x, 3), np.column_stack([y - error, y + error, np.full(np.shape(x), np.nan)]).ravel()
