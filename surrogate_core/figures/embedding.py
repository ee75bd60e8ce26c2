"""A figure inside an HTML file that fetches nothing."""

import json

import holoviews as hv
from bokeh.embed import json_item
from bokeh.util.paths import bokehjs_path

from surrogate_core.figures.frames import Figure


def serialize_figure(figure: Figure) -> str:
    """JSON for `Bokeh.embed.embed_item`. It has no literal `<`, so no name can end the script element that holds it."""
    return json.dumps(json_item(hv.render(figure, backend="bokeh")), separators=(",", ":")).replace("<", "\\u003c")


def read_bokeh_script() -> str:
    """BokehJS alone. Bokeh's inline resources would add Panel's, which load further files."""
    return (bokehjs_path() / "js" / "bokeh.min.js").read_text(encoding="utf-8")
