"""The boxes of a page: a figure, a table or some text, with its downloads."""

import secrets
from collections.abc import Callable, Iterator
from html import escape
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

import holoviews as hv
import panel as pn
from holoviews.core.data import disable_pipeline

from surrogate_core.figures import tables

from .markup import create_html_pane, create_layout, format_error, read_asset
from .plots import LivePlot, TapHandler

Width = Literal["whole", "wide", "half", "narrow"]
FIGURE_FORMATS, TABLE_FORMATS = {"pdf": "PDF", "png": "PNG", "csv": "CSV"}, {"csv": "CSV", "tex": "LaTeX"}

OPEN_CARDS: "WeakValueDictionary[str, Card]" = WeakValueDictionary()
"""By the identifier in their download links."""


class CardSpec(NamedTuple):
    """A card shows `function(*arguments)`, which is called again only if either has changed."""

    title: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    hint: str = ""
    width: Width = "whole"
    on_tap: TapHandler | None = None


class Card(pn.viewable.Viewer):
    def __init__(self, key: str, spec: CardSpec) -> None:
        super().__init__()
        self.key, self._identifier = key, secrets.token_hex(8)
        self.view = ""
        """The value of the query's key `view` when the card was last shown."""
        self._spec: CardSpec | None = None
        self._steps: Iterator[None] | None = None
        self.content: Any = None
        """A figure, a table or a text. None if it cannot be drawn."""
        self.formats: dict[str, str] = {}
        self._body = ""
        self._text = create_html_pane(stylesheets=[tables.STYLE, read_asset("text.css")])
        self._plot: LivePlot | None = None
        self._on_tap = spec.on_tap
        self.layout = create_layout(self._text, css_classes=["card", spec.width, key])
        self._update_text(spec)
        OPEN_CARDS[self._identifier] = self

    def __panel__(self) -> pn.Column:
        return self.layout

    def is_current(self, spec: CardSpec) -> bool:
        return self._spec == spec and self._steps is None

    def advance_drawing(self, spec: CardSpec) -> bool:
        """Do the next step towards showing `spec`. Returns whether that drew plots."""
        previous, self._spec = self._spec, spec
        if previous is None or (previous.function, previous.arguments) != (spec.function, spec.arguments):
            self._steps = self._draw_content(spec)
        has_drawn = self._steps is not None
        try:
            with disable_pipeline():  # HoloViews' record of how each element was made costs more than the element
                if self._steps is not None:
                    next(self._steps)
        except StopIteration:
            self._steps = None
        except Exception as error:  # one damaged file must not break the page
            self._steps, self.content, self.formats, self._body = None, None, {}, format_error(error)
            self.remove_plot()
        self._update_text(spec)
        return has_drawn and self._plot is not None

    def remove_plot(self) -> None:
        if self._plot is not None:
            self._plot.release_cells()
            self._plot, self.layout.objects = None, [self._text]

    def _update_text(self, spec: CardSpec) -> None:
        links = "".join(
            f'<a href="download/{self._identifier}.{suffix}" download>{name}</a>'
            for suffix, name in self.formats.items()
        )
        hint = f'<p class="hint">{escape(spec.hint)}</p>' if spec.hint else ""
        self._text.object = f'<div class="bar"><h2>{escape(spec.title)}</h2>{links}</div>{hint}{self._body}'

    def _draw_content(self, spec: CardSpec) -> Iterator[None]:
        self.content = content = spec.function(*spec.arguments)
        if isinstance(content, hv.core.Dimensioned):
            self.formats, self._body = FIGURE_FORMATS, ""
            if self._plot is None:
                self._plot = LivePlot(self._on_tap)
                self.layout.objects = [self._text, self._plot]
            yield from self._plot.draw_figure(content)
        else:
            self.formats, self._body = TABLE_FORMATS if isinstance(content, tables.Table) else {}, content.html()
            self.remove_plot()
