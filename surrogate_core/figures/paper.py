"""A figure as a PDF or PNG, through matplotlib in mplhep's style.

HoloViews' own matplotlib backend would need a second set of options on every element, and cannot join a ratio
panel to its histogram. Reading the elements here is also several times faster.
"""

import io
import math
import threading
import warnings
from typing import Any

import holoviews as hv
import matplotlib as mpl
import mplhep
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure as Sheet

from surrogate_core.figures.frames import Figure, Ticks, get_rows, get_slant_height
from surrogate_core.figures.limits import find_limits
from surrogate_core.figures.marks import Boxes, Dots, Map, Mark, Stroke, Texts, get_legend_entries, get_marks
from surrogate_core.figures.style import DASHES

STYLE = mplhep.style.CMS | {
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],  # the second has the sub- and superscripts
    "font.size": 11,
    "text.parse_math": False,  # a name that holds LaTeX stays text
    "axes.unicode_minus": True,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 6),
    "axes.linewidth": 0.9,
    "axes.titlesize": 11,
    "legend.fontsize": 8.5,
    "legend.labelspacing": 0.25,
    "savefig.bbox": "standard",
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in
       {"major.size": 6, "minor.size": 3, "major.pad": 4, "labelsize": 9.5}.items()},
}  # fmt: skip
MARKERS = {"circle": "o", "square": "s", "triangle": "^", "diamond": "D", "x": "x", "cross": "+"}
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
POINT = 0.72
"""A pixel of the page, on paper."""
_STYLING = threading.Lock()  # matplotlib's style is global


def render(figure: Figure, kind: str = "pdf", dpi: int = 100) -> bytes:
    """The content of a `pdf`, `png` or `svg` file."""
    with _STYLING, mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name may be in any script
        file = io.BytesIO()
        _make_sheet(figure).savefig(file, format=kind, dpi=300 if kind == "pdf" else dpi)
    return file.getvalue()


def _make_sheet(figure: Figure) -> Sheet:
    """Margins follow from the labels' lengths, since matplotlib's own layout would draw everything twice."""
    table = get_rows(figure)
    cells = [cell for row in table for cell in row]
    left = max(76, *(30 + 7 * _get_max_length(cell.options["yticks"]) for cell in cells))
    right = 78 if any(isinstance(element, hv.Image) for cell in cells for element in cell.frame) else 16
    width = max(cell.options.get("frame_width") or cell.options["width"] - 92 for cell in cells)
    boxes, top, joined = [], 0.0, False
    for row in table:
        options = row[0].options
        top += 0 if joined else 30 if any(cell.options["title"] for cell in row) else 14
        joined = options["xaxis"] == "bare"
        slant_height = max(get_slant_height(cell.options["xticks"], width) for cell in row)
        margins = (14 if joined else 50) + slant_height + (20 if options["title"] else 0)
        height = options.get("frame_height") or max(cell.options.get("height", 0) for cell in row) - margins
        boxes += [(cell, left + cell.column * (left + width + right), top + height, height) for cell in row]
        top += height + (4 if joined else 48 + slant_height)
    total = (1 + max(cell.column for cell in cells)) * (left + width + right)
    sheet = Sheet((total / 100, top / 100))
    for cell, x, bottom, height in boxes:
        axes = sheet.add_axes((x / total, 1 - bottom / top, width / total, height / top))
        _draw_frame(axes, cell.frame, cell.options, width)
    return sheet


def _get_max_length(ticks: Ticks | None) -> int:
    return max((len(text) for _, text in ticks or ()), default=0)


def _draw_frame(axes: Axes, frame: hv.Overlay, options: dict[str, Any], width: float) -> None:
    for index, side in enumerate("xy"):  # a user's options may leave a limit open, or at zero on a logarithmic axis
        options[f"{side}lim"] = find_limits(list(frame), index, options[f"log{side}"], options[f"{side}lim"])
    axes.set(xscale="log" if options["logx"] else "linear", yscale="log" if options["logy"] else "linear")
    axes.set(xlim=options["xlim"], ylim=options["ylim"], autoscale_on=False)
    drawn = [mark for element in frame for mark in get_marks(element, options)]
    artists = {id(mark): _draw_mark(axes, mark) for mark in drawn}
    for artist in (*axes.lines, *axes.collections):
        artist.set_zorder(2)  # so that they stack in the order of drawing
    axes.set_title(_use_overlines(options["title"]), loc="left", y=1)
    if options["xaxis"] is None:
        axes.set_axis_off()
    is_tall = options.get("height", math.inf) > 200
    axes.set_ylabel(_use_overlines(options["ylabel"]), loc="top" if is_tall else "center")
    if not options["yticks"]:
        axes.yaxis.set_label_coords(-50 / width, axes.yaxis.label.get_position()[1])
    _set_ticks(axes.xaxis, options["xticks"], options["logx"], options["xlim"])
    _set_ticks(axes.yaxis, options["yticks"], options["logy"], options["ylim"])
    if get_slant_height(options["xticks"], width):
        axes.tick_params("x", labelrotation=45, labelrotation_mode="xtick")
    if options["xaxis"] == "bare":
        axes.tick_params(labelbottom=False)
    else:
        axes.set_xlabel(_use_overlines(options["xlabel"]))
    if options["show_legend"] and (entries := get_legend_entries(drawn)):
        location = options["legend_position"].replace("top", "upper").replace("bottom", "lower").replace("_", " ")
        names = [_use_overlines(mark.name) for mark in entries]
        axes.legend([artists[id(mark)] for mark in entries], names, loc=location)


def _use_overlines(text: str) -> str:
    """The first font draws an antiparticle's macron through a tall letter, so that t̄ looks like t."""
    return text.replace("\N{COMBINING MACRON}", "\N{COMBINING OVERLINE}")


def _set_ticks(axis: Axis, ticks: Ticks | None, log: bool, limits: tuple[float, float]) -> None:
    if ticks:
        axis.set_ticks([at for at, _ in ticks], [_use_overlines(text) for _, text in ticks])
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_tick_params(length=0)
        axis.set_view_interval(*limits, ignore=True)
    elif log:
        if limits[1] / limits[0] < 30:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(ticker.FuncFormatter(_format_power))
        axis.set_minor_formatter(ticker.NullFormatter())
    else:
        axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=3))


def _format_power(value: float, _: int | None) -> str:
    power = round(math.log10(value))
    whole = math.isclose(value, 10.0**power) and power not in (0, 1)
    return f"10{str(power).translate(SUPERSCRIPTS)}" if whole else f"{value:g}"


def _draw_mark(axes: Axes, mark: Mark) -> Any:
    match mark:
        case Stroke(x, y, colour, dash, width):
            return axes.plot(
                x, y, color=colour, linestyle=dash if dash in DASHES else "dashed", linewidth=POINT * width
            )[0]
        case Dots(x, y, colour, alpha, size, marker):
            return axes.scatter(x, y, (POINT * size) ** 2, colour, marker=MARKERS.get(marker, "o"), alpha=alpha, lw=0)
        case Boxes(left, bottom, right, top, colours, alphas, edge):
            corners = np.stack([left, bottom, right, bottom, right, top, left, top], 1).reshape(-1, 4, 2)
            boxes = PolyCollection(list(corners), facecolor=colours, alpha=alphas, edgecolor=edge or "none")
            return axes.add_collection(boxes, autolim=False)
        case Texts():
            style: dict[str, Any] = {"ha": "center", "va": "center", "size": POINT * mark.size, "clip_on": True}
            rows = zip(mark.x, mark.y, mark.text, mark.colour, strict=True)
            return [axes.text(x, y, _use_overlines(str(text)), color=colour, **style) for x, y, text, colour in rows]
        case Map():
            return _draw_map(axes, mark)


def _draw_map(axes: Axes, mark: Map) -> None:
    left, bottom, right, top = mark.bounds
    scale = ListedColormap(mark.palette), (LogNorm if mark.log else Normalize)(*mark.limits)
    image = axes.imshow(mark.values, *scale, origin="lower", extent=(left, right, bottom, top), aspect="auto")
    width = axes.bbox.width / axes.figure.dpi * 100
    bar = axes.figure.colorbar(image, axes.inset_axes((1 + 6 / width, 0, 11 / width, 1)))
    bar.set_label(mark.quantity, size=9.5)
    bar.ax.tick_params(length=3)
    bar.minorticks_off()
    if mark.log:
        _set_ticks(bar.ax.yaxis, None, True, bar.ax.get_ylim())
