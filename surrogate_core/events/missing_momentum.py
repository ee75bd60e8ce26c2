"""The missing transverse momentum: its usual column names, and its translation to `met_px` and `met_py`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.schema import ColumnSchema, get_schema
from surrogate_core.events.spelling import get_unit_factor, normalise_name, split_unit
from surrogate_core.events.table import Events

MET_COLUMNS = ("met_px", "met_py")
_PREFIX = r"\w*?(?:met|missing_?(?:et|pt|momentum)?|(?:e_?t|p_?t)_?miss)"
_COMPONENTS = {"pt": "pt", "et": "pt", "met": "pt", "": "pt", "phi": "phi"}
_COMPONENTS |= {f"{prefix}{axis}": f"p{axis}" for prefix in ("", "p", "mp", "e") for axis in "xy"}
_NAME = re.compile(rf"(?P<prefix>{_PREFIX})_?(?P<component>{'|'.join(_COMPONENTS)})")
_DEFAULT_PREFIXES = ("met", "missinget", "puppimet", "pfmet")


def is_missing_momentum(prefix: str) -> bool:
    return re.fullmatch(_PREFIX, normalise_name(prefix)) is not None


def find_vectors(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """The column of each component of each missing-momentum vector, by the vector's prefix in lower case."""
    components: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _NAME.fullmatch(split_unit(name)[0]):
            components.setdefault(match["prefix"], {}).setdefault(_COMPONENTS[match["component"]], name)
    return {
        prefix: {component: columns[component] for component in pair}
        for prefix, columns in components.items()
        for pair in (("px", "py"), ("pt", "phi"))
        if columns.keys() >= set(pair)
    }


def choose_vector(names: Iterable[str], requested: Iterable[str] = ()) -> dict[str, str]:
    """The columns of the vector that `requested` names by its prefix or a column, or else of the standard one."""
    vectors, requested = find_vectors(names), set(map(normalise_name, requested))
    named = [key for key, columns in vectors.items() if requested & {key, *map(normalise_name, columns.values())}]
    candidates = named or [prefix for prefix in _DEFAULT_PREFIXES if prefix in vectors][:1] or list(vectors)
    if len(candidates) > 1:
        raise SurrogateError(
            f"it has several missing-momentum vectors: {', '.join(candidates)}. Name one of them among the features."
        )
    return vectors[candidates[0]] if candidates else {}


def attach_missing_momentum(events: Events, requested: Iterable[str] = (), unit: str = "GeV") -> Events:
    """Replace the file's columns of the missing momentum by `MET_COLUMNS`. The schema records their names."""
    if has_missing_momentum(events) or not (names := choose_vector(events.columns, requested)):
        return events
    vector = {
        component: ColumnSchema(name, str(events.columns[name].dtype), get_unit_factor(component, name, unit))
        for component, name in names.items()
    }
    columns = convert_to_components(events.columns, vector)
    schema = replace(get_schema(events.metadata), missing_momentum=vector)
    return replace(events, columns=columns, metadata=replace(events.metadata, file_schema=schema.to_json()))


def has_missing_momentum(events: Events) -> bool:
    return all(name in events.columns for name in MET_COLUMNS)


def convert_to_components(columns: dict[str, np.ndarray], vector: Mapping[str, ColumnSchema]) -> dict[str, np.ndarray]:
    """`columns` with `MET_COLUMNS` in place of those of `vector`."""
    if not vector:
        return columns
    values = {component: columns[column.name] * column.factor for component, column in vector.items()}
    if "pt" in values:
        values = {"px": values["pt"] * np.cos(values["phi"]), "py": values["pt"] * np.sin(values["phi"])}
    replaced = {column.name for column in vector.values()}
    others = {name: column for name, column in columns.items() if name not in replaced}
    return others | dict(zip(MET_COLUMNS, (values["px"], values["py"]), strict=True))


def restore_missing_momentum(events: Events, in_gev: bool) -> dict[str, np.ndarray]:
    """The event columns, with the missing momentum under the names and in the unit of the input.

    With `in_gev`, as beside particles that are written in GeV, one in another unit stays in `MET_COLUMNS`.
    """
    vector = get_schema(events.metadata).missing_momentum
    has_other_unit = any(column.factor != 1 for column in vector.values())
    if not vector or not has_missing_momentum(events) or (in_gev and has_other_unit):
        return events.columns
    px, py = (events.columns[name] for name in MET_COLUMNS)
    values = {"px": px, "py": py, "pt": np.hypot(px, py), "phi": np.arctan2(py, px)}
    others = {name: column for name, column in events.columns.items() if name not in MET_COLUMNS}
    return others | {
        column.name: (values[component] / column.factor).astype(np.result_type(column.dtype, np.float32))
        for component, column in vector.items()
    }
