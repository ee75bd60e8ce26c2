"""The training table of the kinematics.

A step's outcome is redrawn until the acceptance passes it, so the model is the network's density truncated and
renormalised. Its likelihood is maximised by expectation–maximisation, with the rejected draws before each true outcome
as the missing data (Rao, Lin and Dunson, arXiv:1406.6652). The network then has no edges to learn.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_core.flows.training import Examples, compute_example_losses
from surrogate_core.models.reconstructed.anchors import COMPONENT_COUNT, TABLE_SHAPE
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.network import KinematicsNetwork
from surrogate_core.models.reconstructed.outcomes import sample_outcomes
from surrogate_core.models.reconstructed.production import Production
from surrogate_core.models.reconstructed.steps import Step
from surrogate_core.models.reconstructed.traversal import traverse

MAX_REJECTED_DRAWS = 6
"""For one outcome. The limit keeps the network from moving ever more probability outside the acceptance."""


class StepTable(NamedTuple):
    columns: list[Tensor]
    event: np.ndarray
    draw_index: np.ndarray
    """0 for a true outcome, and from 1 on for the rejected draws before it."""

    def to_examples(self, weight: np.ndarray) -> Examples:
        """`weight` has one value an event."""
        return Examples(*self.columns, weight=torch.from_numpy(weight[self.event]))


def tabulate_steps(network: KinematicsNetwork, forest: Forest, rng: np.random.Generator, max_draws: int) -> StepTable:
    structure = network.kinematics.structure
    roots = {kind: forest.rank_nodes(forest.is_root & (forest.kind == kind)) for kind in structure.order}
    parts, events, draw_indices = [], [], []

    def resolve(step: Step, systems: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if systems is None:
            ranked, ranks = roots[step.kind]
            nodes = ranked[ranks == (step.rank if isinstance(step, Production) else 0)][None]
        else:
            nodes = forest.children[:, systems]
        truth = np.stack([forest.momenta.take(row, axis=1) for row in nodes])
        pending = np.arange(len(step.events))
        outcomes, rows, hidden = [truth], [pending], None
        has_objects = min(step.node_kinds) < len(structure.types)
        while len(pending) and len(rows) <= max_draws * has_objects:
            with torch.inference_mode():
                drawn = sample_outcomes(step, pending, network, rng, hidden)
            rejected = np.flatnonzero(drawn.is_finite & ~drawn.is_accepted)
            pending, hidden = pending[rejected], drawn.get_hidden(rejected)
            outcomes.append(drawn.momenta[..., rejected])
            rows.append(pending)
        repeated = step.take(np.concatenate(rows))
        parts.append(_create_columns(network, repeated, np.concatenate(outcomes, axis=-1), rng))
        events.append(repeated.events)
        draw_indices.append(np.repeat(np.arange(len(rows)), list(map(len, rows))))
        return truth, nodes

    traverse(structure, forest.count_roots(len(structure.kinds)), resolve)
    columns = [torch.cat(column) for column in zip(*parts, strict=True)]
    return StepTable(columns, np.concatenate(events), np.concatenate(draw_indices))


def compute_event_loss(network: KinematicsNetwork, forest: Forest, weight: np.ndarray, seed: int) -> float:
    """The mean negative log-likelihood of an event under the truncated density, up to a constant.

    With the acceptance Z, at least k draws are rejected with probability (1 − Z)^k, and −log Z = Σ (1 − Z)^k / k.
    """
    table = tabulate_steps(network, forest, np.random.default_rng(seed), MAX_REJECTED_DRAWS)
    is_true = table.draw_index == 0
    examples = Examples(*(column[torch.from_numpy(is_true)] for column in table.columns))
    losses = -1 / np.maximum(table.draw_index, 1)
    losses[is_true] = compute_example_losses(network, examples.to(network.standardiser.mean.device)).cpu().numpy()
    return float(losses @ weight[table.event] / weight.sum())


def _create_columns(
    network: KinematicsNetwork, step: Step, outcome: np.ndarray, rng: np.random.Generator
) -> list[Tensor]:
    features, decisions, anchor_columns = step.encode(network, outcome, rng)
    if anchor_columns is None:
        layouts = ((2,), np.float32), ((COMPONENT_COUNT,), bool), (TABLE_SHAPE, np.float32)
        anchor_columns = tuple(np.zeros((len(step.events), *shape), dtype) for shape, dtype in layouts)
    return [*network.create_columns(features, decisions), *map(torch.from_numpy, anchor_columns)]
