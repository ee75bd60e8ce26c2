"""What training events must have for generated events to be completed like them."""

import numpy as np

from surrogate_core.dressing.matching import why_not_matchable
from surrogate_core.dressing.records import RecordReader
from surrogate_core.events import Events
from surrogate_core.events.completeness import why_not_showerable
from surrogate_core.physics.species import iter_final_states

MAX_OUTGOING = 16
COLOUR_CHECK_EVENTS = 20_000


def why_not_dressable(events: Events) -> str | None:
    """What `events` lack for a `Dresser` to learn from them, if anything."""
    if reason := why_not_showerable(events):
        return reason
    outgoing = events.outgoing()
    if outgoing.counts.max() > MAX_OUTGOING:
        return f"the events have over {MAX_OUTGOING} outgoing particles, so they are past the hard process"
    if mask_unbalanced(outgoing).mean() > 0.01:
        return "the outgoing particles do not balance in pT"
    sample = events[:: -(-len(events) // COLOUR_CHECK_EVENTS)]
    reader = RecordReader(sample, [])
    if np.concatenate([reader.read(state)[1] for state in iter_final_states(sample)]).mean() < 0.99:
        return "the colour lines do not pair up, as with sextets or junctions"
    return why_not_matchable(events)


def mask_unbalanced(outgoing: Events) -> np.ndarray:
    """The events whose transverse momenta do not sum to zero."""
    px, py = (outgoing.particles[name].astype(np.float64) for name in ("px", "py"))
    event_index = outgoing.event_index
    x, y, total = (np.bincount(event_index, part, len(outgoing)) for part in (px, py, np.sqrt(px**2 + py**2)))
    return np.hypot(x, y) > 1e-4 * total + 1e-3
