"""Sorting a table's columns into those of each particle or collection, and those of the event."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.checks import MAX_PARTICLES_AN_EVENT
from surrogate_core.events.missing_momentum import is_missing_momentum, restore_missing_momentum
from surrogate_core.events.spelling import WEIGHT_PREFIX, Layout, determines_momenta, get_unit_factor, interpret_name
from surrogate_core.events.table import REQUIRED_COLUMNS, Events, compute_offsets

INTEGER_TYPES = {
    "pdg_id": np.int32,
    "status": np.int8,
    "color": np.int16,
    "anticolor": np.int16,
    "mother1": np.int16,
    "mother2": np.int16,
    "collection": np.int8,
}
MAX_CHUNK_VALUES = 1 << 21
"""How many values of one column are read at once, unless a single event has more."""


class Lists(NamedTuple):
    """A column with one list an event."""

    counts: np.ndarray
    values: np.ndarray


Table = dict[str, np.ndarray | Lists]


def get_owner(collection_name: str) -> str | None:
    return interpret_name(f"{collection_name}_px").owner


def _group_quantities(names: Iterable[str]) -> dict[str, set[str]]:
    quantities: dict[str, set[str]] = {}
    for quantity, owner, _ in map(interpret_name, names):
        if owner is not None:
            quantities.setdefault(owner, set()).add(quantity)
    return quantities


def find_complete_owners(names: Iterable[str]) -> list[str]:
    """The particles or collections that have momenta. `px` belongs to the owner "", and `jet1_px` to "jet1"."""
    return [owner for owner, quantities in _group_quantities(names).items() if determines_momenta(quantities)]


def choose_owners(names: Iterable[str], layout: Layout) -> list[str]:
    """The particles or collections whose momenta are read."""
    names = list(names)
    quantities, complete = _group_quantities(names), find_complete_owners(names)
    chosen = [owner for owner in map(get_owner, layout.collection_names) if owner is not None and owner in complete]
    if chosen:
        return list(dict.fromkeys(chosen))
    if set(REQUIRED_COLUMNS) <= set(names):  # as `write_events` stores particles, beside an event's `jet_pt` and so on
        return [""]
    partial = [k for k, v in quantities.items() if k not in complete and k[-1:].isdigit() and v & {"px", "pt"}]
    if not complete or partial:
        listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
        raise SurrogateError(
            f"it lacks momenta{f' for {partial[0]}' if partial else ''}: px, py and pz, or pt, eta and phi. "
            f"Its columns are {listed!r}. Rename them, or give `surrogate convert` a --layout."
        )
    numbered = [re.fullmatch(r"(\D*)(\d+)", owner) for owner in complete]
    if all(numbered) and len({match[1] for match in numbered if match}) == 1:  # `j2` precedes `j10` in any table
        complete.sort(key=lambda owner: (len(owner), owner))
    return complete


def sort_columns(table: Table, layout: Layout) -> tuple[dict[str, dict], dict]:
    """Each particle's or collection's columns by quantity and in GeV, and the other columns."""
    chosen = choose_owners(table, layout)
    if any(isinstance(column, Lists) and interpret_name(name).owner in chosen for name, column in table.items()):
        # Beside lists of particles, MET_pt, MET_eta and MET_phi are the event's.
        chosen = [owner for owner in chosen if not is_missing_momentum(owner)] or chosen
    owners: dict[str, dict] = {owner: {} for owner in chosen}
    unowned = {}
    for name, column in table.items():
        quantity, owner, _ = interpret_name(name)
        if owner == "":
            unowned[quantity] = column
        if owner not in owners:
            continue
        if quantity in owners[owner]:
            other = next(other for other in table if interpret_name(other)[:2] == (quantity, owner))
            raise SurrogateError(f"its columns {other!r} and {name!r} both mean {quantity}. Rename or remove one.")
        if (factor := get_unit_factor(quantity, name, layout.unit)) != 1:
            column = Lists(column.counts, column.values * factor) if isinstance(column, Lists) else column * factor
        owners[owner][quantity] = column
    adopted = _adopt_labels(owners, unowned)
    others = [name for name in table if interpret_name(name).owner not in owners]
    others = [
        name for name in others if interpret_name(name).owner != "" or interpret_name(name).quantity not in adopted
    ]
    return owners, name_event_columns(table, others)


def name_event_columns(table: Table, names: Iterable[str]) -> Table:
    """The columns `names` of `table`, under the names that `Events` uses."""
    rest: Table = {}
    for name in names:
        quantity, owner, _ = interpret_name(name)
        key = name
        if owner is None and quantity not in table:  # beside `weight` itself, `weight_nominal` is a further weight
            key = name if quantity in rest and quantity.startswith(WEIGHT_PREFIX) else quantity
        elif owner == "":  # an event's `mass` must not be taken for the particles' once both are written
            key = f"event_{name}"
        if key in rest:
            raise SurrogateError(f"two of its columns mean {key}, one being {name!r}. Rename or remove one.")
        rest[key] = table[name]
    return rest


def get_stored_columns(events: Events) -> dict[str, np.ndarray]:
    """The event columns, with the prefix `event_` on each name that a reader would take for a particle column's."""
    return {
        f"event_{name}" if name in events.particles or interpret_name(name).owner == "" else name: values
        for name, values in restore_missing_momentum(events, in_gev=True).items()
    }


def check_particle_count(count: float) -> None:
    if count > MAX_PARTICLES_AN_EVENT:
        raise SurrogateError(f"it has an event with over {MAX_PARTICLES_AN_EVENT:,} particles, which is the limit.")


def split_by_particles(counts: np.ndarray) -> Iterator[slice]:
    """Ranges of events with about `MAX_CHUNK_VALUES` particles at most. Call it before reading the particles."""
    check_particle_count(counts.max(initial=0))
    starts = np.unique(compute_offsets(counts)[:-1] // MAX_CHUNK_VALUES, return_index=True)[1].tolist()
    return map(slice, starts, [*starts[1:], len(counts)])


def _adopt_labels(moving: dict[str, dict], unowned: dict) -> set[str]:
    """Give a plain `status` or `pdg_id` to the only collection, as beside `particle_px`, and say which were given."""
    if len(moving) > 1 or "" in moving:
        return set()
    (collection,) = moving.values()
    momenta = collection["px" if "px" in collection else "pt"]
    fitting = {
        name: column
        for name, column in unowned.items()
        if name in INTEGER_TYPES
        and name not in collection
        and np.array_equal(getattr(column, "counts", ()), getattr(momenta, "counts", ()))
    }
    collection |= fitting
    return set(fitting)
