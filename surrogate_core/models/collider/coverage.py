"""How much of the input's cross-section a fit generates, and which final states it leaves out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.collider.families import MAX_PARTICLES
from surrogate_core.models.collider.parts import MIN_FAMILY_EVENTS
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.species import format_final_state, group_by_multiplicity

MAX_NAMED_STATES = 5


class FinalStateEntry(NamedTuple):
    kinds: tuple[int, ...]
    event_count: int
    share: float
    """Of the summed weight inside the cuts."""
    exclusion: str | None
    """Why the model does not generate it."""

    @property
    def label(self) -> str:
        return format_final_state(self.kinds) if 0 < len(self.kinds) <= 12 else f"{len(self.kinds)} particles"

    def describe(self) -> dict[str, Any]:
        """A row of the table `final states`."""
        return {"kinds": self.label, "events": self.event_count, "share": self.share, "left_out": self.exclusion}


@dataclass(frozen=True)
class Coverage:
    final_states: list[FinalStateEntry]
    """In descending order of share."""
    cut_fraction: float | None
    """The part of the input's weight inside the user's cuts. None if they remove no event."""
    kept_fraction: float
    kept_fraction_error: float

    @property
    def excluded_fraction(self) -> float:
        """Shares of either sign count, since each is a difference from the simulator."""
        return sum(abs(entry.share) for entry in self.final_states if entry.exclusion)

    def describe(self) -> list[str]:
        lines = []
        if self.cut_fraction is not None:
            lines.append(f"Your cuts keep {self.cut_fraction:.1%} of the file's cross-section.")
        if excluded := [entry for entry in self.final_states if entry.exclusion]:
            named = [f"{entry.label} ({entry.share:.2%}, {entry.exclusion})" for entry in excluded[:MAX_NAMED_STATES]]
            more = f", and {len(excluded) - len(named)} more" if len(excluded) > len(named) else ""
            lines.append(f"Left out of the events and the cross-section: {'; '.join(named)}{more}.")
        return lines


def compute_coverage(events: Events, user_cuts: Cuts, exclusions: Mapping[tuple[int, ...], str | None]) -> Coverage:
    """`events` is the whole input. `exclusions` has each final state of the training events, with None if learned."""
    weight = events.weight
    is_inside = user_cuts.contains(events) & (weight != 0) if user_cuts.limits else weight != 0
    inside_weight, is_kept, entries = weight[is_inside].sum(), is_inside.copy(), []
    for group in group_by_multiplicity(events):
        inside = is_inside[group.rows]
        counts, sums = (np.bincount(group.state_index, w) for w in (inside, weight[group.rows] * inside))
        states = [
            FinalStateEntry(kinds, int(count), total / inside_weight, exclusions.get(kinds, "no training event has it"))
            for kinds, count, total in zip(map(tuple, group.state_kinds.tolist()), counts, sums.tolist(), strict=True)
        ]
        # Leaving out a final state of net negative weight must not raise the cross-section.
        is_dropped = np.array([state.exclusion is not None and state.share > 0 for state in states])
        is_kept[group.rows] &= ~is_dropped[group.state_index]
        entries += [state for state in states if state.event_count]
    entries.sort(key=lambda entry: -entry.share)
    if sum(entry.share for entry in entries if not entry.exclusion) < 0.5:
        example = next(entry.label for entry in entries if entry.exclusion)
        raise SurrogateError(
            f"Most of the weight is in final states that cannot be learned, such as {example}. Each needs 1 to "
            f"{MAX_PARTICLES} particles, and {MIN_FAMILY_EVENTS} training events that differ from it only in flavour."
        )
    kept_fraction = weight[is_kept].sum() / weight.sum()
    error = np.linalg.norm(weight * (is_kept - kept_fraction)) / weight.sum()
    cut_fraction = None if is_inside[weight != 0].all() else float(inside_weight / weight.sum())
    return Coverage(entries, cut_fraction, float(kept_fraction), float(error))


def is_in_final_states(events: Events, states: Collection[tuple[int, ...]]) -> np.ndarray:
    mask = np.zeros(len(events), bool)
    for group in group_by_multiplicity(events):
        mask[group.rows] = np.array([tuple(kinds) in states for kinds in group.state_kinds.tolist()])[group.state_index]
    return mask
