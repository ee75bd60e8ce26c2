"""The table of runs, in which a click chooses one and the checkboxes choose more."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from html import escape
from typing import Any

import pandas as pd
import panel as pn

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.style import label
from surrogate_core.figures.tables import MISSING, format_cross_section, format_value
from surrogate_core.progress import describe, format_duration
from surrogate_core.runs import Run, layout

from .library import Library
from .markup import create_layout, format_pill, read_asset

ROW_HEIGHT, HEADER_HEIGHT, MAX_VISIBLE_ROWS = 46, 34, 6
COLUMN_WIDTHS = {"run": None, "status": 112, "result": None, "score": 122, "verdict": 116, "cross-section": 150}

Row = dict[str, str]


class RunList(pn.viewable.Viewer):
    def __init__(self, on_select: Callable[[list[str]], None]) -> None:
        super().__init__()
        self._on_select = on_select
        self._rows: dict[str, Row] = {}
        self._selected: list[str] = []
        self._is_updating = False
        self._table = pn.widgets.Tabulator(
            pd.DataFrame(columns=list(COLUMN_WIDTHS), dtype=object),
            formatters={name: {"type": "html"} for name in COLUMN_WIDTHS},
            widths={name: width for name, width in COLUMN_WIDTHS.items() if width},
            configuration={"rowHeight": ROW_HEIGHT, "columnDefaults": {"resizable": False}},
            selectable="checkbox",
            sortable=False,
            show_index=False,
            disabled=True,
            pagination=None,
            layout="fit_columns",
            sizing_mode="stretch_width",
            margin=0,
            stylesheets=[read_asset("text.css"), read_asset("runlist.css")],
        )
        self._table.on_click(self._handle_click)
        self._table.param.watch(self._handle_selection, "selection")
        self._layout = create_layout(self._table, css_classes=["card", "whole", "list"])

    def __panel__(self) -> pn.Column:
        return self._layout

    def show_rows(self, rows: Mapping[str, Row], selected: Sequence[str]) -> None:
        self._is_updating = True
        try:
            changed = [(index, name) for index, name in enumerate(rows) if rows[name] != self._rows.get(name)]
            # For a patch of half the rows or more, the browser reports an empty selection before restoring it.
            if list(rows) != list(self._rows) or (changed and 2 * len(changed) >= len(rows)):
                height = HEADER_HEIGHT + ROW_HEIGHT * max(min(len(rows), MAX_VISIBLE_ROWS), 1)
                frame = pd.DataFrame(list(rows.values()), columns=list(COLUMN_WIDTHS), dtype=object)
                self._table.param.update(value=frame, height=height)
            elif changed:
                patch: dict[str, list[tuple[int, str]]] = {}
                for index, name in changed:
                    for column, html in rows[name].items() - self._rows[name].items():
                        patch.setdefault(column, []).append((index, html))
                self._table.patch(patch)
            self._rows, self._selected = dict(rows), list(selected)
            indices = [index for index, name in enumerate(rows) if name in selected]
            if indices != sorted(self._table.selection):
                self._table.selection = indices
        finally:
            self._is_updating = False

    def _handle_click(self, event: Any) -> None:
        if event.column in COLUMN_WIDTHS and event.row < len(self._rows):
            self._on_select([list(self._rows)[event.row]])

    def _handle_selection(self, event: Any) -> None:
        if not self._is_updating:
            checked = [name for index, name in enumerate(self._rows) if index in event.new]
            kept = [name for name in self._selected if name in checked or name not in self._rows]
            if (names := list(dict.fromkeys(kept + checked))) != self._selected:
                self._on_select(names)


def get_statuses(library: Library) -> dict[str, tuple[str, str]]:
    """The study and the status of each run, of each job that has not made its run yet, and of each damaged run."""
    jobs = {name: job for name, (_, job) in reversed(library.get_run_jobs().items())}
    statuses = {name: (job.study, job.status) for name, job in jobs.items() if name not in library.runs}
    for name, run in library.runs.items():
        is_resuming = name in jobs and jobs[name].is_active and run.status != "finished"
        statuses[name] = run.record.study, jobs[name].status if is_resuming else run.status
    return statuses | dict.fromkeys(library.damaged, ("", "damaged"))


def format_row(library: Library, name: str, study: str, status: str) -> Row:
    """Each cell as escaped HTML."""
    run, row = library.runs.get(name), dict.fromkeys(COLUMN_WIDTHS, "")
    details = [study, f"{run.record.started.astimezone():%d %b %H:%M}"] if run else [study]
    row["run"] = _format_cell(f'<b data-run="{escape(name)}" title="{escape(name)}">{escape(name)}</b>', details)
    row["status"] = _format_cell(format_pill(status), [format_duration(_get_elapsed_seconds(run))] if run else [])
    if run and status == "finished":
        return row | _format_results(run)
    if run and run.status == "running" and (step := run.step()):
        progress = f'<progress value="{step.done:g}" max="{step.total:g}"></progress> {escape(step.stage)}'
        state = [describe(step.done, step.total, step.left)] if step.total > 1 else []
        return row | {"result": _format_cell(progress, state)}
    if status in ("queued", "running"):
        message = "waits for the runs before it" if status == "queued" else "starting"
    elif run:
        message = run.record.error or ""
    else:
        message = library.damaged.get(name) or library.queue.read_last_message(library.get_run_jobs()[name][0])
    return row | {"result": f'<span class="reason" title="{escape(message)}">{escape(message)}</span>'}


@lru_cache(maxsize=1024)
def _format_results(run: Run) -> Row:
    best, headline = run.record.best, run.record.headline
    row = dict.fromkeys(("result", "score", "verdict", "cross-section"), MISSING)
    if best:
        row["result"] = _format_cell(escape(label(best)), ["best variant"])
    if headline:
        score = f"{escape(headline.name)} <b>{format_value(headline.value)}</b>"
        row["score"] = _format_cell(score, [f"floor {format_value(headline.floor)}"])
    with suppress(SurrogateError):  # the run's own cards name the damaged file
        row["verdict"] = format_pill(verdict.grade) if (verdict := run.get_verdict()) else MISSING
        row["cross-section"] = format_cross_section(value) if (value := run.get_cross_section()) else MISSING
    return row


def _format_cell(html: str, details: Sequence[str]) -> str:
    return f"<div>{html}</div><small>{escape(' · '.join(filter(None, details)))}</small>"


def _get_elapsed_seconds(run: Run) -> float:
    """A running run saves its time only between stages."""
    with suppress(OSError):
        if run.status == "running":
            return run.record.seconds + max(time.time() - (run.path / layout.RECORD).stat().st_mtime, 0)
    return run.record.seconds
