"""A generator of whole collisions at any energy in its range."""

import math
from dataclasses import dataclass
from itertools import chain, starmap

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from surrogate_core.errors import SurrogateError
from surrogate_core.events import INCOMING, OUTGOING, Events, Metadata
from surrogate_core.models.hadronic.cascade import Particles, run_cascade
from surrogate_core.models.hadronic.channels import Channels
from surrogate_core.models.hadronic.config import CollisionConfig, gather_columns
from surrogate_core.models.hadronic.splitter import Splitter, Splitters
from surrogate_core.models.seeding import create_generator
from surrogate_core.parallel.threads import run_on_threads
from surrogate_core.physics.hadron_collisions import compute_beam_axes
from surrogate_core.seeds import derive_seed, resolve_seed

EVENTS_PER_THREAD = 50_000
"""With fewer, the partially filled last batches of each cascade lower the sampling rate."""


@dataclass(frozen=True)
class FinalStates:
    """Generated events. Event i owns rows `offsets[i]:offsets[i + 1]`: the projectile, the target, then the rest."""

    offsets: Tensor
    pdg_id: Tensor
    mass: Tensor
    momenta: Tensor
    """(particles, 4) in the lab frame, differentiable in the beam's energy and direction."""
    channel: Tensor
    choices: Tensor
    """The part split off at each row, in the event's own chain and inside a resonance."""
    seed: int

    def to_events(self) -> Events:
        offsets = self.offsets.cpu().numpy()
        status = np.full(offsets[-1], OUTGOING, np.int8)
        status[offsets[:-1]] = status[offsets[:-1] + 1] = INCOMING
        _, px, py, pz = np.ascontiguousarray(self.momenta.detach().cpu().numpy().T)
        particles = {"pdg_id": self.pdg_id.cpu().numpy(), "status": status, "px": px, "py": py, "pz": pz}
        metadata = Metadata("Surrogate Lab", provenance=f"Sampled with seed {self.seed} from a hadronic model.")
        return Events(offsets, particles | {"mass": self.mass.cpu().numpy()}, metadata=metadata)


class CollisionGenerator(nn.Module):
    """Draws a channel, then splits the collision's four-momentum in two recursively until only particles are left.

    Trained on two-body events it is the kinematic model: a channel, one angle and a uniform azimuth.
    """

    def __init__(self, config: CollisionConfig) -> None:
        super().__init__()
        self.config = config
        self.channels = Channels(config)
        self.splitters = Splitters(Splitter(config, regime) for regime in config.regimes)

    @property
    def energy_range(self) -> tuple[float, float]:
        return self.config.energies[0], self.config.energies[-1]

    @torch.inference_mode()
    def sample(self, energy: ArrayLike, direction: ArrayLike | None = None, seed: int | None = None) -> Events:
        """One event for each kinetic energy in GeV, with the beam along +z or along (3,) or (events, 3) `direction`.

        Without `seed`, a fresh one is drawn, printed and recorded in the events' provenance.
        """
        energies = torch.tensor(np.asarray(energy, np.float64))
        directions = None if direction is None else torch.tensor(np.asarray(direction, np.float64))
        return self.generate(energies, directions, seed).to_events()

    def generate(
        self, energy: Tensor, direction: Tensor | None = None, seed: int | None = None, like: FinalStates | None = None
    ) -> FinalStates:
        """As `sample`, in tensors that carry gradients.

        With `like`, the result of an earlier call, every event keeps its particles. With that call's seed, which is
        the default, its momenta are a smooth function of `energy`.
        """
        beam, kinds, weights = self.config.beam, len(self.config.kinds), next(self.parameters())
        energy = energy.to(weights.device).reshape(-1)
        check_energies(energy, *self.energy_range)
        seed = resolve_seed(like.seed if like is not None and seed is None else seed)
        if like is None:
            channel = self.channels.sample(energy, create_generator(derive_seed(seed, "channels")))
        elif len(energy) != len(channel := like.channel) or (energy <= self.channels.thresholds()[channel]).any():
            raise SurrogateError("`like` needs one energy for each of its events, above that event's threshold.")
        energy = energy.to(weights.dtype)
        sizes = self.channels.sizes()[channel] + 2
        offsets = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        total_mass = beam.total_mass(energy)
        choices = offsets.new_zeros(2, int(offsets[-1])) if like is None else like.choices.clone()
        kind, (e, px, py, pz) = self._generate_outgoing(total_mass, channel, offsets, choices, like is not None, seed)

        event = torch.repeat_interleave(sizes)
        cosh, sinh = gather_columns(torch.stack([beam.total_energy(energy), beam.momentum(energy)]) / total_mass, event)
        projectile, target = offsets[:-1], offsets[:-1] + 1
        kind[projectile], kind[target] = kinds, kinds + 1
        pz = (cosh * pz + sinh * e).index_put((projectile,), beam.momentum(energy))
        three_momenta = torch.stack([px, py, pz])
        if direction is not None:
            axes = _compute_beam_axes(direction.to(energy), len(energy)).permute(1, 2, 0)[..., event]
            three_momenta = (axes * three_momenta[:, None]).sum(0)
        mass = energy.new_tensor([*self.config.masses, beam.projectile_mass, beam.target_mass]).index_select(0, kind)
        pdg_id = kind.new_tensor([*self.config.kinds, beam.projectile, beam.target], dtype=torch.int32).index_select(
            0, kind
        )
        momenta = torch.cat([torch.sqrt((three_momenta * three_momenta).sum(0) + mass * mass)[None], three_momenta]).T
        return FinalStates(offsets, pdg_id, mass, momenta, channel, choices, seed)

    def _generate_outgoing(
        self, total_mass: Tensor, channel: Tensor, offsets: Tensor, choices: Tensor, replay: bool, seed: int
    ) -> tuple[Tensor, Tensor]:
        """The kind and (4, rows) centre-of-mass momentum in every row, with zeros in those of incoming particles."""

        def generate_particles(splitter: Splitter, rows: Tensor, job_seed: int) -> list[Particles]:
            counts = gather_columns(self.channels.table[:-1], channel[rows])
            return list(run_cascade(splitter, total_mass[rows], counts, offsets[rows] + 2, choices, replay, job_seed))

        jobs = []
        for regime, splitter in enumerate(self.splitters):
            rows = (self.channels.table[-1, channel] == regime).nonzero()[:, 0]
            batches = rows.tensor_split(math.ceil(len(rows) / EVENTS_PER_THREAD)) if len(rows) else ()
            jobs += [(splitter, batch, derive_seed(seed, "splits", regime, k)) for k, batch in enumerate(batches)]
        empty = Particles(offsets[:0], offsets[:0], total_mass.new_zeros(4, 0))
        results = chain([empty], *(run_on_threads if channel.is_cpu else starmap)(generate_particles, jobs))
        row, kind, momentum = (torch.cat(field, -1) for field in zip(*results, strict=True))
        momenta = momentum.new_zeros(4, choices.shape[1]).scatter_(1, row.expand(4, -1), momentum)
        return kind.new_zeros(choices.shape[1]).scatter_(0, row, kind), momenta


def check_energies(energy: Tensor, low: float, high: float) -> None:
    outside = energy[~((energy >= low * (1 - 1e-6)) & (energy <= high * (1 + 1e-6)))]
    if len(outside):
        raise SurrogateError(
            f"The energy {outside[0].item():g} GeV is outside the trained range, {low:g} to {high:g} GeV. "
            "Choose an energy inside it, or train on events that cover it."
        )


def _compute_beam_axes(direction: Tensor, events: int) -> Tensor:
    if direction.shape not in ((3,), (events, 3)):
        raise SurrogateError(f"Give one beam direction (x, y, z), or one for each of the {events:,} events.")
    length = direction.norm(dim=-1, keepdim=True)
    if not (length.isfinite() & (length > 0)).all():
        raise SurrogateError("A beam direction is zero or not finite. Give a vector of any positive length.")
    return compute_beam_axes((direction / length).expand(events, 3))
