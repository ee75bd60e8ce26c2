"""The bar of a chosen run: its links, the buttons that start and stop its jobs, and the files that they wrote."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from html import escape
from typing import Any
from urllib.parse import quote

import panel as pn

from surrogate_core.errors import SurrogateError
from surrogate_core.events.formats import FORMATS, LES_HOUCHES, RECORD_FORMATS
from surrogate_core.execution.jobs import Job
from surrogate_core.failures import format_error_line
from surrogate_core.figures.verdict import is_reconstructed_run
from surrogate_core.runs import Run, layout
from surrogate_core.seeds import draw_fresh_seed
from surrogate_core.studies.catalog import STUDIES, TAKE_ENERGIES

from . import submission
from .fields import Field
from .histograms import get_variant_label
from .library import EXPORTS_DIRECTORY
from .markup import create_button, create_html_pane, create_layout, format_notice, format_pill
from .store import Store, format_search
from .yield_calculator import check_selection_text

MAX_SAMPLE_EVENTS = 10**10
STUDY_ROUTES = {
    "fit": "fit",
    "exact": "fit",
    "toys": "toys",
    "hadronic": "hadronic",
    "two_jet": "parametrizations",
    "three_jet": "weights",
}


class ActionBar(pn.viewable.Viewer):
    def __init__(self, store: Store, route: str) -> None:
        super().__init__()
        self._store, self._library, self._route = store, store.library, route
        self._names: Sequence[str] = ()
        self._error = ""
        self._sample_form: SampleForm | None = None
        self._header, self._footer = create_html_pane(css_classes=["grow"]), create_html_pane(css_classes=["exports"])
        self._row = create_layout(css_classes=["row"])
        self._layout = create_layout(self._row, css_classes=["card", "whole", "actions"])
        self._handlers: dict[str, Callable[[], None]] = {
            "Stop": partial(self._stop_jobs, "run"),
            "Resume": self._resume_run,
            "Dismiss": self._dismiss_job,
            "Run again with changes": lambda: store.open_page("new", {"from": self._names[0]}),
            "Sample to a file": self._toggle_sample_form,
            "Make a report": lambda: submission.submit_report(self._library, self._get_readable_names()),
            "Stop writing": partial(self._stop_jobs, "sample", "report"),
        }
        self._buttons: dict[str, pn.widgets.Button] = {}

    def __panel__(self) -> pn.Column:
        return self._layout

    def show_runs(self, names: Sequence[str]) -> None:
        """A report covers all of `names`. The other buttons act on the first."""
        if names[:1] != self._names[:1]:
            self._error, self._sample_form = "", None
        self._names = names
        self._header.object = self._format_header()
        self._footer.object = self._format_footer()
        labels = [] if self._library.queue.read_only else self._list_actions()
        row = [self._header, *map(self._get_button, labels)]
        objects: list[Any] = [self._row, *([self._sample_form.__panel__()] if self._sample_form else [])]
        objects += [self._footer] if self._footer.object else []
        for container, children in ((self._row, row), (self._layout, objects)):
            if container.objects != children:
                container.objects = children

    def open_sample_form(self, selection: str = "") -> None:
        if run := self._library.runs.get(self._names[0]):
            self._sample_form = SampleForm(
                run, selection, lambda values: self._call_handler(partial(self._submit_sample, values))
            )
        self.show_runs(self._names)

    def _get_button(self, text: str) -> pn.widgets.Button:
        if text not in self._buttons:
            self._buttons[text] = create_button(text)
            self._buttons[text].on_click(lambda _: self._call_handler(self._handlers[text]))
        return self._buttons[text]

    def _call_handler(self, handler: Callable[[], None]) -> None:
        self._error = ""
        try:
            handler()
        except (SurrogateError, OSError) as error:
            self._error = format_error_line(error)
        self._store.refresh()
        self.show_runs(self._names)

    def _get_jobs(self, *kinds: str) -> dict[str, Job]:
        return {key: job for key, job in self._library.jobs.items() if job.run == self._names[0] and job.kind in kinds}

    def _get_readable_names(self) -> list[str]:
        return [name for name in self._names if name in self._library.runs]

    def _list_actions(self) -> list[str]:
        run = self._library.runs.get(self._names[0])
        job = self._library.get_run_jobs().get(self._names[0], (None, None))[1]
        is_active = bool(job and job.is_active)
        is_study = run.record.study in STUDIES if run else job is not None
        available = {
            "Stop": is_active,
            "Resume": is_study and not is_active and (run is None or run.status not in ("running", "finished")),
            "Dismiss": job and not is_active and run is None,
            "Run again with changes": is_study,
            "Sample to a file": run and run.status == "finished" and list_generators(run),
            "Make a report": run and run.status != "running",
            "Stop writing": any(export.is_active for export in self._get_jobs("sample", "report").values()),
        }
        return [text for text, is_available in available.items() if is_available]

    def _format_header(self) -> str:
        name, links = self._names[0], []
        if run := self._library.runs.get(name):
            routes = [STUDY_ROUTES.get(run.record.study), "histograms"] if run.comparisons else []
            routes += ["notebook"] if (run.path / layout.NOTEBOOK).is_file() else []
            for route in filter(None, routes):
                target = ' target="_blank"' if route == "notebook" else ""
                href = escape(route + format_search({"run": name}))
                links += [f'<a href="{href}"{target}>{route.capitalize()}</a>'] if route != self._route else []
        others = f" <small>and {len(self._names) - 1} more</small>" if len(self._names) > 1 else ""
        verdict = run.get_verdict() if run and run.status == "finished" and self._route == "fit" else None
        pill = format_pill(verdict.grade) if verdict else ""
        return f'<div class="links"><h2>{escape(name)}{others}</h2>{pill}{"".join(links)}</div>'

    def _format_footer(self) -> str:
        html = format_notice(self._error, "problem") if self._error else ""
        run = self._library.runs.get(self._names[0])
        for key, job in self._get_jobs("run").items():  # a refusal leaves the run's own record as it was
            message = self._library.queue.read_last_message(key) if job.status == "failed" else ""
            if message and (run is None or (run.status not in ("running", "finished") and message != run.record.error)):
                html += format_notice(message, "problem")
        for key, job in reversed(self._get_jobs("sample", "report").items()):
            text = escape(job.output)
            if job.status != "finished":
                text += f" <small>{escape(self._library.queue.read_last_message(key))}</small>"
            elif job.output.startswith(f"{EXPORTS_DIRECTORY}/") and (self._library.directory / job.output).is_file():
                attribute = "download" if job.kind == "sample" else 'target="_blank"'
                text = f'<a href="{quote(job.output)}" {attribute}>{text}</a>'
            else:
                continue
            html += f'<p class="export">{format_pill(job.status)} {text}</p>'
        return html

    def _stop_jobs(self, *kinds: str) -> None:
        for key in self._get_jobs(*kinds):
            self._library.queue.stop_job(key)

    def _dismiss_job(self) -> None:
        for key in self._get_jobs("run"):
            self._library.queue.remove_job(key)
        self._store.open_page("runs", {})

    def _resume_run(self) -> None:
        name = self._names[0]
        if any(job.is_active for job in self._get_jobs("run").values()):  # the second click of a double click
            return
        study, parameters = submission.read_parameters(self._library, name)
        if submission.find_setting_errors(study, parameters, read_files=True):
            self._store.open_page("new", {"resume": name})
        else:
            submission.submit_run(self._library, name, study, parameters)

    def _toggle_sample_form(self) -> None:
        if self._sample_form:
            self._sample_form = None
        else:
            self.open_sample_form()

    def _submit_sample(self, values: dict[str, Any]) -> None:
        if self._sample_form:  # or else this is the second click of a double click
            submission.submit_sample(self._library, self._names[0], **values)
            self._sample_form = None


class SampleForm(pn.viewable.Viewer):
    def __init__(self, run: Run, selection: str, on_submit: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self._on_submit = on_submit
        variants = {get_variant_label(run, name): name for name in list_generators(run)}
        best = run.record.best if run.record.best in variants.values() else next(iter(variants.values()))
        self._fields = {
            "event_count": Field("event_count", "Events", value="100000"),
            "suffix": Field("suffix", "Format", options=list_formats(run)),
            "variant": Field("variant", "Variant", options=variants, value=best),
            "seed": Field("seed", "Seed", value=str(draw_fresh_seed())),
        }
        if run.record.study in TAKE_ENERGIES:
            self._fields["energy"] = Field("energy", "Beam energy [GeV]")
        elif run.record.data:
            self._fields["selection"] = Field("selection", "Region", value=selection, placeholder="all events")
        button = create_button("Sample", "primary", "submit")
        button.on_click(self._submit)
        self._layout = create_layout(*self._fields.values(), button, css_classes=["row", "form"])

    def __panel__(self) -> pn.Column:
        return self._layout

    def _submit(self, _: object) -> None:
        parsers: dict[str, Callable[[str], Any]] = {
            "event_count": partial(_parse_integer, low=1, high=MAX_SAMPLE_EVENTS),
            "seed": partial(_parse_integer, low=0, high=2**53),
            "energy": _parse_energy,
            "selection": check_selection_text,
        }
        values: dict[str, Any] = {}
        for key, field in self._fields.items():
            try:
                values[key] = parsers.get(key, str)(field.text)
                field.show_error("")
            except SurrogateError as error:
                field.show_error(str(error))
        if values.keys() == self._fields.keys():
            self._on_submit(values)


def list_formats(run: Run) -> dict[str, str]:
    """The suffix of each format that can hold the run's samples, by its label."""
    kinds = [kind for kind in FORMATS if not (kind in RECORD_FORMATS and is_reconstructed_run(run))]
    if run.record.study in TAKE_ENERGIES:
        kinds = [kind for kind in kinds if kind is not LES_HOUCHES]
    if not run.record.data:  # a toy's points are a plain table
        kinds = [kind for kind in kinds if kind.suffixes[0] in (".parquet", ".csv")]
    return {f"{kind.name} ({kind.suffixes[0]})": kind.suffixes[0] for kind in kinds}


def list_generators(run: Run) -> list[str]:
    return [name for name, variant in run.record.variants.items() if variant.recipe is not None]


def _parse_integer(text: str, low: int, high: int) -> int:
    with suppress(ValueError):
        if (number := float(text)).is_integer() and low <= number < high + 1:
            return int(number)
    raise SurrogateError(f"'{text}' is not a whole number from {low} to {high:.0e}. Write it without separators.")


def _parse_energy(text: str) -> float:
    with suppress(ValueError):
        if 0 < (energy := float(text)) < math.inf:
            return energy
    raise SurrogateError("Give a positive number, such as 5 or 1.4.")
