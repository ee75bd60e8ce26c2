"""Dividing a file's events into the parts that each get a flow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_core.events import Events
from surrogate_core.models.collider.arrangements import Shares
from surrogate_core.models.collider.coordinates import encode
from surrogate_core.models.collider.families import MAX_PARTICLES, Family, find_families, select_family_events
from surrogate_core.models.collider.features import compute_physical_features
from surrogate_core.models.collider.layout import Layout, find_layout
from surrogate_core.models.collider.resonances import route_events, split_channels
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.species import find_distinct_rows, sort_kinds
from surrogate_core.seeds import derive_seed

MIN_FAMILY_EVENTS = 200
NEGATIVE_WEIGHT = "its weights sum to less than zero"


@dataclass(frozen=True, eq=False)
class Part:
    """Events with one layout, in its slots and with their symmetries folded away."""

    layout: Layout
    family: Family
    coordinates: dict[str, Tensor]
    test_family: Family | None = None
    """Test events of this part, not yet encoded. They have no influence on the other fields."""

    def add_test_events(self, rng: np.random.Generator) -> "Part":
        """This part with its test events appended as training events."""
        if (family := self.test_family) is None:
            return self
        is_known = [np.isin(column, kinds) for column, kinds in zip(family.kinds.T, self.layout.kinds, strict=True)]
        if not len(family := family[np.all(is_known, 0)]):
            return self
        family, coordinates = encode(family, self.layout, rng)
        joined = {name: torch.cat([column, coordinates[name]]) for name, column in self.coordinates.items()}
        return Part(self.layout, self.family.concatenate(family), joined)

    def compute_features(self, rows: slice | np.ndarray = slice(None)) -> Tensor:
        momenta, kinds = (torch.from_numpy(column[rows]) for column in (self.family.momenta, self.family.kinds))
        return compute_physical_features(self.layout, momenta, kinds)


def find_parts(
    events: Events, is_validation: np.ndarray, cuts: Cuts, seed: int, test: Events | None = None
) -> tuple[list[Part], dict[tuple[int, ...], str | None]]:
    """The parts, and for every final state why it is excluded from them, or None."""
    rng, parts, exclusions = np.random.default_rng(seed), [], {}
    test_rng = np.random.default_rng(derive_seed(seed, "test"))
    for family in find_families(events, is_validation):
        exclusion = _get_exclusion(family)
        states, state_index = find_distinct_rows(np.sort(family.kinds, 1))
        for kinds, weight in zip(states.tolist(), np.bincount(state_index, family.weight), strict=True):
            exclusions[sort_kinds(kinds)] = exclusion or (None if weight > 0 else NEGATIVE_WEIGHT)
        if exclusion:
            continue
        test_family = family[:0] if test is None else select_family_events(family, test)
        channels = split_channels(family, rng)
        for (channel, groups, *_), routed in zip(channels, route_events(channels, test_family, test_rng), strict=True):
            layout = find_layout(channel, groups, cuts, events.metadata.beams()[1])
            ordered, coordinates = encode(channel, layout, rng)
            decay_slots = sorted({slot for node in layout.nodes if node.peak for slot in node.slots})
            part_cuts = cuts.with_decay_slots(decay_slots, ordered.kinds, ordered.momenta)
            parts.append(Part(layout.model_copy(update={"cuts": part_cuts}), ordered, coordinates, routed))
    return parts, exclusions


def _get_exclusion(family: Family) -> str | None:
    if not 1 <= len(family.roles) <= MAX_PARTICLES:
        return f"it needs 1 to {MAX_PARTICLES} particles"
    if len(family) < MIN_FAMILY_EVENTS or not family.is_validation.any():
        return f"it needs {MIN_FAMILY_EVENTS} training events"
    return None if family.weight.sum() > 0 else NEGATIVE_WEIGHT


def compute_shares(
    parts: Sequence[Part], weights: Sequence[np.ndarray], bootstrap_weights: Sequence[np.ndarray]
) -> list[Shares]:
    """Each final state gets its signed sum, divided among its parts and arrangements by the positive `weights`.

    `bootstrap_weights` has each event's weight in the bootstrap replica.
    """
    signed: dict[tuple[int, ...], float] = defaultdict(float)
    positive: dict[tuple[int, ...], float] = defaultdict(float)
    part_sizes = []
    for part, weight, bootstrap in zip(parts, weights, bootstrap_weights, strict=True):
        arrangements, index = find_distinct_rows(part.family.kinds)
        sums = np.bincount(index, weight * bootstrap + 1e-9 * np.abs(part.family.weight))
        part_sizes.append({tuple(kinds): float(size) for kinds, size in zip(arrangements.tolist(), sums, strict=True)})
        for (kinds, size), net in zip(
            part_sizes[-1].items(), np.bincount(index, part.family.weight * bootstrap), strict=True
        ):
            signed[sort_kinds(kinds)] += net
            positive[sort_kinds(kinds)] += size
    total = sum(max(net, 0) for net in signed.values())
    scale = {state: net / positive[state] / total for state, net in signed.items() if net > 0}
    return [
        {kinds: float(size * scale[state]) for kinds, size in sizes.items() if (state := sort_kinds(kinds)) in scale}
        for sizes in part_sizes
    ]
