"""Cuts on a whole event, such as a trigger's threshold on the leading jet or on HT."""

from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel

from surrogate_core.models.reconstructed.acceptance import Acceptance
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import CARTESIAN, ETA, PT, compute_mass
from surrogate_core.physics.edges import find_lower_edge

Quantity = Literal["leading pT", "second pT", "HT", "leading pair mass", "leading pair Δη", "missing pT"]
MIN_EXCESS = 1.05
"""A limit on pT that is not this multiple of the group's threshold follows from that threshold."""


class EventLimit(BaseModel, frozen=True):
    """A lower limit. It does not apply to an event that lacks the objects."""

    quantity: Quantity
    group: int
    minimum: float

    def passes(self, forest: Forest, group: np.ndarray, missing_pt: np.ndarray | None) -> np.ndarray:
        return ~(_measure(self.quantity, forest, group == self.group, missing_pt) < self.minimum)


def find_limits(
    forest: Forest, group: np.ndarray, missing_pt: np.ndarray | None, acceptance: Acceptance
) -> list[EventLimit]:
    """`group` is that of each node, and −1 where it is no object."""
    limits = []
    for index, own in enumerate(acceptance.groups):
        mask = group == index
        min_count = max(np.bincount(forest.event[mask])[forest.event[mask]].min(), 1)
        implied = {"leading pT": own.min_pt, "second pT": own.min_pt, "HT": min_count * own.min_pt}
        for quantity in get_args(Quantity):
            if quantity == "missing pT" and (index or missing_pt is None):
                continue
            values = _measure(quantity, forest, mask, missing_pt)
            edge = find_lower_edge(values[~np.isnan(values)]) if not np.isnan(values).all() else None
            if edge is not None and edge > MIN_EXCESS * implied.get(quantity, 0.0):
                limits.append(EventLimit(quantity=quantity, group=index, minimum=edge))
                if quantity == "leading pT":
                    implied["HT"] += edge - own.min_pt
    return limits


def _measure(quantity: Quantity, forest: Forest, mask: np.ndarray, missing_pt: np.ndarray | None) -> np.ndarray:
    """One value an event, or NaN."""
    if quantity == "missing pT":
        assert missing_pt is not None
        return missing_pt
    if quantity == "HT":
        total = forest.sum_by_event(forest.momenta[PT], mask)
        return np.where(total > 0, total, np.nan)
    nodes, ranks = forest.rank_nodes(mask)
    positions = np.flatnonzero(ranks == (quantity != "leading pT"))
    own, values = forest.momenta[:, nodes[positions]], np.full(forest.event_count, np.nan)
    events, leading = forest.event[nodes[positions]], forest.momenta[:, nodes[positions - 1]]
    if quantity == "leading pair mass":
        values[events] = compute_mass(own[CARTESIAN].astype(float) + leading[CARTESIAN])
    else:
        values[events] = np.abs(own[ETA] - leading[ETA]) if quantity == "leading pair Δη" else own[PT]
    return values
