"""The order of an event's steps, which training and sampling share."""

from collections.abc import Callable

import numpy as np

from surrogate_core.models.reconstructed.config import Structure
from surrogate_core.models.reconstructed.decay import Decay
from surrogate_core.models.reconstructed.missing import MissingProduction
from surrogate_core.models.reconstructed.production import Production
from surrogate_core.models.reconstructed.state import EventState
from surrogate_core.models.reconstructed.steps import Step

type Resolver = Callable[[Step, np.ndarray | None], tuple[np.ndarray, np.ndarray]]
"""From a step and the nodes that it splits, if any, to its outcome and the (nodes, events) indices of that."""


def traverse(structure: Structure, counts: np.ndarray, resolve: Resolver) -> None:
    """Roots go by kind and then by falling pT, each followed by its decays. `counts` is (kinds, events)."""
    state = EventState(structure, counts)

    def descend(
        kind: int, events: np.ndarray, momenta: np.ndarray, nodes: np.ndarray, parent: np.ndarray | None
    ) -> None:
        if structure.kinds[kind].role == "object":
            state.add_object(kind, events, momenta)
        elif structure.kinds[kind].role == "system":
            step = Decay(state, kind, events, momenta, parent)
            children = zip(step.node_kinds, *resolve(step, nodes), strict=True)
            # Objects come first, so that a sibling's decay keeps its distance from them.
            for child_kind, child_momenta, child_nodes in sorted(children, key=lambda child: child[0]):
                descend(child_kind, events, child_momenta, child_nodes, momenta)

    for kind in structure.order:
        for rank in range(counts[kind].max(initial=0)):
            events = np.flatnonzero(counts[kind] > rank)
            has_transverse_mass = structure.kinds[kind].role == "missing" and structure.transverse_mass is not None
            step = (
                MissingProduction(state, kind, events) if has_transverse_mass else Production(state, kind, events, rank)
            )
            (momenta,), (nodes,) = resolve(step, None)
            state.add_root(kind, events, momenta)
            descend(kind, events, momenta, nodes, None)
