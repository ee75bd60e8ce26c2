"""Resolving the names that a user gives as `features` to the columns of a file."""

import re
from collections.abc import Collection, Iterable

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.events.missing_momentum import find_vectors, is_missing_momentum
from surrogate_core.events.spelling import normalise_name

MAX_FEATURES = 32


def get_field_name(column: str, owner: str) -> str | None:
    """`btag` for the column `Jet_btag`, `Jet.btag` or `btag_jet` of the owner "jet". None for another's column."""
    prefix = r"[\W_]+".join(map(re.escape, owner.split("_")))
    match = re.fullmatch(rf"(?i){prefix}[\W_]+(.+)|(.+)_{prefix}", column)
    return (match[1] or match[2]) if match else None


def resolve_features(requested: Iterable[str], fields: dict[str, str], other_names: Collection[str] = ()) -> list[str]:
    """The columns that `requested` names. `fields` has each column's name without that of its collection.

    A name is a column, a field of any collection, or the start of a word in exactly one column. Case is ignored.
    A name of the missing momentum or one of `other_names` selects nothing, since these are modelled anyway.
    """
    vectors = find_vectors([*fields, *other_names])
    vector_columns = {name for vector in vectors.values() for name in vector.values()}
    implied = {*vectors, *map(normalise_name, (*other_names, *vector_columns)), *["met"] * bool(vectors)}
    columns: list[str] = []
    for name in requested:
        plain = normalise_name(name)
        if plain in implied and name not in fields.keys() - vector_columns:
            continue
        matches = [name] if name in fields else [column for column in fields if normalise_name(column) == plain]
        matches = matches or [column for column, field in fields.items() if normalise_name(field) == plain]
        if not matches and plain:
            matches = [column for column in fields if f"_{plain}" in f"_{normalise_name(column)}"]
            if of_objects := [column for column in matches if fields[column] != column]:
                matches = of_objects
            if len(matches) > 1:
                raise SurrogateError(
                    f"The feature {name!r} matches {len(matches)} columns: {', '.join(matches[:12])}"
                    f"{', …' if matches[12:] else ''}. Give the full name of each that you need."
                )
        if not matches and is_missing_momentum(name):
            raise SurrogateError(f"Unknown feature {name!r}. There is no such pair of columns as MET_pt and MET_phi.")
        if not matches:
            check_known_name("feature", name, fields)
        columns += matches
    if len(columns := list(dict.fromkeys(columns))) > MAX_FEATURES:
        raise SurrogateError(f"The features name {len(columns)} columns, and the limit is {MAX_FEATURES}.")
    return columns
