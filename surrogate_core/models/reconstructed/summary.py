"""What the fit found in the events, as the rows of its tables and as sentences."""

import json
from typing import Any

import numpy as np

from surrogate_core.models.reconstructed.config import Structure
from surrogate_core.models.reconstructed.dataset import Dataset
from surrogate_core.physics.species import find_distinct_rows

MAX_LISTED_STATES = 200


def describe_cuts(structure: Structure) -> list[str]:
    """A line a cut."""
    names = [
        "/".join(item.label for item in structure.types if item.group == group)
        for group in range(len(structure.acceptance.groups))
    ]
    lines = []
    for name, group in zip(names, structure.acceptance.groups, strict=True):
        low, high = group.eta_range
        lines += [f"pT({name}) > {group.min_pt:.3g} GeV", f"{low:.3g} < η({name}) < {high:.3g}"]
        lines += [f"η({name}) not in {start:.3g} to {stop:.3g}" for start, stop in group.eta_gaps]
    for separation in structure.acceptance.separations:
        first, second = (names[group] for group in separation.groups)
        lines.append(f"ΔR({first}, {second}) above about {separation.edge:.2f}, with a soft edge")
    for limit in structure.limits:
        subject = "" if limit.quantity == "missing pT" else f"({names[limit.group]})"
        lines.append(f"{limit.quantity}{subject} > {limit.minimum:.4g}{'' if 'η' in limit.quantity else ' GeV'}")
    return lines


def list_final_states(dataset: Dataset) -> list[dict[str, Any]]:
    """The rows of the table `final states`, commonest first."""
    types = dataset.structure.types
    states, index = find_distinct_rows(dataset.leaves.count_roots(len(types) + 1)[:-1].T)
    shares, counts = np.bincount(index, dataset.weight) / dataset.weight.sum(), np.bincount(index)
    order = np.argsort(-shares, kind="stable")
    groups = [(_format_state(dataset.structure, states[row]), [row]) for row in order[:MAX_LISTED_STATES].tolist()]
    if others := order[MAX_LISTED_STATES:].tolist():
        groups.append((f"{len(others):,} others", others))
    return [
        {"kinds": label, "events": counts[rows].sum(), "share": shares[rows].sum(), "left_out": None}
        for label, rows in groups
    ]


def list_resonances(dataset: Dataset) -> list[dict[str, Any]]:
    """The rows of the table `structure`: each resonance, with the number of events in which it was assigned."""
    structure = dataset.structure
    kinds = [kind for kind in structure.order if structure.kinds[kind].role == "system"]
    rows = [([_export_tree(structure, kind)], np.count_nonzero(dataset.counts[kind])) for kind in kinds]
    rows = rows or [([_export_objects(dataset, kind) for kind in range(len(structure.types))], len(dataset.weight))]
    return [
        {
            "events": count,
            "particles and resonances": " ".join(map(_format_tree, trees)),
            "conserved": "nothing exactly",
            "symmetries": ", ".join(structure.symmetries.describe()) or "none",
            "tree": json.dumps({"label": "event", "mass": None, "width": None, "children": trees}),
        }
        for trees, count in rows
    ]


def _export_objects(dataset: Dataset, kind: int) -> dict[str, Any]:
    """One leaf for all objects of a type, labelled with the range of their number."""
    leaf, counts = _export_tree(dataset.structure, kind), dataset.counts[kind]
    count_range = " to ".join(map(str, np.unique([counts.min(), counts.max()])))
    return leaf if count_range == "1" else leaf | {"label": f"{count_range} {leaf['label']}"}


def _format_state(structure: Structure, counts: np.ndarray) -> str:
    labels = [(structure.types[kind].label, counts[kind]) for kind in structure.order if kind < len(counts)]
    return " ".join(f"{count} {label}" if count > 1 else label for label, count in labels if count) or "no objects"


def _export_tree(structure: Structure, kind: int) -> dict[str, Any]:
    """As the collider model's trees. The mass is the median, and the width the interquartile range."""
    own = structure.kinds[kind]
    if not own.children:
        return {"label": structure.types[kind].label, "mass": None, "width": None, "children": []}
    mass, width = own.mass.median, own.mass.interquartile_range
    children = [_export_tree(structure, child) for child in own.children]
    return {"label": f"{mass:.3g} GeV", "mass": mass, "width": width, "children": children}


def _format_tree(tree: dict[str, Any]) -> str:
    products = " ".join(map(_format_tree, tree["children"]))
    return f"[{tree['label']} → {products}]" if products else tree["label"]
