"""What `surrogate run` is asked to do, checked before any kernel starts."""

import ast
import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.events import Events, Layout, Paths, count_events, iter_events
from surrogate_core.events.checks import check_size
from surrogate_core.studies.catalog import STUDIES, get_notebook_path, get_settings_type
from surrogate_core.studies.resuming import find_assigned_names, parse_literal_assignment
from surrogate_core.studies.settings import Settings, parse_value

HEAD_EVENTS = 1000
"""`Settings.check_input` sees at least this many events, unless the files have fewer."""


@dataclass(frozen=True)
class Request:
    notebook: Path
    study: str
    """The study that the notebook's metadata names, or else the notebook's own name."""
    parameters: dict[str, Any]
    """What was given, as the notebook is to get it."""
    declared: frozenset[str]
    """The names in the notebook's parameters cell."""
    settings: Settings | None

    def stored(self) -> dict[str, Any]:
        return self.parameters if self.settings is None else self.settings.stored()

    def files(self) -> dict[str, str | list[str]]:
        return {} if self.settings is None else self.settings.files()

    def check_inputs(self) -> None:
        """Refuse now a missing simulator, and an event file that is missing, huge or of the wrong kind."""
        if self.settings is not None:
            self.settings.check_programs()
        for setting, paths in self.files().items():
            assert self.settings is not None
            check_size(count_events(paths) or 0)
            self.settings.check_input(setting, _read_head(paths, self.settings.get_layout()))


def _read_head(paths: Paths, layout: Layout | None) -> Events:
    chunks = []
    for chunk in iter_events(paths, layout, size=HEAD_EVENTS):
        chunks.append(chunk)
        if sum(map(len, chunks)) >= HEAD_EVENTS:
            break
    return Events.concatenate(chunks)


def make_request(study: str | Path, parameters: Mapping[str, Any]) -> Request:
    """`study` is a study's name or a notebook's path. Values may be text, as a command line gives them."""
    notebook = _find_notebook(study)
    name, cell = _read_notebook(notebook)
    declared = find_assigned_names(cell) | set(defaults := _read_defaults(cell))
    kind: type[Settings] | None = None if name is None else get_settings_type(name)
    fields = {} if kind is None else kind.model_fields
    for key in parameters.keys() - (declared - {"out"}):
        if key == "out":
            raise SurrogateError("The run directory is not a parameter. Give it as --out.")
        if key in fields:
            raise SurrogateError(f"{notebook} does not take '{key}'. Add it to its parameters cell and its study.")
        check_known_name("parameter", key, sorted(declared - {"out"}))
    given = {
        key: value if isinstance(defaults.get(key), str) else _parse_value(value) for key, value in parameters.items()
    }
    settings = None
    if kind is not None:
        settings = kind.resolve(**{key: value for key, value in (defaults | dict(parameters)).items() if key in fields})
        given |= {key: value for key, value in settings.model_dump(mode="json").items() if key in parameters}
    given = json.loads(json.dumps(given, default=str))
    return Request(notebook, name or notebook.stem, given, frozenset(declared), settings)


def _parse_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_parse_value(item) for item in value]
    return parse_value(value) if isinstance(value, str) else value


def _find_notebook(study: str | Path) -> Path:
    if study in STUDIES:
        return get_notebook_path(str(study))
    path = Path(study).expanduser()
    if not path.is_file():
        if not path.suffix and len(path.parts) == 1:
            check_known_name("study", str(study), STUDIES)
        raise SurrogateError(f"There is no notebook {path}. Check the path, or name a study: {', '.join(STUDIES)}.")
    return path


def _read_notebook(path: Path) -> tuple[str | None, str]:
    """The study that it names, and the source of its parameters cell."""
    try:
        stored = json.loads(path.read_bytes())
        tagged = (
            "".join(cell["source"]) for cell in stored["cells"] if "parameters" in cell["metadata"].get("tags", ())
        )
        return stored["metadata"].get("surrogate", {}).get("study"), next(tagged, "")
    except (ValueError, KeyError, TypeError, AttributeError):
        if path.suffix != ".ipynb":
            raise SurrogateError(
                f"{path} is neither a study nor a notebook. "
                f"To fit an event file, use `surrogate run fit -p events {shlex.quote(str(path))}`."
            ) from None
        raise SurrogateError(f"{path} is not a notebook, or is truncated. Save it again from JupyterLab.") from None


def _read_defaults(cell: str) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    with suppress(SyntaxError):  # the kernel will say where
        for node in ast.parse(cell).body:
            defaults |= parse_literal_assignment(node)
    return defaults
