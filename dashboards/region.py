"""The Fit page's card for a typed selection: its yield, and a button that samples it."""

from collections.abc import Callable
from html import escape

import panel as pn

from surrogate_core.errors import SurrogateError
from surrogate_core.physics.selection import Selection
from surrogate_core.runs import MAIN_COMPARISON, Run

from .fields import Field
from .histograms import get_variant_label
from .markup import create_button, create_html_pane, create_layout, format_notice
from .page import Page
from .yield_calculator import YieldRequest

QUERY_KEY = "where"


class RegionCard(pn.viewable.Viewer):
    """The URL holds the selection whose yield is shown. `on_sample` gets the selection in the field."""

    def __init__(self, page: Page, on_sample: Callable[[str], None]) -> None:
        super().__init__()
        self._page, self._calculator = page, page.library.yield_calculator
        self._request: YieldRequest | None = None
        self._default_selection = ""
        self._field = Field("region", "Region: conditions that an event must all meet")
        self._field.widget.param.watch(self._compute_yield, "enter_pressed")
        compute = create_button("Compute yield", "submit")
        sample = create_button("Sample this region", "submit", "sample-region")
        compute.on_click(self._compute_yield)
        sample.on_click(lambda _: on_sample(self._get_selection()))
        self._result, self._names = create_html_pane(css_classes=["yield"]), create_html_pane()
        row = create_layout(self._field, compute, sample, css_classes=["row"])
        self._layout = create_layout(row, self._result, self._names, css_classes=["card", "whole", "region"])

    def __panel__(self) -> pn.Column:
        return self._layout

    def show_run(self, run: Run, cuts: Selection) -> None:
        """An empty field stands for `cuts`, which it shows in grey."""
        comparison = run.comparisons.get(MAIN_COMPARISON)
        axes = comparison.record.axes if comparison else {}
        self._default_selection = str(cuts)
        example = next((f"such as {name}>100" for name in axes if name.startswith("pt_")), "")
        self._field.widget.param.update(placeholder=self._default_selection or example)
        names = ", ".join(f'<code title="{escape(axis.label)}">{escape(name)}</code>' for name, axis in axes.items())
        self._names.object = f"<details><summary>Names of observables</summary>{names}</details>"
        request = YieldRequest(run, self._page.store.get_text(QUERY_KEY))
        if self._request is None or request.selection != self._request.selection:  # keeps what is being typed
            self._field.widget.value = request.selection
        self._request = request
        self._show_result(request)

    def _get_selection(self) -> str:
        return self._field.text or self._default_selection

    def _compute_yield(self, _: object) -> None:
        selection = self._get_selection()
        if self._request is not None and selection == self._request.selection:
            self._calculator.discard_error(self._request)
            self._show_result(self._request)
        else:
            self._page.update_query({QUERY_KEY: [selection] if selection else None})

    def _show_result(self, request: YieldRequest) -> None:
        result = self._calculator.request_yield(request, self) if request.selection else None
        self._field.show_error(str(result) if isinstance(result, SurrogateError) else "")
        if not request.selection or isinstance(result, SurrogateError):
            self._result.object = ""
        elif result is None:
            self._result.object = format_notice(f"Computing the yield of {request.selection}…")
        else:
            first, *details = (line for line in result.describe() if line not in result.notes)
            variant = get_variant_label(request.run, request.run.record.best or "")
            html = f"<h2>{escape(first)} <small>{escape(variant)}</small></h2><p>{escape(' '.join(details))}</p>"
            self._result.object = html + "".join(format_notice(note, "problem") for note in result.notes)
