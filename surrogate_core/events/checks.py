"""What every event that is read must satisfy, and the limits on size."""

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.table import Events

MAX_EVENTS_IN_MEMORY = 50_000_000
MAX_PARTICLES_IN_MEMORY = 400_000_000
MAX_PARTICLES_AN_EVENT = 100_000
MAX_EVENT_BYTES = 32 << 20
MAX_EVENT_LINES = 5 * MAX_PARTICLES_AN_EVENT
"""Limits on an event in a text format, which are checked before it is parsed."""


def check_events(events: Events, before: int) -> None:
    """Refuse values that no event can have. `before` counts the file's earlier events, for the message."""

    def refuse(event: int, problem: str) -> None:
        raise SurrogateError(f"event {before + event + 1:,} has {problem}. Correct or remove that event.")

    counts = events.counts
    if counts.max() > MAX_PARTICLES_AN_EVENT:
        refuse(int(counts.argmax()), f"over {MAX_PARTICLES_AN_EVENT:,} particles, which is the limit")
    for name in ("px", "py", "pz", "mass"):
        finite = np.isfinite(events.particles[name])
        if not finite.all():
            refuse(int(events.event_index[finite.argmin()]), f"a missing or non-finite {name}")
    finite = np.isfinite(events.get_column("weight"))
    if not finite.all():
        refuse(int(finite.argmin()), "a missing or non-finite weight")


def describe_weight_change(events: Events) -> str | None:
    """Why the cross-section may no longer be that of the weights: a reweighting looks like a change of their unit."""
    change, cross_section = events.measure_weight_change(), events.metadata.cross_section_pb
    if cross_section is None or abs(change - 1) < 1e-3:
        return None
    weight = events.weight
    is_normalised = np.isclose([[weight.sum()], [weight.mean()]], [1, cross_section], rtol=1e-3, atol=0).any()
    if is_normalised or (np.abs(weight) == 1).all():
        return None
    return (
        f"The sum of the weights has changed by a factor of {change:.6g}, but the cross-section is still "
        f"{cross_section:.6g} pb. Call events.with_cross_section({cross_section * change:.6g}) after a reweighting, or "
        f"events.with_cross_section({cross_section:.6g}) if only the unit of the weights has changed."
    )


def check_size(events: int, particles: int = 0) -> None:
    if events > MAX_EVENTS_IN_MEMORY or particles > MAX_PARTICLES_IN_MEMORY:
        raise SurrogateError(
            f"At most {MAX_EVENTS_IN_MEMORY:,} events with {MAX_PARTICLES_IN_MEMORY:,} particles are held in memory, "
            "and these are more. Take a part with `surrogate convert IN OUT --limit N`."
        )


def check_event_text(event_number: int, particle_count: int = 0, line_count: int = 0, byte_count: int = 0) -> None:
    for count, limit, unit in (
        (particle_count, MAX_PARTICLES_AN_EVENT, "particles"),
        (line_count, MAX_EVENT_LINES, "lines"),
        (byte_count, MAX_EVENT_BYTES, "bytes"),
    ):
        if count > limit:
            raise SurrogateError(f"event {event_number:,} has over {limit:,} {unit}, which is the limit. Remove it.")
