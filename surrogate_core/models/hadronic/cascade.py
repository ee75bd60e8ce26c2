"""Split events recursively, until only particles are left."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_core.models.hadronic.config import gather_columns
from surrogate_core.models.hadronic.geometry import rotate_about_y
from surrogate_core.models.hadronic.splitter import SplitContext, Splitter
from surrogate_core.models.hadronic.systems import Systems
from surrogate_core.models.seeding import create_generator
from surrogate_core.physics.kinematics import RestFrame

BATCH_SYSTEMS = 12_000
"""Amortises torch's call overhead, and fits in the CPU cache."""


class Particles(NamedTuple):
    row: Tensor
    kind: Tensor
    momentum: Tensor
    """(4, particles) in the centre-of-mass frame."""


def run_cascade(
    splitter: Splitter, total_mass: Tensor, counts: Tensor, row: Tensor, choices: Tensor, replay: bool, seed: int
) -> Iterator[Particles]:
    """The particles of events with (kinds, events) `counts`, of which each event's first belongs in `row`.

    `choices` is (2, rows): the part split off at each row, in the event's own chain and inside a resonance. It is
    filled in or, with `replay`, followed.
    """
    parts, generator = splitter.parts, create_generator(seed)
    azimuth = (2 * math.pi * torch.rand(len(row), generator=generator)).to(total_mass)
    kind_indices = torch.arange(parts.kinds).to(total_mass)
    pending: list[Systems] = []
    started_count = 0
    while (pending_count := sum(len(group.row) for group in pending)) or started_count < len(row):
        # New events replace finished ones, so that every batch but the last few is full.
        new = slice(
            started_count, started_count := min(started_count + max(BATCH_SYSTEMS - pending_count, 0), len(row))
        )
        systems = Systems.concatenate(
            [*pending, Systems.from_events(total_mass[new], azimuth[new], counts[:, new], row[new], parts)]
        )

        frame = RestFrame(systems.momentum, systems.mass)
        features = systems.compute_features(frame, parts)
        context = SplitContext(features, systems.counts, systems.labels, systems.mass, systems.event_features[0])
        noise = torch.randn(5, len(systems.row), generator=generator).to(total_mass)
        choice_index = systems.row + choices.shape[1] * (systems.labels[0] != parts.null_index)
        part, split = splitter.generate(context, noise, choices.take(choice_index) if replay else None)
        choices.put_(choice_index, part)
        energy, px, py, pz = split.momentum
        if splitter.uses_helicity_frame:
            px, pz = rotate_about_y(px, pz, *systems.compute_helicity_axis(frame))
        momentum = frame.to_lab((energy, px, py, pz))
        rest, resonances = systems.advance(part, momentum, split.mass, split.rest_mass, parts)

        compound = rest.counts.sum(0) > 1
        single, last = (part < parts.kinds).nonzero()[:, 0], (~compound).nonzero()[:, 0]
        yield Particles(*(gather_columns(field, single) for field in (systems.row, part, momentum)))
        yield Particles(
            *(gather_columns(field, last) for field in (rest.row, (kind_indices @ rest.counts).long(), rest.momentum))
        )
        pending = [rest.take(compound.nonzero()[:, 0]), resonances]
