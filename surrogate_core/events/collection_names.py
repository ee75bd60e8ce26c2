"""Which collections of a table are read together, and what their names say about their objects."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.events.columns import choose_owners, find_complete_owners, get_owner
from surrogate_core.events.feature_names import get_field_name, resolve_features
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.missing_momentum import find_vectors, is_missing_momentum
from surrogate_core.events.schema import get_collection_names
from surrogate_core.events.spelling import Layout, interpret_name, normalise_name

MAX_COLLECTIONS = 32
ANY_LEPTON = 0
"""The kind of a collection that holds electrons and muons."""
LEPTON_KINDS = (ANY_LEPTON, 11, 13, 15)
CHARGE_FIELDS, FLAVOUR_FIELDS = ("charge", "q"), ("type", "flavor", "flavour")
IDENTIFIER_COLUMNS = ("run", "luminosityBlock", "runNumber")
_KINDS = {
    21: r".*jets?(?:_?ak)?|j",
    13: r".*muons?|(?:.*_)?mu",
    11: r".*electrons?|(?:.*_)?e(?:l|le|lec)?",
    15: r".*taus?",
    22: r".*(?:photon|gamma)s?|(?:.*_)?pho?",
    ANY_LEPTON: r".*lep(?:ton)?s?|l",
}


def get_kind(owner: str) -> int | None:
    """The unsigned id that a collection's name implies, or `ANY_LEPTON`."""
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(rf"(?:{pattern})_?\d*", owner)), None)


def apply_stored_layout(layout: Layout, metadata: Metadata) -> Layout:
    """A file that was written with a schema is read as its collections, unless the user names others."""
    names = get_collection_names(metadata)
    return replace(layout, collection=",".join(names)) if names and not layout.collection else layout


def choose_collections(names: Sequence[str], list_names: Iterable[str], layout: Layout, stored: Metadata) -> list[str]:
    """The owners to read as collections of objects. Empty if the table is one list of particles.

    `list_names` are those of the columns with one list an event.
    """
    owners = choose_owners(names, layout)
    list_owners = {owner for quantity, owner, _ in map(interpret_name, list_names) if quantity in ("px", "pt")}
    owners = [owner for owner in owners if not is_missing_momentum(owner)]
    if list_owners.isdisjoint(owners) or owners == [""]:
        return []
    is_stored = not set(owners).isdisjoint(map(get_owner, get_collection_names(stored)))
    has_plain_ids = bool(layout.pdg_ids) and not (layout.features and len(layout.pdg_ids) == 1)
    is_only_name = len(layout.collection_names) < 2
    if len(owners) == 1 and is_only_name and not is_stored and (get_kind(owners[0]) is None or has_plain_ids):
        return []
    labels = {owner: get_collection_label(names, owner) for owner in find_complete_owners(names)}
    for name in layout.collection_names:
        if get_owner(name) not in labels and normalise_name(name) not in find_vectors(names):
            check_known_name("collection", name, labels.values())
    kinds = [get_kind(owner) for owner in owners if owner in list_owners]
    is_ambiguous = None in map(get_kind, owners) or len(set(kinds)) < len(kinds)
    if "" in owners or (is_ambiguous and not set(owners) <= set(map(get_owner, layout.collection_names))):
        listed = [labels[owner] or "one without a prefix" for owner in owners]
        example = ",".join([labels[owner] for owner in owners if owner in ("muon", "jet")] or listed[-1:])
        raise SurrogateError(
            f"it holds several collections of particles, which may overlap: {', '.join(listed)}. "
            f"Name those to read, as in `--collection {example}`, or `-p collections {example}` for a fit."
        )
    if len(owners) > MAX_COLLECTIONS:
        raise SurrogateError(f"it holds {len(owners)} collections, and the limit is {MAX_COLLECTIONS}.")
    return owners


def get_collection_label(names: Iterable[str], owner: str) -> str:
    """The collection's name as the file spells it."""
    column = next(name for name in names if interpret_name(name)[:2] in (("px", owner), ("pt", owner)))
    match = re.search(r"(?i)" + r"[\W_]+".join(map(re.escape, owner.split("_"))), column)
    return match[0] if match else owner


def assign_fields(names: Iterable[str], owners: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The owner and the field of each column that is named after one of `owners`. The longest owner wins."""
    longest_first, assigned = sorted(filter(None, owners), key=len, reverse=True), {}
    for name in names:
        candidates = ((owner, get_field_name(name, owner)) for owner in longest_first if owner in normalise_name(name))
        if match := next(((owner, field) for owner, field in candidates if field), None):
            assigned[name] = match
    return assigned


def find_feature_columns(names: Sequence[str], owners: Sequence[str], requested: Iterable[str]) -> list[str]:
    """The columns among `names` that the `requested` features name, if the collections `owners` are read."""
    assigned = assign_fields(names, find_complete_owners(names))
    fields = {name: name for name in names} | {k: field for k, (owner, field) in assigned.items() if owner in owners}
    return resolve_features(requested, fields, CHARGE_FIELDS[:1])


def is_counter(name: str, owner: str) -> bool:
    """Whether `name` is spelled like `nJet`, `n_jets`, `jet_n` or `Jet_size`."""
    stem = re.escape(owner.removesuffix("s"))
    return re.fullmatch(rf"(?:n|num)_?{stem}s?|{stem}s?_(?:n|size|count)", normalise_name(name)) is not None
