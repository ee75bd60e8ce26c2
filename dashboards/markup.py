"""HTML panes and style sheets. Panel's components have shadow trees, so each needs its own sheets."""

import logging
from collections.abc import Sequence
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import panel as pn

from surrogate_core.errors import SurrogateError


@cache
def read_asset(name: str) -> str:
    return (Path(__file__).parent / "assets" / name).read_text(encoding="utf-8")


def create_html_pane(html: str = "", **params: Any) -> pn.pane.HTML:
    """`html` must have been escaped."""
    defaults = {"margin": 0, "sizing_mode": "stretch_width", "stylesheets": [read_asset("text.css")]}
    return pn.pane.HTML(html, disable_math=True, **defaults | params)


def create_layout(*objects: Any, css_classes: list[str], **params: Any) -> pn.Column:
    """A container that layout.css arranges. Unlike `FlexBox`, it keeps its other children when one comes or goes."""
    style = [read_asset("layout.css")]
    return pn.Column(*objects, css_classes=css_classes, stylesheets=style, sizing_mode="stretch_width", **params)


def arrange_children(layout: pn.Column, children: Sequence[Any]) -> None:
    """Show `children` in this order. Moving a plot in the DOM costs as much as making it, so CSS does the ordering."""
    for index, child in enumerate(children):
        if child.styles.get("order") != str(index):
            child.styles = child.styles | {"order": str(index)}
    objects = list(dict.fromkeys([*(child for child in layout.objects if child in children), *children]))
    if objects != layout.objects:
        layout.objects = objects


def create_button(label: str, *css_classes: str) -> pn.widgets.Button:
    return pn.widgets.Button(
        label=label, css_classes=list(css_classes), margin=0, stylesheets=[read_asset("controls.css")]
    )


def format_notice(text: str, css_class: str = "notice") -> str:
    return f'<p class="{css_class}">{escape(text)}</p>'


def format_error(error: Exception) -> str:
    if isinstance(error, SurrogateError):
        return format_notice(str(error), "problem")
    logging.getLogger(__name__).error("A view could not be drawn.", exc_info=error)
    return format_notice(f"This cannot be drawn, and the run may be damaged: {error!r}", "problem")


def format_pill(text: str) -> str:
    return f'<span class="pill {escape(text)}">{escape(text)}</span>'
