"""Tells apart files that cover different parts of phase space, where no card says so.

The cross-sections of such files add up, while those of jobs of one process are averaged. Z → ee and Z → μμ have equal
cross-sections, so only their events show the difference.
"""

import numpy as np

from surrogate_core.events.distributions import Distributions
from surrogate_core.events.duplicates import scramble
from surrogate_core.events.table import Events

MIN_EVENTS = 30
"""With this many events in each of two files of one process, disjoint ranges have a probability of 10⁻¹⁷."""
MAX_FINAL_STATES = 1000
_JET_IDS = (1, 2, 3, 4, 5, 21)


class Support:
    """A file's final states, the range of its scalar sum of pT, and the distributions of summary observables."""

    def __init__(self) -> None:
        self.event_count, self.min_pt, self.max_pt = 0, np.inf, -np.inf
        self.final_states = np.empty(0, np.uint64)
        self.distributions = Distributions()

    def add(self, outgoing: Events) -> None:
        ids, pt = outgoing.particles["pdg_id"], np.hypot(outgoing.particles["px"], outgoing.particles["py"])
        sums = np.bincount(outgoing.event_index, pt, len(outgoing))
        self.event_count += len(outgoing)
        self.min_pt, self.max_pt = sums.min(initial=self.min_pt), sums.max(initial=self.max_pt)
        is_jet = np.isin(np.abs(ids), _JET_IDS)
        self.distributions.add(outgoing, is_jet)
        hashes = hash_final_states(np.where(is_jet, 21, ids), outgoing.offsets)
        self.final_states = np.union1d(self.final_states, hashes)[: MAX_FINAL_STATES + 1]

    def find_difference(self, other: "Support") -> str | None:
        if min(self.event_count, other.event_count) < MIN_EVENTS:
            return None
        low, high = sorted((self, other), key=lambda support: support.min_pt)
        if high.min_pt > 0.999 * low.max_pt and high.min_pt > 1.001 * low.min_pt + 0.01:  # beyond rounding
            return f"the sum of pT is below {low.max_pt:.4g} GeV in one, and above {high.min_pt:.4g} GeV in the other"
        # Showered events all differ, so final states count only where they repeat.
        has_repeats = all(len(s.final_states) <= min(s.event_count / 10, MAX_FINAL_STATES) for s in (self, other))
        if has_repeats and not np.isin(self.final_states, other.final_states).any():
            return "they have no final state in common"
        return self.distributions.find_difference(other.distributions)


def hash_final_states(kinds: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A sum of scrambled ids tells sets of particles apart without sorting each event."""
    return np.diff(np.concatenate([np.zeros(1, np.uint64), scramble(kinds).cumsum()])[offsets])
