"""HoloViews plot hooks: the style that no option reaches, and the axis properties that HoloViews sets only once."""

import math
from typing import Any

from bokeh import models

from surrogate_core.figures.style import FONT_SIZE, INK, MUTED

LEFT_MARGIN, MAX_STRETCH = 64, 1.7
_AXIS_STYLE = {
    "axis_label_text_font_style": "normal",
    "axis_label_text_color": INK,
    "axis_label_standoff": 4,
    "axis_line_color": None,
    "major_label_text_color": INK,
    "major_tick_out": 0,
    "minor_tick_in": 3,
    "minor_tick_out": 0,
}
# In a narrow frame a long name is cut at its end, instead of pushing its glyph out of view.
_LEGEND_CSS = ":host { max-width: calc(100% - 10px) }"
_LEGEND_STYLE = {
    "label_text_color": INK,
    "label_text_font_size": FONT_SIZE,
    "label_height": 14,
    "glyph_height": 14,
    "glyph_width": 18,
    "spacing": 0,
    "padding": 3,
    "margin": 5,
    "border_line_color": None,
    "background_fill_alpha": 0.75,
    "stylesheets": [_LEGEND_CSS],
    "click_policy": "none",  # the entries share one renderer
}


def style_plot(plot: Any, _element: Any, linked_axes: str) -> None:
    """A hook of a frame's last element, so that it survives `frame * element`. It acts at the first drawing."""
    if plot.handles.setdefault("styled", False):
        return
    plot.handles["styled"], figure = True, plot.state
    figure.update(output_backend="canvas", outline_line_color=INK, context_menu=None)
    _set_borders(plot)
    # A grid without lines is still serialized, and gets a view of its own.
    figure.center = [item for item in figure.center if not isinstance(item, models.Grid) or item.grid_line_color]
    figure.title.update(text_color=INK, text_font_style="normal", standoff=3)
    figure.js_on_event("doubletap", models.CustomJS(code="cb_obj.origin.reset.emit()"))
    for side, axis in (("x", figure.xaxis[0]), ("y", figure.yaxis[0])):
        axis.update(**_AXIS_STYLE)
        if side not in linked_axes:
            getattr(figure, f"{side}_range").tags = []  # HoloViews links the ranges whose tags match
    for legend in figure.legend:
        legend.update(**_LEGEND_STYLE)


def _set_borders(plot: Any) -> None:
    """HoloViews restores its own at a DynamicMap's first update, which would make Bokeh lay out the whole page."""
    left, right = (LEFT_MARGIN, 14) if plot.yaxis and not plot.frame_width else (4, 4)  # so that frames line up
    plot.state.update(min_border_left=left, min_border_right=right, min_border_top=6, min_border_bottom=8)
    plot.state.lod_threshold = None


def hide_plot(plot: Any, _element: Any) -> None:
    plot.state.update(visible=False, output_backend="canvas")


def update_axes(plot: Any, _overlay: Any, default_width: int) -> None:
    """A hook of the frame, which makes scales and ticks follow each frame of a DynamicMap."""
    figure = plot.state
    _set_borders(plot)
    if plot.frame_width:
        figure.sizing_mode = None  # Bokeh warns of a `fixed` plot that has only a frame size
    elif plot.width == default_width:  # a width that the user has set stays fixed
        figure.update(sizing_mode="stretch_width", max_width=round(MAX_STRETCH * default_width))
    for side, axis, length in (("x", figure.xaxis[0], plot.width), ("y", figure.yaxis[0], plot.height)):
        log, has_ticks = getattr(plot, f"log{side}"), bool(getattr(plot, f"{side}ticks"))
        axis.update(major_tick_line_color=INK, minor_tick_line_color=MUTED, major_tick_in=0 if has_ticks else 7)
        decades = _find_decades(getattr(figure, f"{side}_range")) if log else None
        if plot.handles.get(f"{side}_mode") == (log, has_ticks, decades):
            continue
        plot.handles[f"{side}_mode"] = log, has_ticks, decades
        if isinstance(getattr(figure, f"{side}_scale"), models.LogScale) != log:
            setattr(figure, f"{side}_scale", models.LogScale() if log else models.LinearScale())
        if not has_ticks:
            axis.update(ticker=_make_ticker(log, decades, length), major_label_overrides={})
        if not getattr(plot, f"{side}formatter"):
            powers = log and not decades
            axis.formatter = (
                models.LogTickFormatter(min_exponent=2) if powers else models.PrintfTickFormatter(format="%.7g")
            )
    if not plot.xrotation:
        figure.xaxis[0].major_label_orientation = "horizontal"


def _find_decades(axis_range: Any) -> range | None:
    """The powers of ten around a logarithmic range of about two decades, which Bokeh would tick in equal steps."""
    low, high = sorted(math.log10(end) for end in (axis_range.start, axis_range.end))
    return range(math.floor(low), math.floor(high) + 1) if 0.7 < high - low < 2.3 else None


def _make_ticker(log: bool, decades: range | None, length: int) -> models.Ticker:
    if decades:
        ticks, minor_ticks = (
            [n * 10.0**power for power in decades for n in steps] for steps in ((1, 2, 5), range(3, 10))
        )
        return models.FixedTicker(ticks=ticks, minor_ticks=minor_ticks)
    tick_count = 4 if length < 250 else 5 if length < 380 else 6
    return (models.LogTicker if log else models.BasicTicker)(desired_num_ticks=tick_count)
