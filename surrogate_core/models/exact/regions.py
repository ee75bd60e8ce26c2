"""A small region of an exact model: its conditions become cuts of the integrand, and a new proposal trains on that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.metrics.yields import Fraction
from surrogate_core.models.exact.channel import Channel
from surrogate_core.models.exact.config import ExactConfig
from surrogate_core.models.exact.fitting import ExactFit
from surrogate_core.models.exact.proposal import propose_events
from surrogate_core.models.exact.sampling import ChannelSampler, draw_events, sum_cross_sections
from surrogate_core.models.exact.unweighting import BATCH_EVENTS
from surrogate_core.models.stages import Stages
from surrogate_core.parallel.threads import use_one_thread
from surrogate_core.physics.selection import Selection
from surrogate_core.physics.species import get_kind
from surrogate_core.progress import progress_bar

CONFIG = ExactConfig(start_steps=150, steps=400, calibration_events=30_000, precision=0.005)
START_EVENTS, MAX_PILOT_EVENTS, PILOT_BROAD_FRACTION = 4000, 400_000, 0.5
CLIPPED_EVENTS = 300
"""A channel's largest starting weights are made equal, which keeps the effective sample size above this."""
MAX_SPARSE_FRACTION = 1e-3
"""Of the region's cross-section: what may lie in channels with fewer starting events, whose flows can collapse."""


def can_restrict(channels: Sequence[Channel], selection: Selection) -> bool:
    """Whether a chart's momenta decide `selection`. They leave out the azimuth, and whether a jet is a b quark."""
    for channel in channels:
        subprocesses, kinds = channel.integrand.theory.elements.subprocesses, np.array(channel.state.kinds)
        for term in channel.state.terms:
            outgoing = np.array(subprocesses[term.subprocess].flavors)[list(term.rows), 2:]
            if (np.sort(get_kind(outgoing), 1) != np.sort(get_kind(kinds))).any():
                return False
    return not any(name.startswith("phi_") for name in selection.observables)


@dataclass
class ExactRegion:
    samplers: list[ChannelSampler]
    fraction: Fraction

    def draw(self, count: int, seed: int) -> Events:
        return draw_events(self.samplers, count, seed)


def train_region(samplers: Sequence[ChannelSampler], selection: Selection, seed: int) -> ExactRegion | None:
    """`samplers` are the inclusive model's, and only start the new proposals. None if those could miss a channel."""
    restricted = [sampler._replace(channel=sampler.channel.restrict(selection)) for sampler in samplers]
    channels, rng = [sampler.channel for sampler in restricted], np.random.default_rng(seed)
    with use_one_thread(), progress_bar("training on the region") as progress:
        pilots = [_draw_pilot_events(sampler, MAX_PILOT_EVENTS // len(samplers), rng) for sampler in restricted]
        counts, sizes = np.array([len(x) for x in pilots]), np.array([x.weight.sum() for x in pilots])
        if not counts.any():
            raise SurrogateError(
                f"The region {selection} is empty: none of {MAX_PILOT_EVENTS:,} points across phase space lies in "
                "it. Loosen the conditions, and check them against the model's cuts."
            )
        if sizes[counts < CLIPPED_EVENTS].sum() > MAX_SPARSE_FRACTION * sizes.sum():
            return None
        fit = ExactFit(channels, _merge_pilot_events(pilots, rng), CONFIG, Stages(seed, progress=progress))
        fit.start()
        fit.train()
        if not any(member.run_pilot()[0] for member in fit.members):
            return None
        specs = fit.calibrate()
    if any(counts[member.index] for member in fit.closed):
        return None
    proposals = {member.index: member.proposal for member in fit.members}
    total = sum_cross_sections([sampler.calibration for sampler in samplers])[0]
    cross_section, error = sum_cross_sections([item.calibration for item in specs])
    trained = [ChannelSampler(channels[item.index], proposals[item.index], item.calibration) for item in specs]
    return ExactRegion(trained, Fraction(cross_section / total, error / total))


def _draw_pilot_events(sampler: ChannelSampler, max_count: int, rng: np.random.Generator) -> Events:
    """Events of the region, whose estimated weights add up to pb. The broad density reaches tails beyond the flow."""
    (channel, proposal, _), momenta, weights = sampler, [], []
    for _index in range(max(max_count // BATCH_EVENTS, 1)):
        candidates = propose_events(channel, proposal, BATCH_EVENTS, PILOT_BROAD_FRACTION, rng).candidates
        is_positive = candidates.estimated_weight > 0
        momenta.append(candidates.points.momenta[is_positive])
        weights.append(candidates.estimated_weight[is_positive])
        if sum(map(len, weights)) >= START_EVENTS:
            break
    columns = {"weight": np.concatenate(weights) / (len(weights) * BATCH_EVENTS)}
    return Events.from_momenta(channel.state.kinds, np.concatenate(momenta), channel.state.masses, columns=columns)


def _merge_pilot_events(pilots: Sequence[Events], rng: np.random.Generator) -> Events:
    parts = []
    for events in filter(len, pilots):
        clipped = np.minimum(events.weight, np.sort(events.weight)[-CLIPPED_EVENTS:].min())
        weight = clipped * (events.weight.sum() / clipped.sum())
        parts.append(Events(events.offsets, events.particles, {"weight": weight}))
    merged = Events.concatenate(parts)
    return merged.subsample(rng.permutation(len(merged)))
