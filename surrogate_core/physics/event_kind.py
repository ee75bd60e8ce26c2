"""Whether collider events are those of a hard process, or jets and leptons after the shower."""

import numpy as np

from surrogate_core.events import Events
from surrogate_core.events.metadata import RECONSTRUCTED
from surrogate_core.events.missing_momentum import has_missing_momentum
from surrogate_core.events.schema import COLLECTION, get_collection_names, get_schema

MAX_TESTED_EVENTS = 2000
_JET_IDS = (0, 1, 2, 3, 4, 5, 21)


def is_reconstructed(events: Events) -> bool:
    """Whether the events hold clustered jets or detector objects, so that no hard process's constraints hold."""
    return events.metadata.event_level == RECONSTRUCTED or bool(_find_evidence(events))


def describe_kind(events: Events) -> str:
    """The kind of the events and its evidence, as a phrase for a summary."""
    if not is_reconstructed(events):
        if _is_unbalanced(events[:MAX_TESTED_EVENTS].outgoing()):
            return "events without pT balance or jet masses, which are treated as those of a hard process"
        return "parton-level events of a hard process"
    evidence = ", ".join(_find_evidence(events))
    return "reconstructed events (after the shower)" + (f": {evidence}" if evidence else "")


def _find_evidence(events: Events) -> list[str]:
    """Empty for a hard process. One without its neutrinos has no pT balance either, so that alone is no evidence."""
    subsample = events[:: 1 + len(events) // MAX_TESTED_EVENTS]
    objects = subsample.outgoing()
    evidence = []
    if COLLECTION in events.particles:
        names = get_collection_names(events.metadata)
        evidence.append(f"collections ({', '.join(names)})" if names else "several collections")
    if not objects.offsets[-1]:
        return evidence
    if _has_continuous_jet_masses(objects):
        evidence.append("massive jets")
    is_unbalanced = objects.offsets[-1] == subsample.offsets[-1] and _is_unbalanced(objects)
    if has_missing_momentum(events) and (evidence or is_unbalanced):
        names = [column.name for column in get_schema(events.metadata).missing_momentum.values()]
        evidence.append(f"missing momentum ({', '.join(names)})" if names else "missing momentum")
    if np.ptp(objects.counts) and (evidence or is_unbalanced):
        evidence.append("variable multiplicity")
    return evidence + ["no pT balance"] * bool(evidence and is_unbalanced)


def _has_continuous_jet_masses(objects: Events) -> bool:
    """Rounding gives a massless parton a mass below 1% of its energy, and a massive one has one of a few values."""
    is_jet = np.isin(np.abs(objects.particles["pdg_id"]), _JET_IDS)
    mass, energy = objects.particles["mass"][is_jet], objects.four_momenta()[is_jet, 0]
    mass = mass[mass > 0.01 * energy]
    if 2 * len(mass) <= len(energy):
        return False
    bin_counts = np.unique(np.rint(50 * np.log(mass)), return_counts=True)[1]
    return bool(np.sort(bin_counts)[-8:].sum() < 0.7 * len(mass))


def _is_unbalanced(objects: Events) -> bool:
    px, py, index = objects.particles["px"], objects.particles["py"], objects.event_index
    net_px, net_py, scalar_sum = (np.bincount(index, values, len(objects)) for values in (px, py, np.hypot(px, py)))
    return bool(np.mean(np.hypot(net_px, net_py) > 1e-3 * scalar_sum) > 0.25)
