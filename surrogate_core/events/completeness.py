"""Whether events have all that a parton shower needs."""

import numpy as np

from surrogate_core.events.normalisation import GROUP
from surrogate_core.events.table import INTERMEDIATE, Events


def why_not_showerable(events: Events) -> str | None:
    """What a parton shower would miss in `events`, if anything."""
    particles = events.particles
    if GROUP in events.columns:
        return "the events are fixed-order groups with counter-events"
    if (events.incoming().counts != 2).any():
        return "the events lack their two incoming particles"
    if None in events.metadata.beams():
        return "the beams are unknown"
    if "mother1" not in particles and (particles["status"] == INTERMEDIATE).any():
        return "no column mother1 says what the resonances decay to"
    partons = (np.abs(particles["pdg_id"]) <= 6) | (particles["pdg_id"] == 21)
    tagged = (particles.get("color", 0) != 0) | (particles.get("anticolor", 0) != 0)
    return "quarks and gluons lack their colour tags" if (partons & ~np.asarray(tagged)).any() else None
