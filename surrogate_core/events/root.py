"""ROOT files through uproot. It reads TTrees and RNTuples of plain numbers."""

import json
import logging
import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import awkward as ak
import numpy as np
import uproot

from surrogate_core.errors import SurrogateError
from surrogate_core.events.assemble import assemble
from surrogate_core.events.collection_names import (
    CHARGE_FIELDS,
    FLAVOUR_FIELDS,
    IDENTIFIER_COLUMNS,
    apply_stored_layout,
    assign_fields,
    choose_collections,
    find_feature_columns,
    is_counter,
)
from surrogate_core.events.collection_reading import Container
from surrogate_core.events.columns import (
    Table,
    choose_owners,
    split_by_particles,
)
from surrogate_core.events.jagged import convert_to_table
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.missing_momentum import find_vectors
from surrogate_core.events.ntuples import is_event_branch
from surrogate_core.events.root_writing import write_chunks as write_chunks
from surrogate_core.events.spelling import Layout, has_momenta, interpret_name, is_known, normalise_name
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)
_MAX_BRANCHES = 300
"""Of a wider tree, such as a NanoAOD, only the branches with a known meaning are read."""
_MAX_BASKET_BYTES = 1 << 28
_HEPMC_BRANCH = "particles.momentum.m_v1"


def read_chunks(path: Path, size: int, layout: Layout) -> Iterator[Events]:
    with path.open("rb") as stream, uproot.open(stream, array_cache=None) as file:
        if path.stat().st_size < file.file.fEND:
            raise SurrogateError(
                f"it is truncated at byte {path.stat().st_size:,} of {file.file.fEND:,}. Copy or write it again."
            )
        classes = file.classnames(cycle=False)
        trees = {name: file[name] for name, kind in classes.items() if "TTree" in kind or "tuple" in kind.lower()}
        tree = _choose_tree(trees, layout)
        if _is_hepmc(tree):
            from surrogate_core.events.hepmc_tree import read_hepmc_tree

            yield from read_hepmc_tree(tree, size)
            return
        text = str(file["metadata"]) if classes.get("metadata") == "TObjString" else ""
        stored = {k: str(v) for k, v in json.loads(text).items()} if text.startswith('{"') else {}
        metadata, tree_name = Metadata.from_text(stored), next(name for name in trees if trees[name] is tree)
        layout = apply_stored_layout(layout.without_collection(tree_name), metadata)
        if isinstance(tree, uproot.TTree):
            branches, unread = _select_branches(tree, layout, metadata)
            container = Container(tree_name, unread_columns=unread)
        else:
            branches = {name: tree[name] for name in tree.keys(recursive=False)}
            container = Container(tree_name, is_rntuple=True, is_nested=True)
        yield from assemble(_iter_tables(tree, branches, size, layout), metadata, layout, container)


def iter_entry_ranges(tree: Any, momenta: list[Any], size: int) -> Iterator[dict[str, int]]:
    """Ranges of at most `size` entries that fit in memory, found without keeping the values of the `momenta`."""
    for start in range(0, tree.num_entries, size):
        counts = [_count_particles(branch, start, min(start + size, tree.num_entries)) for branch in momenta]
        for part in split_by_particles(np.sum(counts, axis=0, dtype=np.int64)):
            yield {"entry_start": start + part.start, "entry_stop": start + part.stop}


def _count_particles(momenta: Any, start: int, stop: int) -> np.ndarray:
    if not isinstance(momenta, uproot.TBranch):
        lazy = momenta.array(start, stop, virtual=True)  # an RNTuple stores the lengths apart from the values
        return ak.to_numpy(ak.num(lazy)) if lazy.ndim > 1 else np.ones(stop - start, int)
    if (counter := _get_counter(momenta)) is not None:
        return counter.array(None, start, stop, library="np")
    if not isinstance(momenta.interpretation, uproot.AsJagged):
        return np.full(stop - start, math.prod(getattr(momenta.interpretation, "inner_shape", ())))
    # The lengths of a std::vector lie among its values, so they are taken from one basket at a time.
    bounds, counts = momenta.entry_offsets, []
    for index in range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop)):
        if momenta.basket_uncompressed_bytes(index) > _MAX_BASKET_BYTES:
            raise SurrogateError(
                f"its branch {momenta.name} has a basket of over {_MAX_BASKET_BYTES:,} bytes, which is the limit."
            )
        byte_counts = np.diff(momenta.basket(index).byte_offsets) - momenta.interpretation.header_bytes
        counts.append(byte_counts[max(start - bounds[index], 0) : stop - bounds[index]])
    return np.concatenate(counts) // momenta.interpretation.content.itemsize


def _is_hepmc(tree: Any) -> bool:
    return any(name.endswith(_HEPMC_BRANCH) for name in tree.keys(full_paths=False))


def _choose_tree(trees: dict[str, Any], layout: Layout) -> Any:
    if named := [name for name in layout.collection_names if name in trees]:
        return trees[named[0]]
    if not trees:
        raise SurrogateError("it has no TTree or RNTuple. Give a file with one entry an event.")
    fitting = [name for name, tree in trees.items() if has_momenta(tree.keys(full_paths=False)) or _is_hepmc(tree)]
    if len(fitting := fitting or list(trees)) > 1:
        raise SurrogateError(
            f"it has several trees: {', '.join(fitting)}. Choose one with `surrogate convert --collection`."
        )
    return trees[fitting[0]]


def _iter_tables(tree: Any, branches: dict[str, Any], size: int, layout: Layout) -> Iterator[Table]:
    for entries in iter_entry_ranges(tree, _find_momenta(branches, layout), size):
        arrays = {}
        for name, branch in list(branches.items()):
            try:
                arrays[name] = branch.array(**entries)
            except (NotImplementedError, uproot.DeserializationError):
                _skip_branches({name: branches.pop(name)}, ())
        yield convert_to_table(ak.zip(arrays, depth_limit=1))


def _find_momenta(branches: dict[str, Any], layout: Layout) -> list[Any]:
    """For each collection, a branch with one value a particle."""
    names = {name: [name, *(f"{name}.{key}" for key in _get_field_names(branch))] for name, branch in branches.items()}
    owners = choose_owners(chain.from_iterable(names.values()), layout)
    by_meaning = {interpret_name(field)[:2]: branches[name] for name, fields in names.items() for field in fields}
    return [by_meaning["px" if ("px", owner) in by_meaning else "pt", owner] for owner in owners]


def _get_field_names(branch: Any) -> Iterable[str]:
    """The members of an RNTuple's record or of a TTree's leaf list."""
    if not isinstance(branch, uproot.TBranch):
        return branch.keys()
    return getattr(branch.interpretation, "content", branch.interpretation).to_dtype.names or ()


def _select_branches(tree: Any, layout: Layout, metadata: Metadata) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The branches of plain numbers without the lists of other collections, by column name, and the others' names."""
    leaves = {unquote(branch.name): branch for branch in tree.itervalues() if not branch.branches}
    branches = {name: branch for name, branch in leaves.items() if _holds_numbers(branch)}
    counters = {counter.name for counter in map(_get_counter, branches.values()) if counter is not None}
    if any(has_momenta(_get_field_names(branch)) for branch in branches.values()):
        return {name: branch for name, branch in branches.items() if name not in counters}, ()
    owners = choose_owners(leaves, layout)
    _skip_branches({name: branch for name, branch in leaves.items() if name not in branches}, owners)
    list_names = {name for name, branch in branches.items() if _holds_lists(branch)}
    collections = choose_collections(list(branches), list_names, layout, metadata)
    required = _find_required_branches(list(branches), collections or owners, layout, is_collections=bool(collections))
    is_narrow = len(branches) <= _MAX_BRANCHES or "" in owners
    selected = {
        name: branch
        for name, branch in branches.items()
        if name in required
        or (
            name not in counters
            and (is_narrow or is_known(name) or is_event_branch(name))
            and (
                interpret_name(name).owner in (None, "", *owners)
                or name not in list_names
                or _is_further_column(name, collections)
            )
        )
    }
    return selected, tuple(name for name in leaves if name not in selected and name not in counters)


def _is_further_column(name: str, collections: list[str]) -> bool:
    """Such as `Jet_pt_raw_m`, whose name alone would make it another collection's."""
    return bool(assign_fields([name], collections))


def _find_required_branches(names: list[str], owners: list[str], layout: Layout, is_collections: bool) -> set[str]:
    """The branches that are read from a tree of any width, although their names have no general meaning."""
    required = set(find_feature_columns(names, owners, layout.feature_names))
    if is_collections:
        required |= {name for vector in find_vectors(names).values() for name in vector.values()}
        required |= {name for name in names if name in IDENTIFIER_COLUMNS or any(is_counter(name, k) for k in owners)}
        fields = assign_fields(names, owners)
        required |= {
            k for k, (_, field) in fields.items() if normalise_name(field) in (*CHARGE_FIELDS, *FLAVOUR_FIELDS)
        }
    return required


def _holds_lists(branch: Any) -> bool:
    return isinstance(branch.interpretation, uproot.AsJagged) or bool(getattr(branch.interpretation, "inner_shape", ()))


def _get_counter(branch: Any) -> Any:
    """The branch of plain integers that holds the lengths of an array. A split class has none."""
    counter = branch.count_branch
    return counter if counter is not None and isinstance(counter.interpretation, uproot.AsDtype) else None


def _holds_numbers(branch: Any) -> bool:
    content = getattr(branch.interpretation, "content", branch.interpretation)
    is_numerical = isinstance(content, uproot.interpretation.numerical.Numerical)
    return is_numerical and not isinstance(content, uproot.AsStridedObjects)


def _skip_branches(branches: dict[str, Any], owners: Collection[str]) -> None:
    """Report branches that cannot be read. That is an error for the weight and for a quantity of the `owners`."""
    for name, branch in branches.items():
        if interpret_name(name).owner in owners or interpret_name(name).quantity == "weight":
            raise SurrogateError(f"its branch {name} holds {branch.typename}. Store it as plain numbers.")
    if branches:
        log.info("Not read, since they are no plain numbers: %s.", ", ".join(branches))
