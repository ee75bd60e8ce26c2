"""A region that is drawn from only the compositions that have its objects, since a high multiplicity is rare."""

from collections.abc import Callable
from functools import partial

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.events.schema import COLLECTION
from surrogate_core.models.regions import MIN_SELECTED_EVENTS, FilteredRegion
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.selection import Selection

KINEMATIC_COLUMNS = "pdg_id", "status", "px", "py", "pz", "mass", COLLECTION
MIN_INTEGRATION_EVENTS = 20_000


class CompositionRegion(FilteredRegion):
    """`probes` has one event of each composition, and `draw(shares, count, seed)` samples with other `shares`.

    The probes have no companions, of which an event of each composition may gain up to `max_companions`.
    """

    def __init__(
        self,
        selection: Selection,
        probes: Events,
        max_companions: np.ndarray,
        shares: np.ndarray,
        draw: Callable[[np.ndarray, int, int], Events],
        seed: int,
        batch_size: int,
    ) -> None:
        particles = {name: values for name, values in probes.particles.items() if name in KINEMATIC_COLUMNS}
        bare = Events(probes.offsets, particles, {}, probes.metadata)  # a feature may be an integer too
        sample = collider_observables(bare, selection.observables)
        counts = {name for name, axis in sample.axes.items() if axis.integer}
        additions = np.minimum(np.arange(max_companions.max() + 1)[:, None], max_companions)
        is_allowed = np.ones(len(probes), bool)
        for condition in (item for item in selection.conditions if item.observable in counts):
            is_allowed &= condition.evaluate(sample.values[condition.observable] + additions).any(0)
        for name, values in collider_observables(probes, selection.observables).values.items():
            # A feature may also be NaN by chance, so one of the objects in its name must be absent.
            object_pts = collider_observables(bare, [f"pt_{label}" for label in name.split("_")[1:]]).values
            is_absent = np.isnan(values) & np.isnan([np.zeros(len(bare)), *object_pts.values()]).any(0)
            is_allowed &= ~is_absent | (max_companions > 0)
        if not (share := float(shares[is_allowed].sum() / shares.sum())):
            raise SurrogateError(
                f"The region {selection} is empty, since no training event has those objects. Loosen the conditions."
            )
        fixed = set() if max_companions.any() else counts
        self._remaining = Selection(tuple(item for item in selection.conditions if item.observable not in fixed))
        size = max(round(share * batch_size), min(batch_size, MIN_INTEGRATION_EVENTS))
        size = size if self._remaining.conditions else MIN_SELECTED_EVENTS
        super().__init__(selection, partial(draw, shares * is_allowed), seed, size, share)

    def _contains(self, events: Events) -> np.ndarray:
        return self._remaining.contains(collider_observables(events, self._remaining.observables))
