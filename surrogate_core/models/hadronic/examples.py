"""Decompose simulated events into the splits that generate them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from surrogate_core.flows.training import Examples
from surrogate_core.models.hadronic.config import CollisionConfig, PartTable
from surrogate_core.models.hadronic.geometry import (
    EPSILON,
    LineShape,
    encode_azimuth,
    encode_polar,
    rotate_about_y,
    uniform_to_normal,
)
from surrogate_core.models.hadronic.systems import Systems
from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy
from surrogate_core.physics.hadrons import get_quantum_numbers
from surrogate_core.physics.kinematics import RestFrame, invariant_mass

ORDER_EXPONENT = 3.0
"""The next part is drawn with a probability proportional to this power of its momentum."""
BATCH_EVENTS = 16_384


def build_split_examples(
    collisions: Collisions,
    channels: np.ndarray,
    tags: tuple[np.ndarray, np.ndarray],
    config: CollisionConfig,
    subsets: list[np.ndarray],
    seed: int,
) -> Iterator[Examples]:
    """For each set of events, the arguments of `Splitters.loss` for their splits.

    A row of `channels` has an event's counts of each kind and its regime. `tags` are those of `tag_resonances`.
    """
    parts, (mode, group) = PartTable(config).double(), tags
    momenta, rng = collisions.centre_of_mass_momenta(), np.random.default_rng(seed)
    order = _order_particles(collisions, momenta, mode, group, rng)
    kind = np.searchsorted(config.kinds, collisions.pdg_id)
    # Which part starts at each row: in the event's own chain, and in the decay of a resonance.
    starts = torch.from_numpy(np.stack([np.where(mode < 0, kind, parts.kinds + mode), kind])[:, order])
    cumulative_momenta = torch.from_numpy(np.concatenate([np.zeros((1, 4)), momenta[order].cumsum(0)]))
    total_mass = torch.from_numpy(collisions.beam.total_mass(_smear_energy(collisions, config, rng)))

    regime = torch.from_numpy(channels[collisions.event, -1])

    for events in subsets:
        columns = []
        for batch in torch.from_numpy(events).split(BATCH_EVENTS):
            rows, mass = torch.from_numpy(collisions.offsets)[batch], total_mass[batch]
            systems = Systems.from_events(
                mass, torch.zeros_like(mass), torch.from_numpy(channels)[batch, :-1].T, rows, parts
            )
            while len(systems.row):
                part = starts[(systems.labels[0] != parts.null_index).long(), systems.row]
                regimes = regime[systems.row]
                example, systems = _encode_split(systems, part, cumulative_momenta, parts)
                columns.append([regimes, *example])
        yield Examples(*map(torch.cat, zip(*columns, strict=True)))


def _smear_energy(collisions: Collisions, config: CollisionConfig, rng: np.random.Generator) -> np.ndarray:
    """The networks' input energy. For a two-body event it is smeared towards the neighbouring energies.

    The kernel is triangular, so between two tabulated energies the angle is learned as their linear mixture. Without
    it the networks' interpolation would be unconstrained.
    """
    grid = np.array(config.energies)
    nearest = find_nearest_energy(grid, collisions.energy)
    neighbor = (nearest + rng.choice([-1, 1], len(nearest))).clip(0, len(grid) - 1)
    smeared = collisions.energy + (grid[neighbor] - grid[nearest]) * rng.triangular(0, 0, 1, len(nearest))
    is_open = smeared > collisions.beam.threshold(collisions.total(collisions.mass))
    is_smeared = (collisions.counts == 2) & (collisions.nominal_energy == grid[nearest]) & is_open
    return np.where(is_smeared, smeared, collisions.energy)


def _order_particles(
    collisions: Collisions, momenta: np.ndarray, mode: np.ndarray, group: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The baryon first, since it tells most about the event; then mostly by falling momentum; a single particle last.

    A strict order by momentum would give every density a sharp edge at the momentum before. In a three-body event the
    baryon is last instead: cascade models draw a meson's angle to the beam, with narrow peaks, and only the first
    split has that angle as a coordinate.
    """

    def rank(three_momenta: np.ndarray) -> np.ndarray:
        return ORDER_EXPONENT * np.log(np.linalg.norm(three_momenta, axis=1) + EPSILON) + rng.gumbel(size=len(group))

    group_rank = rank(np.stack([np.bincount(group, component, len(group)) for component in momenta.T[1:]], 1))
    is_baryon = get_quantum_numbers(collisions.pdg_id)[1] > 0
    baryon = collisions.leading(np.where(is_baryon, -momenta[:, 3], -np.inf))
    has_baryon = is_baryon[baryon]
    group_rank[group[baryon[has_baryon]]] = np.where(collisions.counts[has_baryon] == 3, -1e5, 1e6)
    group_rank[collisions.leading(np.where(mode < 0, -group_rank, -np.inf))] = -1e6
    rank_in_group = np.where(is_baryon, 1e6, rank(momenta[:, 1:]))
    return np.lexsort((-rank_in_group, -group_rank[group], collisions.event))


def _encode_split(
    systems: Systems, part: Tensor, cumulative_momenta: Tensor, parts: PartTable
) -> tuple[list[Tensor], Systems]:
    """One split of each system as an example, and the systems that remain."""
    middle, end = systems.row + parts.size[part].long(), systems.row + systems.counts.sum(0).long()
    momentum = cumulative_momenta[middle] - cumulative_momenta[systems.row]
    rest = cumulative_momenta[end] - cumulative_momenta[middle]
    resonant, compound = part >= parts.kinds, end - middle > 1
    rest_min_mass = parts.sum_masses(parts.remove_part(systems.counts, part))
    mass = torch.where(resonant, invariant_mass(momentum), parts.min_mass[part])
    rest_mass = torch.where(compound, invariant_mass(rest).maximum(rest_min_mass + EPSILON), rest_min_mass)
    excess_mass = (systems.mass - mass - rest_min_mass).clamp(min=EPSILON)

    frame = RestFrame(systems.momentum, systems.mass)
    _, px, py, pz = frame.from_lab(momentum.T)
    sin, cos = systems.compute_helicity_axis(frame)
    px, pz = rotate_about_y(px, pz, -sin, cos)
    coordinates = [
        torch.where(resonant, LineShape(parts.line[:, part], systems.mass - rest_min_mass).coordinate(mass), 0),
        uniform_to_normal((rest_mass - rest_min_mass) / excess_mass) * compound,
        encode_polar(px, py, pz),
        encode_azimuth(px, py),
    ]
    example = [
        systems.compute_features(frame, parts).T.float(),
        systems.counts.T.to(torch.uint8),
        systems.labels.T.short(),
        torch.stack([systems.mass, systems.event_features[0]], 1).float(),
        part.short(),
        torch.stack(coordinates, 1).float(),
    ]
    remaining, resonances = systems.advance(part, momentum.T, mass, rest_mass, parts)
    remaining = Systems.concatenate([remaining.take(compound.nonzero()[:, 0]), resonances])
    return [column.contiguous() for column in example], remaining
