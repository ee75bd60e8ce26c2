"""The form that starts a run, made from its study's settings."""

from collections.abc import Mapping
from html import escape
from typing import Any, Literal, get_args, get_origin

import panel as pn

from surrogate_core.errors import SurrogateError
from surrogate_core.failures import format_error_line
from surrogate_core.studies.catalog import STUDIES, get_settings_type
from surrogate_core.studies.settings import Preset

from . import submission
from .fields import Field
from .markup import create_button, create_html_pane, create_layout, format_notice
from .page import Page
from .store import Store

MAIN_SETTINGS = ("card", "cuts", "toy", "seed", "device")
"""Shown in the first card, after the event files."""
PRESET_LABELS = {
    "smoke": "smoke: checks the installation",
    "quick": "quick: a first result",
    "standard": "standard",
    "paper": "paper: the largest",
}
FILE_HELP = "A path or a pattern such as run_*/events.lhe.gz, on the machine that runs the dashboard."


class NewRunPage(Page):
    """`?from=RUN` starts from a run's settings, and `?resume=RUN` asks where its event files now are."""

    title = "New run"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._form: RunForm | None = None

    def build_view(self) -> None:
        if self.library.queue.read_only:
            raise SurrogateError("This dashboard is read-only. Restart it without --read-only to start runs.")
        resumed = self.store.get_text("resume")
        source = resumed or self.store.get_text("from")
        study, parameters = submission.read_parameters(self.library, source) if source else ("fit", {})
        preset = parameters.get("preset", "standard")
        if not resumed:
            studies = {name: name for name in ("fit", *STUDIES)}
            study = self.controls.add_select("study", "Study", studies, study, resets=["from"])
            presets = {name: PRESET_LABELS.get(name, name) for name in get_args(Preset)}
            preset = self.controls.add_select("preset", "Preset", presets, preset)
        if self._form is None or self._form.identity != (study, source):
            self._form = RunForm(self.store, study, source, bool(resumed), parameters)
        self._form.set_preset(preset)
        self.add_component(self._form)


class RunForm(pn.viewable.Viewer):
    """An empty field takes the preset's value, which is its placeholder."""

    def __init__(self, store: Store, study: str, source: str, resumes: bool, parameters: Mapping[str, str]) -> None:
        super().__init__()
        self.identity = study, source
        self._store, self._study, self._resumed = store, study, source if resumes else ""
        self._preset, self._is_submitted = "", False
        self._file_settings = submission.get_file_settings(study)
        self._fields = {
            name: self._create_field(name, info, parameters.get(name, ""))
            for name, info in get_settings_type(study).model_fields.items()
            if name != "preset"
        }
        placeholder = self._resumed or submission.suggest_run_name(store.library, study)
        name_help = f"The run's directory in {store.library.directory}."
        self._name_field = Field("name", "name", name_help, placeholder=placeholder, disabled=resumes)
        self._message = create_html_pane(css_classes=["message"])
        start = create_button("Resume" if resumes else "Start", "primary", "start")
        start.on_click(self._submit)

        title = f"Resume {source}" if resumes else f"{source} again, with changes" if source else f"New run of {study}"
        main_names = [*self._file_settings, *(name for name in MAIN_SETTINGS if name in self._fields)]
        main_fields = [*(self._fields[name] for name in main_names), self._name_field]
        other_fields = [field for name, field in self._fields.items() if name not in main_names]
        footer = create_layout(start, self._message, css_classes=["row"])
        self._layout = create_layout(
            _create_section(title, submission.STUDY_DESCRIPTIONS.get(study, ""), main_fields, footer),
            _create_section("Other settings", "An empty field takes the preset's value, in grey.", other_fields),
            css_classes=["cards", "whole"],
        )

    def __panel__(self) -> pn.Column:
        return self._layout

    def set_preset(self, preset: str) -> None:
        if preset == self._preset:
            return
        self._preset = preset
        for name, value in submission.get_defaults(self._study, preset).items():
            widget = self._fields[name].widget
            text = ", ".join(map(str, value)) if isinstance(value, list) else submission.format_value(value)
            if isinstance(widget, pn.widgets.Select):
                widget.options = {f"{text} (preset)": ""} | {value: value for value in widget.values if value}
            else:
                widget.placeholder = "default" if value in (None, "") else text
        self._validate(read_files=bool(self._resumed))

    def _create_field(self, name: str, info: Any, value: str) -> Field:
        is_file = name in self._file_settings
        choices = get_args(info.annotation) if get_origin(info.annotation) is Literal else ()
        texts = [submission.format_value(choice) for choice in ((True, False) if info.annotation is bool else choices)]
        options = {"preset": ""} | {text: text for text in texts} if texts else None
        help_text = f"{info.description or ''} {FILE_HELP if is_file else ''}".strip()
        field = Field(name, name, help_text, options, value=value, disabled=bool(self._resumed) and not is_file)
        field.widget.param.watch(lambda _: self._validate(read_files=False), "value")
        return field

    def _get_parameters(self) -> dict[str, str]:
        parameters = {name: field.text for name, field in self._fields.items() if field.text}
        for name in parameters.keys() & self._file_settings:  # file managers copy paths in quotes
            parameters[name] = parameters[name].strip("'\"")
        return {"preset": self._preset} | parameters

    def _validate(self, read_files: bool) -> bool:
        parameters = self._get_parameters()
        errors = submission.find_setting_errors(self._study, parameters, read_files)
        for name, field in self._fields.items():
            field.show_error(errors.get(name, ""))
        if errors:
            self._message.object = format_notice(errors.get("") or f"Correct {', '.join(errors)}.", "error")
        else:
            forecast = get_settings_type(self._study).resolve(**parameters).forecast()
            self._message.object = format_notice(forecast or "The run continues if you close this tab.", "help")
        return not errors

    def _submit(self, _: object) -> None:
        if self._is_submitted:  # the second click of a double click
            return
        library = self._store.library
        name = self._resumed or self._name_field.text or submission.suggest_run_name(library, self._study)
        is_valid = self._validate(read_files=True)
        try:
            if not self._resumed:
                submission.check_run_name(library, name)
        except SurrogateError as error:
            self._name_field.show_error(str(error))
            return
        self._name_field.show_error("")
        if not is_valid:
            return
        try:
            submission.submit_run(library, name, self._study, self._get_parameters())
        except (SurrogateError, OSError) as error:
            self._message.object = format_notice(format_error_line(error), "error")
        else:
            self._is_submitted = True
            self._store.open_page("runs", {"run": name})


def _create_section(title: str, hint: str, fields: list[Field], *footer: Any) -> pn.Column:
    header = create_html_pane(f'<h2>{escape(title)}</h2><p class="hint">{escape(hint)}</p>')
    return create_layout(header, create_layout(*fields, css_classes=["fields"]), *footer, css_classes=["card", "whole"])
