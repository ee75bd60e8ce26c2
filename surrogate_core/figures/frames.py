"""A figure is a frame, which is an Overlay on one pair of axes, or a Layout of frames."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import groupby, zip_longest
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

import holoviews as hv

from surrogate_core.figures.elements import Line, is_lines, lines, set_options
from surrogate_core.figures.hooks import hide_plot, style_plot, update_axes
from surrogate_core.figures.limits import Limits, Scale, find_limits, place_legend
from surrogate_core.figures.style import FONT_SIZE

__all__ = ["Figure", "Line", "frame", "grid", "lines"]

Figure: TypeAlias = hv.Overlay | hv.Layout  # noqa: UP040 (isinstance refuses a `type` alias)
Ticks = Sequence[tuple[float, str]]
WIDTH, HEIGHT = 400, 320
"""Of a frame, in pixels on a page and hundredths of an inch on paper."""
MIN_WIDTH_FRACTION = 0.8
"""A legend stays clear of the curves down to this fraction of the frame's width."""
FRAMES_PER_LEGEND = 8
"""Small frames share a legend. This many fit on a slide of the report, so each slide has one."""
MAP_HEIGHT = 272
MAP_MARGINS = 116, 72
"""The width and height that axes, title and colour bar add to a square frame."""
TEX_BREAK = "\N{ZERO WIDTH SPACE}"
_GAP = "Gap"
# Not 13px, Bokeh's default, which a document's theme would override.
_FONT_SIZES = {"title": "13.5px", "labels": "13.5px", "ticks": FONT_SIZE, "legend": FONT_SIZE, "clabel": FONT_SIZE}


class Cell(NamedTuple):
    frame: hv.Overlay
    options: dict[str, Any]
    row: int
    column: int


def frame(
    *elements: hv.Element,
    x: str = "",
    y: str = "",
    title: str = "",
    logx: bool = False,
    logy: bool = False,
    xlim: Limits | None = None,
    ylim: Limits | None = None,
    xticks: Ticks | None = None,
    yticks: Ticks | None = None,
    square: bool = False,
    legend: str | None = "auto",
    width: int = WIDTH,
    height: int = HEIGHT,
    attached: bool = False,
    linked_axes: str = "",
    show_axes: bool = True,
) -> hv.Overlay:
    """One pair of axes. An `attached` frame leaves its x axis to the frame below it.

    `legend` is a corner such as `bottom_left`. With `auto` it takes an upper one, and the y axis grows to keep it free.
    In a grid, `linked_axes` (`x` or `xy`) zoom with those frames whose first elements have the same dimensions.
    """
    xlim, ylim = find_limits(elements, 0, logx, xlim), find_limits(elements, 1, logy, ylim)
    if legend == "auto":
        x_scale = Scale(*xlim, logx, MIN_WIDTH_FRACTION * width - 80)
        legend, top = place_legend(elements, x_scale, Scale(*ylim, logy, height - (14 if attached else 50)))
        ylim = ylim[0], top
    slant_height = get_slant_height(xticks, width - 92)
    options: dict[str, Any] = {
        "xlabel": _escape_tex(x),
        "ylabel": _escape_tex(y),
        "title": _escape_tex(title).replace("{", "{{").replace("}", "}}"),  # HoloViews formats a title
        "logx": logx,
        "logy": logy,
        "xlim": xlim,
        "ylim": ylim,
        "xticks": [(float(value), _escape_tex(text)) for value, text in xticks] if xticks else None,
        "yticks": [(float(value), _escape_tex(text)) for value, text in yticks] if yticks else None,
        "xrotation": 45 if slant_height else 0,
        "xaxis": "bare" if attached else "bottom",
        "fontsize": _FONT_SIZES,
        "toolbar": None,
        "default_tools": ["box_zoom", "reset"],
        "active_tools": ["box_zoom"],
        "framewise": True,
    }
    if not show_axes:
        options |= {"xaxis": None, "yaxis": None, "show_frame": False}
    if square:
        options |= dict.fromkeys(("frame_width", "frame_height"), height - MAP_MARGINS[1])
    else:
        options |= {"width": width, "height": height + slant_height + (20 if title else 0)}
    # `*` drops an Overlay's own options, and HoloViews takes those that it lacks from its elements.
    corner = {"legend_position": legend or "top_right"}
    layer_options = [_get_layer_options(item, corner) for item in elements]
    options["default_tools"] += layer_options[0].get("default_tools", [])
    layer_options[0] |= options
    layer_options[-1] |= {"hooks": [partial(style_plot, linked_axes=linked_axes)]}
    layers = [
        _copy_layer(item).options(backend="bokeh", clone=False, **extra)
        for item, extra in zip(elements, layer_options, strict=True)
    ]
    own = corner | {"show_legend": legend is not None}
    hook = partial(update_axes, default_width=width)
    return hv.Overlay(layers).options(backend="bokeh", clone=False, hooks=[hook], **own)


def grid(figures: Iterable[Figure], columns: int = 3) -> hv.Layout:
    """Frames side by side, or stacks of them, such as ratio plots."""
    stacks = [get_frames(figure) for figure in figures]
    columns = max(1, min(columns, len(stacks)))
    items: list[hv.Overlay | None] = []
    for start in range(0, len(stacks), columns):
        row = stacks[start : start + columns]
        for level in zip_longest(*row, *[()] * (columns - len(row))):
            items += level
    while items[-1] is None:
        items.pop()
    items = [_make_gap() if item is None else item for item in items]
    return hv.Layout(items).cols(columns).options(backend="bokeh", clone=False, toolbar=None, merge_tools=False)


def is_figure(item: object) -> bool:
    """Whether `item` comes from `frame` or `grid`, with whatever the user has overlaid on it."""

    def is_frame(part: object) -> bool:
        layers = list(part) if isinstance(part, hv.Overlay) else []
        hooks = (hook for layer in layers for hook in get_options(layer).get("hooks", ()))
        return any(hook is hide_plot or getattr(hook, "func", None) is style_plot for hook in hooks)

    parts = list(item) if isinstance(item, hv.Layout) else [item]
    return bool(parts) and all(map(is_frame, parts))


def get_frames(figure: Figure) -> list[hv.Overlay]:
    return [figure] if isinstance(figure, hv.Overlay) else [item for item in figure if not _is_gap(item)]


def get_cells(figure: Figure) -> list[Cell]:
    """The frames of a figure with their options and positions, row by row."""
    items, columns = ([figure], 1) if isinstance(figure, hv.Overlay) else (list(figure), figure.shape[1])
    frames = ((index, item) for index, item in enumerate(items) if not _is_gap(item))
    return [Cell(item, get_frame_options(item), *divmod(index, columns)) for index, item in frames]


def get_rows(figure: Figure) -> list[list[Cell]]:
    return [list(row) for _, row in groupby(get_cells(figure), lambda cell: cell.row)]


def split_stacks(figure: Figure) -> list[Figure]:
    """The plots of a grid, row by row: each frame alone, or with the one to which it is attached."""
    stacks: dict[tuple[int, int], list[hv.Overlay]] = {}
    attached: dict[int, tuple[int, int]] = {}
    for cell in get_cells(figure):
        position = attached.pop(cell.column, (cell.row, cell.column))
        stacks.setdefault(position, []).append(cell.frame)
        if cell.options["xaxis"] == "bare":
            attached[cell.column] = position
    return [grid(frames, 1) if frames[1:] else frames[0] for frames in stacks.values()]


def get_size(figure: Figure) -> tuple[int, int]:
    """The width and height in pixels, before any stretching."""
    rows = [[_get_frame_size(cell.options) for cell in row] for row in get_rows(figure)]
    return max(sum(width for width, _ in row) for row in rows), sum(max(height for _, height in row) for row in rows)


def get_structure(figure: Figure) -> Hashable:
    """What a DynamicMap cannot change. A figure can replace one of equal structure in place."""

    def describe_layer(layer: hv.Element) -> tuple[object, ...]:
        options = get_options(layer)
        colour_bar = (options.get("cnorm"), layer.vdims[0].name) if options.get("colorbar") else None
        return (
            type(layer),
            layer.group,
            layer.label,
            options.get("show_legend"),
            "hover_tooltips" in options,
            colour_bar,
        )

    return tuple(
        (row, column, _get_frame_size(options), options["xaxis"], options["show_legend"], *map(describe_layer, item))
        for item, options, row, column in get_cells(figure)
    )


def get_options(item: hv.Overlay | hv.Element) -> dict[str, Any]:
    """The Bokeh options set on a frame or an element, without HoloViews' defaults."""
    groups = (hv.Store.lookup_options("bokeh", item, group, defaults=False) for group in ("plot", "style"))
    return {name: value for group in groups for name, value in group.kwargs.items()}


def get_frame_options(item: hv.Overlay) -> dict[str, Any]:
    """The options that HoloViews draws the axes with, and their texts as they were given."""
    options: dict[str, Any] = {"legend_position": "top_right"}
    for layer in reversed(list(item)):
        options |= get_options(layer)
    options |= {"show_legend": True} | get_options(item)
    options["title"] = options["title"].replace("{{", "{").replace("}}", "}")
    for name in ("title", "xlabel", "ylabel"):
        options[name] = options[name].replace(TEX_BREAK, "")
    for name in ("xticks", "yticks"):
        if isinstance(options[name], list):
            ticks = (tick if isinstance(tick, tuple) else (tick, f"{tick:g}") for tick in options[name])
            options[name] = [(value, text.replace(TEX_BREAK, "")) for value, text in ticks]
        else:
            options[name] = None
    return options


def get_slant_height(ticks: Ticks | None, width: float) -> int:
    """The height that tick labels need if they are too long to stand side by side on `width` pixels, or else 0."""
    max_length = max((len(text) for _, text in ticks or ()), default=0)
    return round(4.2 * max_length) if 7.5 * max_length * len(ticks or ()) > width else 0


def _get_layer_options(element: hv.Element, legend_options: dict[str, str]) -> dict[str, Any]:
    """An element that was not made in `elements` gets hover, and no tools of its own."""
    options: dict[str, Any] = dict(legend_options) if isinstance(element, hv.Contours | hv.Scatter) else {}
    if "default_tools" not in get_options(element):
        has_hover = isinstance(element, hv.Curve | hv.Scatter | hv.Rectangles | hv.Image)
        options["default_tools"] = ["hover"] if has_hover else []
    return options


def _copy_layer(element: hv.Element) -> hv.Element:
    """A DynamicMap skips a layer whose `plot_id` is unchanged. By default that is a memory address, which a dataset's
    clone keeps after its original is freed, so the next figure's layer could get the same one and never be drawn.
    """
    if not isinstance(element, hv.Dataset):
        return element.clone()
    data = element.data if is_lines(element) else None  # or HoloViews would convert them from `LineInterface`
    return element.clone(data, link=False, plot_id=uuid4().int)


def _make_gap() -> hv.Overlay:
    """An empty cell. `hv.Empty` would break both `layout * element` and a DynamicMap."""
    options = {"hooks": [hide_plot], "axiswise": True, "toolbar": None, "width": 1, "height": 1}
    return hv.Overlay([set_options(hv.Curve([], group=_GAP), **options)])


def _is_gap(item: hv.Overlay) -> bool:
    return any(layer.group == _GAP for layer in item)


def _get_frame_size(options: dict[str, Any]) -> tuple[int, int]:
    if "frame_width" in options and "frame_height" in options:
        return options["frame_width"] + MAP_MARGINS[0], options["frame_height"] + MAP_MARGINS[1]
    return options["width"], options["height"]


def _escape_tex(text: str) -> str:
    """Bokeh typesets what lies between TeX's delimiters. A zero-width space within them keeps it text."""
    return re.sub(r"\$(?=\$)|\\(?=[][()])", f"\\g<0>{TEX_BREAK}", str(text))
