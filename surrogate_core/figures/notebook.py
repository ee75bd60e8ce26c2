"""Figures in a notebook: pictures by default, which show offline, untrusted and in any viewer."""

import sys
from base64 import b64encode
from contextlib import suppress
from html import escape
from typing import Any

import holoviews as hv

from surrogate_core.figures.embedding import read_bokeh_script, serialize_figure
from surrogate_core.figures.frames import Figure, get_size, is_figure
from surrogate_core.figures.marks import UnsupportedElementError


def show(*items: Any, interactive: bool = False) -> None:
    """Display figures, tables and text. An `interactive` figure has hover and zoom, and carries 1.6 MB of BokehJS."""
    from IPython.display import display

    for item in items:
        if is_figure(item):
            display(_make_page(item) if interactive else _make_picture(item), raw=True)
        else:
            display(item)


def register_formatter() -> None:
    """Make one of our figures display itself at the end of a cell, unless the user has loaded HoloViews' display."""

    def format_figure(item: Figure) -> Any:
        return _make_picture(item) if is_figure(item) and not hv.extension._loaded else item._repr_mimebundle_()

    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if shell:
        for kind in (hv.Overlay, hv.Layout):
            shell.display_formatter.mimebundle_formatter.for_type(kind, format_figure)


def _make_picture(figure: Figure) -> dict[str, str]:
    from surrogate_core.figures.paper import render  # matplotlib takes a second to import

    with suppress(UnsupportedElementError):
        return {"image/png": b64encode(render(figure, "png")).decode(), "text/plain": "<figure>"}
    return _make_page(figure)


def _make_page(figure: Figure) -> dict[str, str]:
    """In an iframe, which needs no notebook extension."""
    draw = f"Bokeh.embed.embed_item({serialize_figure(figure)}, 'figure')"
    page = f'<!DOCTYPE html><div id="figure"></div><script>{read_bokeh_script()}</script><script>{draw}</script>'
    style = f"width:100%;height:{get_size(figure)[1] + 56}px;border:0;background:white"
    return {"text/html": f'<iframe srcdoc="{escape(page)}" style="{style}"></iframe>', "text/plain": "<figure>"}
