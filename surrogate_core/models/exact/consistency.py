"""Checks that the integrand reproduces MadGraph's events and cross-section, whatever setting caused a difference."""

import math
from collections import defaultdict

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import INCOMING, OUTGOING, Events, Metadata
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.models.exact.integrand import Theory, add_beams
from surrogate_core.physics.species import group_by_multiplicity
from surrogate_core.simulators.leading_order.partons import compute_alpha_s

MAX_CHECKED_EVENTS = 5000
RELATIVE_TOLERANCE = 1e-3
MAX_MISMATCH_FRACTION = 0.02
"""With unequal beams, MadGraph itself writes a few events outside its cut on η."""
NOTE_PULL, MAX_PULL = 3.0, 5.0
MIN_REFERENCE_RATIO, MAX_REFERENCE_RATIO = 0.95, 1.01
"""Of the cross-sections. A short MadGraph run misses rare large weights: 10,000 W + 3 jet events give 0.976."""
MIN_CHANNEL_EVENTS, MAX_CHANNEL_DIFFERENCE = 20, 0.1
"""Of a flavour channel: the least expected count that is tested, and the relative difference that is a failure."""


def check_reference_events(theory: Theory, events: Events) -> None:
    """Refuse MadGraph `events` whose scales, αs or cuts differ from those that `theory` derives from their cards."""
    if "MadGraph" not in (events.metadata.generator or ""):
        return
    events, settings = events[:MAX_CHECKED_EVENTS], theory.settings
    momenta, scales = events.four_momenta().astype(float), np.ones((3, len(events)))
    for group in group_by_multiplicity(events):
        scales[:, group.rows] = settings.compute_scales(add_beams(momenta[group.positions]))
    computed = {"scale": scales[1:].max(0), "alpha_s": compute_alpha_s(scales[0], theory.alpha_s_at_z)}
    for column, values in computed.items():
        recorded = events.columns.get(column, values)
        rows = np.flatnonzero(~np.isclose(values, recorded, rtol=RELATIVE_TOLERANCE, atol=0))
        if len(rows) > MAX_MISMATCH_FRACTION * len(events):
            raise SurrogateError(
                f"Exact events cannot reproduce the column '{column}' of {len(rows) / len(events):.0%} of MadGraph's "
                f"events: event {rows[0] + 1} has {recorded[rows[0]]:.5g}, and its cards give {values[rows[0]]:.5g}. "
                "Change `set dynamical_scale_choice` or fix the scales, or use the study `fit`."
            )
    cuts = settings.create_event_cuts(events.metadata.process)
    if (outside_fraction := 1 - cuts.contains(events).mean()) > MAX_MISMATCH_FRACTION:
        raise SurrogateError(
            f"{outside_fraction:.0%} of MadGraph's events lie outside their run card's cuts ({cuts}). "
            "Remove the cut that MadGraph did not apply from the card, or use the study `fit`."
        )


def compare_cross_sections(exact: Metadata, reference: Metadata) -> tuple[str, str | None]:
    """Sentences for the summary, and a failure if the difference is both significant and large."""
    if not (reference.cross_section_pb and exact.cross_section_pb):
        return "", None
    ratio, stated = reference.cross_section_pb / exact.cross_section_pb, f"{reference.cross_section_pb:.5g} pb"
    pull, significance = math.inf, ""
    if error := reference.cross_section_error_pb:
        combined_error = math.hypot(error, exact.cross_section_error_pb or 0)
        pull = abs(reference.cross_section_pb - exact.cross_section_pb) / combined_error
        stated, significance = f"{reference.cross_section_pb:.5g} ± {error:.3g} pb", f" ({pull:.1f}σ)"
    text = f"The reference events have {stated}, a difference of {ratio - 1:+.2%}{significance}."
    if pull > MAX_PULL and not MIN_REFERENCE_RATIO < ratio < MAX_REFERENCE_RATIO:
        return text, f"The reference events have another cross-section, {stated}. Use neither until you know why."
    if pull > NOTE_PULL and ratio < 1:
        text += " A short MadGraph run can be a few percent low, because it misses rare large weights."
    return text, None


def compare_flavors(exact: Events, reference: Events) -> tuple[str, str | None]:
    """A sentence on the flavour channels' fractions, and a failure if a difference is both significant and large."""
    if INCOMING not in reference.particles["status"]:
        return "", None
    actual, expected = map(_compute_flavor_fractions, (exact, reference))
    sizes = np.array([compute_effective_sample_size(events.weight) for events in (exact, reference)])
    channels = sorted(actual.keys() | expected.keys())
    fractions = np.array([[sample.get(channel, 0) for channel in channels] for sample in (actual, expected)])
    pooled, differences = sizes @ fractions / sizes.sum(), np.abs(fractions[0] - fractions[1])
    is_tested = (fractions.max(0) * sizes.min() >= MIN_CHANNEL_EVENTS) & (len(channels) > 1)
    if not is_tested.any():
        return "", None
    pulls = is_tested * differences / np.sqrt((pooled * (1 - pooled)).clip(1e-12) * (1 / sizes).sum())
    text = (
        f"Flavour channels with enough events for a test: {is_tested.sum()} of {len(channels)}. "
        f"Their fractions differ by at most {pulls.max():.1f}σ."
    )
    failed_pulls = pulls * (differences > MAX_CHANNEL_DIFFERENCE * pooled)
    if failed_pulls[index := failed_pulls.argmax()] <= MAX_PULL:
        return text, None
    return text, (
        f"The flavour channel {channels[index]} has {fractions[0, index]:.2%} of the exact events, and "
        f"{fractions[1, index]:.2%} of the reference events. Use neither until you know why."
    )


def _compute_flavor_fractions(events: Events) -> dict[str, float]:
    """By the PDG ids of the incoming particles in order, and of the outgoing ones in any order."""
    rows = np.split(np.stack([events.particles["status"], events.particles["pdg_id"]], 1), events.offsets[1:-1])
    fractions: dict[str, float] = defaultdict(float)
    for record, fraction in zip(map(np.ndarray.tolist, rows), events.weight / events.weight.sum(), strict=True):
        incoming, outgoing = ([pdg_id for status, pdg_id in record if status == kind] for kind in (INCOMING, OUTGOING))
        fractions[f"{incoming} → {sorted(outgoing)}"] += fraction
    return fractions
