"""Unweighted events of all channels together."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from surrogate_core.events import Events
from surrogate_core.models.exact.channel import Channel
from surrogate_core.models.exact.integrand import Points
from surrogate_core.models.exact.proposal import Proposal
from surrogate_core.models.exact.records import build_events
from surrogate_core.models.exact.unweighting import Accepted, Calibration, map_batches, unweight_events

MAX_ROUND_PROPOSALS = 4_000_000


class ChannelSampler(NamedTuple):
    channel: Channel
    proposal: Proposal
    calibration: Calibration


def sum_cross_sections(calibrations: Sequence[Calibration]) -> tuple[float, float]:
    """The total in pb, and its error."""
    return sum(item.cross_section_pb for item in calibrations), math.hypot(*(item.error_pb for item in calibrations))


def draw_events(samplers: Sequence[ChannelSampler], count: int, seed: int) -> Events:
    """Each channel proposes in proportion to its cap, so no estimated cross-section enters the channels' shares."""
    rng, calibrations = np.random.default_rng(seed), [sampler.calibration for sampler in samplers]
    caps, parts, missing_count = np.array([item.cap for item in calibrations]), [], count
    efficiency = sum_cross_sections(calibrations)[0] / caps.sum()
    while missing_count > 0:
        proposal_count = min(math.ceil((missing_count + 2 * missing_count**0.5) / efficiency), MAX_ROUND_PROPOSALS)
        for sampler, size in zip(samplers, rng.multinomial(proposal_count, caps / caps.sum()).tolist(), strict=True):
            if batches := map_batches(partial(unweight_events, *sampler), size, rng):
                points, *columns = zip(*batches, strict=True)
                all_points = Points(*map(np.concatenate, zip(*points, strict=True)))
                accepted = Accepted(all_points, *map(np.concatenate, columns))
                parts += build_events(sampler.channel.integrand, accepted, rng)
                missing_count -= len(accepted.weight)
    return Events.concatenate(parts).subsample(rng.permutation(count - missing_count)[:count])
