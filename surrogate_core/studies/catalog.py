"""The studies by name. A study is a package here, with a notebook of its name."""

from importlib import import_module
from pathlib import Path
from typing import Any

from surrogate_core.errors import SurrogateError

# name: (its Settings subclass, its kind of model), imported only when needed. A study without a model class names
# in place of the kind a function of (run, variant name, device), which returns an object with the method `draw`.
# `surrogate demo` runs them in this order, so the one with the earliest result comes first.
STUDIES = {
    "toys": ("toys.settings.ToySettings", "elsa"),
    "two_jet": ("jets.settings.TwoJetSettings", "elsa"),
    "three_jet": ("jets.settings.ThreeJetSettings", "elsa"),
    "hadronic": ("hadronic.settings.HadronicSettings", "hadronic"),
    "fit": ("fit.settings.FitSettings", "collider"),
    "exact": ("exact.settings.ExactSettings", "exact"),
}
TAKE_ENERGIES = {"hadronic"}
"""The studies whose sources draw at a beam energy of the caller's choice."""


def get_settings_type(study: str) -> Any:
    return _import_object(_get_entry(study)[0])


def get_model_kind(study: str) -> str:
    """A key of `MODEL_TYPES`, or the study's own name if it registers a source."""
    kind = _get_entry(study)[1]
    return study if "." in kind else kind


def get_source_opener(study: str) -> Any:
    return _import_object(_get_entry(study)[1])


def get_notebook_path(study: str) -> Path:
    """The notebooks lie inside an installed package, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "notebooks").is_dir() else package.parent) / "notebooks" / f"{study}.ipynb"


def copy_notebooks(directory: str | Path, overwrite: bool = False) -> dict[Path, bool]:
    """Put an editable copy of each study's notebook in `directory`. Returns each path, and whether it was written."""
    written = {}
    Path(directory).mkdir(parents=True, exist_ok=True)
    for original in map(get_notebook_path, STUDIES):
        copy = Path(directory) / original.name
        written[copy] = overwrite or not copy.exists()
        if written[copy]:
            copy.write_bytes(original.read_bytes())
    return written


def _get_entry(study: str) -> tuple[str, str]:
    if study not in STUDIES:
        raise SurrogateError(f"This release has no study '{study}'. It has: {', '.join(STUDIES)}.")
    return STUDIES[study]


def _import_object(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"surrogate_core.studies.{module}"), name)
