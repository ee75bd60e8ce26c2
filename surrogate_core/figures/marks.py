"""A frame's HoloViews elements as the five kinds of mark that `paper` draws."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import holoviews as hv
import numpy as np
from holoviews.plotting.util import process_cmap

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import is_lines, outline_error_bars
from surrogate_core.figures.frames import get_options
from surrogate_core.figures.limits import get_error_ends
from surrogate_core.figures.style import BLUE, DENSITIES, INK


class UnsupportedElementError(SurrogateError):
    """Bokeh draws the element, and `paper` does not."""


class Stroke(NamedTuple):
    """A line, with a gap at each NaN."""

    x: np.ndarray
    y: np.ndarray
    colour: str | None
    dash: str
    width: float
    name: str


class Boxes(NamedTuple):
    left: np.ndarray
    bottom: np.ndarray
    right: np.ndarray
    top: np.ndarray
    colour: np.ndarray
    alpha: np.ndarray
    edge: str | None


class Dots(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    colour: str | None
    alpha: float
    size: float
    marker: str
    name: str


class Texts(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    text: np.ndarray
    colour: np.ndarray
    size: float
    """In pixels."""


class Map(NamedTuple):
    values: np.ndarray
    """Indexed [y, x], from the lower left."""
    bounds: tuple[float, float, float, float]
    """Left, bottom, right and top."""
    palette: Sequence[str]
    limits: tuple[float, float]
    log: bool
    quantity: str


type Mark = Stroke | Boxes | Dots | Texts | Map


def get_marks(element: hv.Element, frame_options: dict[str, Any]) -> Iterator[Mark]:
    options, get_values = get_options(element), element.dimension_values
    colour = options.get("color", options.get("line_color"))  # None takes the next colour of the cycle

    def get_column(option: str, default: Any) -> np.ndarray:
        """An option is one value, or the name of a column."""
        value = options.get(option, default)
        return get_values(value) if isinstance(value, str) and value in element.vdims else np.full(len(element), value)

    def make_stroke(x: Any, y: Any, **overrides: str) -> Stroke:
        style = {"colour": colour, "dash": options.get("line_dash", "solid"), "name": element.label} | overrides
        return Stroke(np.asarray(x, float), np.asarray(y, float), width=options.get("line_width", 2), **style)

    if is_lines(element):
        x, y = (dimension.name for dimension in element.kdims)
        for path in element.data:
            yield make_stroke(path[x], path[y], colour=path["colour_"], dash=path["dash_"], name=path["series"])
    elif isinstance(element, hv.HLine):
        yield make_stroke(frame_options["xlim"], [element.data] * 2)
    elif isinstance(element, hv.VLine):
        yield make_stroke([element.data] * 2, frame_options["ylim"])
    elif type(element) is hv.ErrorBars:
        low, high = get_error_ends(element)
        yield make_stroke(*outline_error_bars(get_values(0), (low + high) / 2, (high - low) / 2))
    elif type(element) is hv.Curve and options.get("interpolation", "linear") == "linear":
        yield make_stroke(get_values(0), get_values(1))
    elif isinstance(element, hv.Rectangles):
        corners = get_values(0), get_values(1), get_values(2), get_values(3)
        yield Boxes(*corners, get_column("color", BLUE), get_column("alpha", 1.0), options.get("line_color"))
    elif isinstance(element, hv.Scatter):
        names = get_values("series") if "series" in element.vdims else np.full(len(element), element.label)
        markers, colours = get_column("marker", "circle"), options.get("cmap", {})
        for name, marker in dict.fromkeys(zip(names.tolist(), markers.tolist(), strict=True)):
            rows = (names == name) & (markers == marker)
            style = (
                colours.get(name, options.get("fill_color", colour)),
                options.get("alpha", 1.0),
                options.get("size", 5),
            )
            yield Dots(get_values(0)[rows], get_values(1)[rows], *style, marker, name)
    elif isinstance(element, hv.Labels):
        size = float(options.get("text_font_size", "12px")[:-2])
        yield Texts(get_values(0), get_values(1), get_values(2), get_column("text_color", INK), size)
    elif type(element) is hv.Image:
        scale = process_cmap(options.get("cmap", DENSITIES)), options.get("clim") or element.range(2)
        log = options.get("cnorm") == "log"
        yield Map(get_values(2, flat=False), element.bounds.lbrt(), *scale, log, element.vdims[0].name)
    else:
        raise UnsupportedElementError(
            f"A PDF, PNG or SVG file cannot hold this {type(element).__name__} element. "
            "Use Curve, Scatter, ErrorBars, Rectangles, Labels, Image, HLine, VLine or `lines`."
        )


def get_legend_entries(marks: Sequence[Mark]) -> list[Stroke | Dots]:
    """The first mark of each name."""
    entries: dict[str, Stroke | Dots] = {}
    for mark in marks:
        if isinstance(mark, Stroke | Dots) and mark.name:
            entries.setdefault(mark.name, mark)
    return list(entries.values())
