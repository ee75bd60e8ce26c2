"""Checking what the user typed, and turning it into jobs."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from surrogate_core.errors import SurrogateError
from surrogate_core.execution.jobs import Job
from surrogate_core.failures import format_error_line
from surrogate_core.runs import layout
from surrogate_core.studies.catalog import STUDIES, get_notebook_path, get_settings_type
from surrogate_core.studies.request import make_request

from .library import EXPORTS_DIRECTORY, Library

STUDY_DESCRIPTIONS = {
    "fit": "A fit learns a generator from a file of parton-level or reconstructed events, yours or the bundled "
    "W + 2 jet sample, and tests it against held-out events.",
    "exact": "The exact study unweights a trained proposal against MadGraph's matrix element for a card's process.",
    "toys": "The toy study compares ELSA's flows and refinements on a two-dimensional density.",
    "two_jet": "The two-jet study compares ELSA's parametrizations and refinements on W + 2 jet events.",
    "three_jet": "The three-jet study compares ELSA's classifiers and refinements on W + 3 jet events.",
    "hadronic": "The hadronic study learns the final states of a hadron on a proton or a nucleus, over a range of "
    "beam energies. The bundled sample is π⁻p.",
}
RUN_NAME_PATTERN = re.compile(r"\w[\w .,=+-]{0,59}")


def get_defaults(study: str, preset: str) -> dict[str, Any]:
    """Each setting's value under `preset`, without the preset itself."""
    settings = get_settings_type(study)
    defaults = {name: None if field.is_required() else field.default for name, field in settings.model_fields.items()}
    return {name: value for name, value in (defaults | settings.presets.get(preset, {})).items() if name != "preset"}


def get_file_settings(study: str) -> list[str]:
    settings = get_settings_type(study)
    return list(settings.model_construct(**dict.fromkeys(settings.model_fields, "file")).files())


def format_value(value: Any) -> str:
    """As `surrogate run -p` takes it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_parameters(library: Library, name: str) -> tuple[str, dict[str, str]]:
    """The study of a run, its preset, and the settings that differ from that preset."""
    job = library.get_run_jobs().get(name, (None, None))[1]
    if name not in library.runs:
        if job is None or job.study not in STUDIES:
            raise SurrogateError(library.describe_absence(name))
        return job.study, job.parameters
    run = library.runs[name]
    study, values = run.record.study, dict(run.record.requested or run.record.settings)
    if study not in STUDIES or run.record.notebook not in (None, get_notebook_path(study).name):
        raise SurrogateError(f"{name} was not made by a bundled study's notebook. Repeat its command in a terminal.")
    paths: dict[str, Any] = dict(job.parameters) if job else {}  # run.json names files without their directories
    with suppress(OSError, ValueError, LookupError, TypeError):
        paths |= json.loads((run.path / layout.NOTEBOOK).read_bytes())["metadata"]["papermill"]["parameters"]
    values |= {key: paths[key] for key in get_file_settings(study) if values.get(key) and key in paths}
    preset = str(values.get("preset", "standard"))
    defaults = get_defaults(study, preset)
    changed = {key: format_value(value) for key, value in values.items() if defaults.get(key, value) != value}
    return study, {"preset": preset} | changed


def find_setting_errors(study: str, parameters: Mapping[str, str], read_files: bool) -> dict[str, str]:
    """A message for each invalid setting. The key is empty for settings that are valid only one at a time."""

    def find_error(names: Iterable[str]) -> str:
        try:
            request = make_request(study, {name: parameters[name] for name in ("preset", *names)})
            if read_files:
                request.check_inputs()
        except (SurrogateError, OSError) as error:
            return format_error_line(error)
        return ""

    if not (combined := find_error(parameters)):
        return {}
    return {name: error for name in parameters if (error := find_error([name]))} or {"": combined}


def check_run_name(library: Library, name: str) -> None:
    if not RUN_NAME_PATTERN.fullmatch(name):
        raise SurrogateError("Use up to 60 letters, digits, spaces and _ . , = + -, starting with a letter or a digit.")
    if _is_taken(library, name):
        raise SurrogateError(f"The name '{name}' is in use in {library.directory}. Choose another.")


def suggest_run_name(library: Library, study: str) -> str:
    return next(name for number in count(1) if not _is_taken(library, name := f"{study}-{number}"))


def submit_run(library: Library, name: str, study: str, parameters: Mapping[str, str]) -> None:
    """Start the run `name`, or resume it if it exists."""
    files = make_request(study, parameters).files()
    absolute = {key: format_value(_make_absolute(paths)) for key, paths in files.items()}
    job = Job(kind="run", run=name, output=name, study=study, parameters={**parameters, **absolute})
    arguments = ["run", study, "--out", str(library.directory / name)]
    if name in library.runs and (threads := library.runs[name].record.threads):
        arguments += ["--threads", str(threads)]  # the result depends on them
    library.queue.submit_job(job, arguments + [text for pair in job.parameters.items() for text in ("-p", *pair)])


def submit_sample(
    library: Library,
    name: str,
    variant: str,
    event_count: int,
    seed: int,
    suffix: str,
    energy: float | None = None,
    selection: str = "",
) -> None:
    parts = [layout.slugify(variant), str(event_count), *([] if energy is None else [f"{energy!r}GeV"]), f"seed{seed}"]
    parts += [layout.slugify(selection)] if selection else []
    output = f"{EXPORTS_DIRECTORY}/{name}/{'-'.join(parts)}{suffix}"
    if (library.directory / output).exists():
        raise SurrogateError(f"{output} exists. Choose another seed for independent events.")
    arguments = ["sample", str(library.directory / name), "--out", str(library.directory / output)]
    arguments += ["-n", str(event_count), "--seed", str(seed), "--variant", variant]
    arguments += [] if energy is None else ["--energy", repr(energy)]
    arguments += [f"--where={selection}"] if selection else []
    library.queue.submit_job(Job(kind="sample", run=name, output=output), arguments)


def submit_report(library: Library, names: Sequence[str]) -> None:
    """A new report on the same runs replaces the earlier one."""
    others = f"-with-{len(names) - 1}-more-{layout.hash_name(str(sorted(names)))}" if len(names) > 1 else ""
    directory = f"{EXPORTS_DIRECTORY}/{names[0]}/report{others}"
    arguments = ["report", *(str(library.directory / name) for name in names)]
    arguments += ["--out", str(library.directory / directory), "--overwrite"]
    library.queue.submit_job(Job(kind="report", run=names[0], output=f"{directory}/report.html"), arguments)


def _is_taken(library: Library, name: str) -> bool:
    has_job = any(job.output == name and job.is_active for job in library.queue.list_jobs().values())
    return has_job or name == EXPORTS_DIRECTORY or (library.directory / name).exists()


def _make_absolute(paths: str | list[str]) -> Any:
    return str(Path(paths).expanduser().absolute()) if isinstance(paths, str) else list(map(_make_absolute, paths))
