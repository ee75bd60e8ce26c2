"""The further columns, given all momenta: first those of the event, then those of each object by falling pT."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from surrogate_core.events import Events
from surrogate_core.flows.sequence.config import HeadConfig, SequenceConfig
from surrogate_core.flows.training import Examples
from surrogate_core.models.reconstructed.config import FeaturesConfig, Structure
from surrogate_core.models.reconstructed.feature_columns import FeatureWeights
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import ETA, MASS, PT, PX, PY
from surrogate_core.models.reconstructed.network import Context, Decisions, StepNetwork
from surrogate_core.models.reconstructed.relations import (
    LEPTON_FEATURES,
    compute_missing_momentum,
    compute_parent_affinities,
    describe_lepton_relations,
    list_peak_candidates,
)
from surrogate_core.models.reconstructed.state import compute_log_pt

EVENT_SCALARS, OBJECT_SCALARS, POSITION_SCALARS, HISTORY_ROWS = 5, 11, 2, 3
SCORE_THRESHOLDS = np.arange(-2, 7)[:, None] / 7
"""A step sees how many earlier objects score above each, on a ramp up to the next. That counts the tags so far."""
MAX_ISOLATION = 2.0
CANDIDATE_COUNT = 6
"""A column with weights takes one of this many draws, in proportion to its weight."""
TYPICAL_PT = 50.0
"""In GeV. It centres a feature on the 0 that the step of the event itself has there."""


class _Step(NamedTuple):
    features: np.ndarray
    """(features, rows)"""
    is_per_object: bool
    indices: np.ndarray
    """The event or the node of each row."""
    events: np.ndarray
    momenta: np.ndarray
    """Of each row's node. The step of the event itself has none."""


class FeatureNetwork(StepNetwork):
    """Each column that varies has a head for its class, its value or both. They see the earlier columns of the step."""

    def __init__(self, config: FeaturesConfig) -> None:
        heads = []
        for index, column in enumerate(config.columns):
            head = partial(HeadConfig, context=index, hidden=max(config.hidden // 2, 2))
            if column.classes:
                bins = len(column.classes) + (column.quantiles is not None)
                heads.append(head(name=f"class {index}", distribution="categorical", bins=bins))
            if column.quantiles is not None:
                heads.append(head(name=f"value {index}", distribution="logistic", bins=12))
        own_size, history_size = config.type_count + config.kind_count + OBJECT_SCALARS, HISTORY_ROWS
        if config.uses_relations:
            own_size = 2 * (own_size + LEPTON_FEATURES + 2 * len(config.columns))
            history_size += len(SCORE_THRESHOLDS)
        size = config.type_count + EVENT_SCALARS + own_size + POSITION_SCALARS + history_size * len(config.columns)
        super().__init__(SequenceConfig(features=size, heads=tuple(heads), hidden=config.hidden, layers=2))
        self.columns, self.overlaps, self.count_ranges = config.columns, config.overlaps, config.count_ranges
        self.uses_relations = config.uses_relations

    def tabulate(
        self, structure: Structure, forest: Forest, events: Events, weight: np.ndarray, rng: np.random.Generator
    ) -> Examples:
        """The first nodes of `forest` are the objects of `events`."""
        sources = {True: events.particles, False: events.columns}
        codes = [column.to_codes(sources[column.is_per_object][column.name]) for column in self.columns]
        parts: list[list[torch.Tensor]] = []
        weights = []
        for step in self._iterate_steps(structure, forest, codes):
            decisions: Decisions = {}
            for index, rows, context in self._iterate_decisions(step, forest, codes):
                classes, latents = np.full(len(step.indices), -1), np.full(len(step.indices), np.nan)
                classes[rows], latents[rows] = self.columns[index].encode(codes[index][step.indices[rows]], rng)
                decisions |= {f"class {index}": (classes, list(context)), f"value {index}": (latents, list(context))}
            if decisions or not parts:
                parts.append(self.create_columns(step.features, decisions))
                weights.append(weight[step.events])
        return Examples(*map(torch.cat, zip(*parts, strict=True)), weight=torch.from_numpy(np.concatenate(weights)))

    @torch.inference_mode()
    def sample(
        self, structure: Structure, forest: Forest, weights: dict[int, FeatureWeights], rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Each column's codes, with one for every node or every event. `weights` are by the index of a column."""
        types, event_types = forest.kind.clip(max=len(structure.types) - 1), np.zeros(forest.event_count, int)
        codes = [
            column.get_fixed_codes(types, forest.momenta) if column.is_per_object else column.get_constants(event_types)
            for column in self.columns
        ]
        tag_counts = {index: np.zeros(forest.event_count, int) for index in weights}
        for step in self._iterate_steps(structure, forest, codes):
            hidden = self.compute_hidden(step.features)
            for index, rows, context in self._iterate_decisions(step, forest, codes):
                column, targets = self.columns[index], step.indices[rows]
                inputs = index, hidden[:, torch.from_numpy(rows)], list(context[:, rows])
                if index not in weights:
                    codes[index][targets] = self._sample_codes(*inputs)
                    continue
                candidates = np.stack([self._sample_codes(*inputs) for _ in range(CANDIDATE_COUNT)])
                scores = column.compute_scores(candidates.ravel()).reshape(candidates.shape)
                events = step.events[rows]
                weight = weights[index].get_weights(forest.momenta[PT, targets], scores, tag_counts[index][events])
                chosen = (weight / rng.standard_exponential(weight.shape)).argmax(0), np.arange(len(rows))
                codes[index][targets] = candidates[chosen]
                tag_counts[index][events] += scores[chosen] > weights[index].tag_edge
        return list(map(np.nan_to_num, codes))

    def _sample_codes(self, index: int, hidden: torch.Tensor, context: Context) -> np.ndarray:
        column, classes, latents = self.columns[index], np.zeros(hidden.shape[1], int), np.zeros(hidden.shape[1])
        if column.classes:
            classes = self.sample_head(f"class {index}", hidden, context)
        if column.quantiles is not None:
            latents = self.sample_head(f"value {index}", hidden, context)
        return column.decode(classes, latents)

    def _iterate_decisions(
        self, step: _Step, forest: Forest, codes: list[np.ndarray]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each column's index, the rows in which it varies, and its context. The caller fills in `codes`."""
        scores = np.zeros((len(self.columns), len(step.indices)), np.float32)
        for index, column in enumerate(self.columns):
            if len(rows := self._find_varying_rows(step, forest, codes, index)):
                yield index, rows, scores[:index].copy()
                scores[index, rows] = column.compute_scores(codes[index][step.indices[rows]])

    def _find_varying_rows(self, step: _Step, forest: Forest, codes: list[np.ndarray], index: int) -> np.ndarray:
        column = self.columns[index]
        if column.is_per_object != step.is_per_object:
            return np.zeros(0, int)
        fixed = column.get_constants(np.zeros_like(step.indices))
        if step.is_per_object:
            fixed = column.get_fixed_codes(forest.kind[step.indices], step.momenta)
        is_open = True if column.gate is None else codes[column.gate][step.indices] > 0
        return np.flatnonzero(np.isnan(fixed) & is_open)

    def _iterate_steps(self, structure: Structure, forest: Forest, codes: list[np.ndarray]) -> Iterator[_Step]:
        """A step sees the sum, the maximum and the last of each column's earlier scores, and their counts."""
        summary, description = _describe_forest(structure, forest, self.uses_relations)
        has_features = np.zeros(len(structure.kinds), bool)
        for column in self.columns:
            if column.is_per_object:
                has_features[: len(structure.types)] |= [constant is None for constant in column.constants]
        nodes, ranks = forest.rank_nodes(has_features[forest.kind])
        remaining = np.bincount(forest.event[nodes], minlength=forest.event_count)
        thresholds = SCORE_THRESHOLDS if self.uses_relations else SCORE_THRESHOLDS[:0]
        if self.uses_relations:
            coordinates = np.stack([forest.momenta[PT], np.abs(forest.momenta[ETA])])
            sides = (coordinates > np.array(column.edges)[:, None] for column in self.columns)
            description = np.vstack([description, describe_lepton_relations(structure, forest), *sides])
            description = np.vstack([description, _sum_later_objects(description, nodes, ranks)])
        history = np.zeros((HISTORY_ROWS + len(thresholds), len(self.columns), forest.event_count), np.float32)
        for rank in range(-1, ranks.max(initial=-1) + 1):
            indices = nodes[ranks == rank] if rank >= 0 else np.arange(forest.event_count)
            events = forest.event[indices] if rank >= 0 else indices
            own = description[:, indices] if rank >= 0 else np.zeros((len(description), len(events)))
            position = [np.full(len(events), np.sqrt(rank + 1)), np.sqrt(remaining[events] - rank - 1)]
            momenta = forest.momenta.take(indices if rank >= 0 else indices[:0], axis=1)
            blocks = [summary[:, events], own, position, *history[..., events]]
            step = _Step(np.concatenate(blocks, dtype=np.float32), rank >= 0, indices, events, momenta)
            yield step
            for index, column in enumerate(self.columns):
                if len(rows := self._find_varying_rows(step, forest, codes, index)):
                    scores = column.compute_scores(codes[index][indices[rows]])
                    total, maximum, _, *counts = history[:, index, events[rows]]
                    ramps = ((scores - thresholds) * 7).clip(0, 1)
                    counts = [count + ramp for count, ramp in zip(counts, ramps, strict=True)]
                    history[:, index, events[rows]] = total + scores, np.maximum(maximum, scores), scores, *counts


def _sum_later_objects(description: np.ndarray, nodes: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """For each of the ranked `nodes`, the sum over those that follow it in its event. They compete for its tag."""
    totals = np.zeros_like(description)
    for rank in range(ranks.max(initial=0), 0, -1):
        positions = np.flatnonzero(ranks == rank)
        totals[:, nodes[positions - 1]] = totals[:, nodes[positions]] + description[:, nodes[positions]]
    return totals


def _describe_forest(structure: Structure, forest: Forest, uses_relations: bool) -> tuple[np.ndarray, np.ndarray]:
    """The (features, events) of the events, and the (features, nodes) of their objects."""
    type_count, momenta = len(structure.types), forest.momenta
    is_object = forest.kind < type_count
    types = forest.kind == np.arange(type_count)[:, None]
    net = np.stack([forest.sum_by_event(momenta[row], is_object) for row in (PX, PY)])
    missing = compute_missing_momentum(structure, forest)
    missing = -net if missing is None else missing
    hardest = np.zeros(forest.event_count)
    np.maximum.at(hardest, forest.event[is_object], momenta[PT, is_object])
    sizes = forest.sum_by_event(momenta[PT], is_object), hardest, *(np.hypot(*v) for v in (net, missing, net + missing))
    counts = [np.bincount(forest.event[mask], minlength=forest.event_count) for mask in types]
    summary = np.vstack([np.sqrt(counts), *map(compute_log_pt, sizes)])

    first, second = forest.list_combinations(is_object, 2)
    delta_r = forest.compute_delta_r(first, second)
    group = structure.get_groups(forest.kind)
    isolation = np.full((2, len(forest.kind)), MAX_ISOLATION)
    for nodes in (first, second):
        np.minimum.at(isolation, ((group[first] == group[second]).astype(int), nodes), delta_r)
    pt, eta, phi, mass = momenta[PT:]
    scalars = [
        2 * np.log((pt + 1) / TYPICAL_PT),
        eta,
        np.abs(eta),
        np.cos(phi),
        np.sin(phi),
        compute_log_pt(momenta[MASS]),
    ]
    scalars += [np.tanh(5 * mass / pt), np.cos(phi - np.arctan2(missing[1], missing[0])[forest.event])]
    if uses_relations:
        parents = compute_parent_affinities(structure, forest, list(list_peak_candidates(structure, forest)))
        parents = np.vstack([parents.max(0), parents])
    else:
        parents = forest.get_parent_kinds() == np.arange(-1, len(structure.kinds))[:, None]
    return summary, np.vstack([types, parents, *scalars, np.sqrt(isolation)], dtype=np.float32)
