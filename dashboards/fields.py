"""A form's field: a widget with its help, and its error beside it."""

from collections.abc import Mapping
from html import escape
from typing import Any

import panel as pn

from .markup import create_html_pane, create_layout, read_asset


class Field(pn.viewable.Viewer):
    """A text input, or with `options` (values by label) a select."""

    def __init__(
        self, key: str, label: str, help_text: str = "", options: Mapping[str, str] | None = None, **params: Any
    ) -> None:
        super().__init__()
        params |= {"label": label, "margin": 0, "sizing_mode": "stretch_width"}
        params["stylesheets"] = [read_asset("controls.css")]
        self.widget = pn.widgets.Select(options=dict(options), **params) if options else pn.widgets.TextInput(**params)
        self._help_html = f'<p class="help">{escape(help_text.replace("`", ""))}</p>' if help_text else ""
        self._message = create_html_pane(self._help_html)
        self._layout = create_layout(self.widget, self._message, css_classes=["field", f"field-{key}"])

    def __panel__(self) -> pn.Column:
        return self._layout

    @property
    def text(self) -> str:
        return (self.widget.value or "").strip()

    def show_error(self, message: str) -> None:
        error_html = f'<p class="error" role="alert">{escape(message)}</p>' if message else ""
        self._message.object = error_html + self._help_html
