"""What all pages share. A page's `build_view` adds its controls and cards in order, and is called on every change."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any, ClassVar

import panel as pn
import param

from surrogate_core.errors import SurrogateError
from surrogate_core.runs import Run

from .cards import Card, CardSpec, Width
from .controls import Controls
from .markup import arrange_children, create_html_pane, create_layout, format_error, format_notice
from .plots import TapHandler
from .store import Changes, Store, format_search
from .submission import STUDY_DESCRIPTIONS


class NoRunsError(SurrogateError):
    """The directory holds no run that this page shows."""


class Page(pn.viewable.Viewer):
    title: ClassVar[str]
    subject: ClassVar[str] = "runs"
    study: ClassVar[str] = "fit"
    """The study that makes a run for this page."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store, self.library = store, store.library
        self.controls = Controls(store, self.update_query)
        self.run_name = ""
        """The run on display."""
        self.status = create_html_pane()
        self._notice_pane = create_html_pane(css_classes=["notices"])
        self._layout = create_layout(css_classes=["cards"])
        self._notices: list[str] = []
        self._items: dict[str, CardSpec | pn.viewable.Viewable] = {}
        self._cards: dict[str, Card] = {}
        self._is_loaded = self._is_drawing = False
        store.param.watch(self.update_view, ["query", "revision"])

    def __panel__(self) -> pn.Column:
        return self._layout

    def build_view(self) -> None:
        raise NotImplementedError

    def update_view(self, *_: param.parameterized.Event) -> None:
        self._items, self._notices, self.controls.errors = {}, [], []
        with pn.io.hold():
            try:
                self.build_view()
            except NoRunsError:
                self._notices.append(self._format_welcome())
            except Exception as error:  # one damaged file must not break the page
                self._notices.append(format_error(error))
            if self.controls.errors:
                self._items, self._notices = {}, [format_error(error) for error in self.controls.errors]
            self.controls.commit_widgets()
            self._notice_pane.object = "".join(self._notices)
            self._update_cards()
            self._schedule_drawing()

    def start_drawing(self) -> None:
        """Call once the browser has the page."""
        self._is_loaded = True
        self._schedule_drawing()

    def update_query(self, changes: Changes) -> None:
        """A page follows the newest running or finished run until its user chooses anything."""
        self.store.update_query({**({"run": [self.run_name]} if self.run_name else {}), **changes})

    def get_requested_run(self) -> str:
        """The run in the URL. Without one, the run on display once it is deleted or damaged, to say so."""
        return self.store.get_text("run") or ("" if self.run_name in self.library.runs else self.run_name)

    def choose_run(self, predicate: Callable[[Run], Any], resets: Sequence[str] = ()) -> tuple[str, Run]:
        runs, requested = self.library.filter_runs(predicate), self.get_requested_run()
        options = {name: name for name in runs}
        other = self.library.runs.get(requested) if requested not in runs else None
        # The navigation bar carries the run along, also to the pages of other studies.
        is_other_study = other is not None and other.status == "finished"
        if requested and requested not in runs and not is_other_study:
            self.run_name, self.store.displayed_runs = requested, [requested]
            self.controls.add_select("run", "Run", {requested: f"{requested} (unavailable)"} | options, resets=resets)
            if other:
                raise SurrogateError(f"The run '{requested}' has no {self.subject} yet ({other.status}).")
            raise SurrogateError(self.library.describe_absence(requested))
        if not runs:
            raise NoRunsError
        # The run on display stays there if it stops.
        candidates = (key for key, run in runs.items() if run.status in ("running", "finished") or key == self.run_name)
        default = next(candidates, None)
        self.run_name = name = self.controls.add_select("run", "Run", options, default, resets)
        self.store.displayed_runs = [name, *self.store.get_values("with")]
        if is_other_study:
            self.add_notice(f"The run '{requested}' has no {self.subject}. This page shows '{name}'.")
        if (status := runs[name].status) == "running":
            self.add_notice(f"{name} is running, and this page follows it.")
        elif status != "finished":
            self.add_notice(f"{name} did not finish ({status}). These are its results so far.")
        return name, runs[name]

    def add_card(
        self,
        key: str,
        title: str,
        function: Callable[..., Any],
        *arguments: Any,
        hint: str = "",
        width: Width = "whole",
        on_tap: TapHandler | None = None,
    ) -> None:
        self._items[key] = CardSpec(title, function, arguments, hint, width, on_tap)

    def add_component(self, component: pn.viewable.Viewer) -> None:
        self._items[str(component.name)] = component.__panel__()

    def add_notice(self, text: str, css_class: str = "notice") -> None:
        self._notices.append(format_notice(text, css_class))

    def _update_cards(self) -> None:
        """New cards are added together and filled later, since adding one makes BokehJS paint the others again.

        The cards of the page's other views are hidden, so that returning to a view creates no plot.
        """
        view = self.store.get_text("view")
        for key, item in self._items.items():
            if isinstance(item, CardSpec):
                self._cards[key] = self._cards.get(key) or Card(key, item)
                self._cards[key].view = view
        for key, card in list(self._cards.items()):
            if key not in self._items and card.view == view:
                self._cards.pop(key).remove_plot()
            else:
                card.layout.visible = key in self._items

    def _schedule_drawing(self) -> None:
        if not self._is_loaded:
            self._update_layout()
        elif not self._is_drawing and pn.state.curdoc:
            self._is_drawing = True
            pn.state.curdoc.add_next_tick_callback(self._draw_cards)

    async def _draw_cards(self) -> None:
        """Draw one row of figures a tick, so that the first shows early and newer input overtakes the rest.

        As a coroutine it runs on the event loop, which keeps HoloViews' global option store on one thread.
        """
        self._is_drawing = False
        with pn.io.hold():
            has_drawn_plots = False
            for key, spec in self._list_pending_cards():
                if has_drawn_plots and spec.width in ("whole", "wide"):
                    break
                has_drawn_plots |= self._cards[key].advance_drawing(spec)
            self._update_layout()
        if self._list_pending_cards():
            self._schedule_drawing()

    def _list_pending_cards(self) -> list[tuple[str, CardSpec]]:
        specs = [(key, item) for key, item in self._items.items() if isinstance(item, CardSpec)]
        return [(key, spec) for key, spec in specs if not self._cards[key].is_current(spec)]

    def _update_layout(self) -> None:
        objects: list[Any] = [self._notice_pane] if self._notices else []
        objects += [self._cards[key].layout if key in self._cards else item for key, item in self._items.items()]
        objects += [card.layout for key, card in self._cards.items() if key not in self._items]
        arrange_children(self._layout, objects)
        is_busy = not self._is_loaded or bool(self._list_pending_cards())
        search = escape(format_search(self.store.query))
        self.status.object = f'<div class="status" aria-busy="{str(is_busy).lower()}" data-search="{search}"></div>'

    def _format_welcome(self) -> str:
        directory, preset = escape(str(self.library.path)), {"study": self.study, "preset": "quick"}
        html = f"<h1>No {self.subject} yet</h1><p>{escape(STUDY_DESCRIPTIONS[self.study])}</p>"
        if self.library.queue.read_only:
            html += "<p>To make one, run</p>"
        else:
            link = f'<a class="button primary" href="new{escape(format_search(preset))}">Start a first run</a>'
            html += f"<p>{link}</p><p>The quick preset takes a few minutes. In a terminal, the same is</p>"
        html += f"<pre>surrogate run {self.study} --preset quick</pre>"
        return f'<div class="welcome">{html}<p>Runs in <code>{directory}</code> appear here as they go.</p></div>'
