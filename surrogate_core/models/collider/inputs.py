"""Which events a collider fit refuses. It imports no torch."""

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import OUTGOING, Events
from surrogate_core.events.normalisation import GROUP
from surrogate_core.metrics.distribution import compute_effective_sample_size

MIN_EVENTS = 1000


def is_mostly_hadrons(events: Events) -> bool:
    ids = np.abs(events.particles["pdg_id"][events.particles["status"] == OUTGOING])
    return 2 * int(np.count_nonzero((ids > 100) & (ids < 10_000))) > len(ids)


def check_event_kind(events: Events) -> None:
    if not (events.particles["status"] == OUTGOING).any():
        raise SurrogateError("These events have no outgoing particles. Give them the status 1.")
    if is_mostly_hadrons(events) and len(events.incoming().particles["pz"]):
        raise SurrogateError(
            "`fit` learns the partons and leptons of a hard process, but most of these particles are hadrons. "
            "Use the study `hadronic`, or the events from before the shower."
        )
    if GROUP in events.columns:
        raise SurrogateError(
            "These are fixed-order events in groups with counter-events, which have no density to learn. "
            "Fit events that are matched to a shower (MC@NLO or POWHEG), or leading-order events."
        )


def check_event_count(events: Events, subject: str) -> None:
    if len(events) < MIN_EVENTS:
        raise SurrogateError(f"{subject} {len(events):,} events, too few to fit. It needs at least {MIN_EVENTS:,}.")
    if events.weight.sum() <= 0 or compute_effective_sample_size(events.weight) < MIN_EVENTS / 10:
        raise SurrogateError(
            f"The weights sum to {events.weight.sum():.3g} with an effective sample size of "
            f"{compute_effective_sample_size(events.weight):.0f}, too few to fit. "
            f"It needs a positive sum and an effective size of at least {MIN_EVENTS // 10}."
        )
