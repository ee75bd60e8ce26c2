"""The module that generates whole collisions."""

from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from surrogate_core.errors import SurrogateError
from surrogate_core.events import INCOMING, OUTGOING, Events, Metadata
from surrogate_core.events.metadata import GENERATOR
from surrogate_core.flows.sequence.config import HeadConfig, SequenceConfig
from surrogate_core.flows.sequence.network import SequenceNetwork
from surrogate_core.flows.sequence.sampling import Columns, Step, generate_sequences
from surrogate_core.models.hadronic.generator import check_energies
from surrogate_core.models.nuclear.config import NuclearConfig
from surrogate_core.models.nuclear.emission import Emission
from surrogate_core.models.nuclear.kinematics import compute_kinetic
from surrogate_core.models.nuclear.nuclides import GROUP_COUNT, ISOTOPE_COUNT, NuclideTable
from surrogate_core.models.nuclear.refiner import Refiner
from surrogate_core.models.nuclear.state import create_state, update_state
from surrogate_core.models.seeding import create_generator
from surrogate_core.parallel.threads import run_on_threads
from surrogate_core.physics.hadron_calorimetry import FIRST_NUCLEUS_ID
from surrogate_core.physics.hadron_directions import rotate_to_beam
from surrogate_core.physics.hadrons import NEUTRAL_KAON_MIXTURES
from surrogate_core.seeds import derive_seed, resolve_seed

BATCH_SIZE = 12_304
"""A step makes about a thousand calls, whose overhead larger batches amortise until they leave the cache."""
EVENTS_PER_JOB = 50_000
"""Each job has its own random stream, so the events do not depend on the number of threads."""


class NuclearGenerator(nn.Module):
    def __init__(self, config: NuclearConfig) -> None:
        super().__init__()
        self.config, self.table = config, NuclideTable(config)
        self._max_counts = np.array(config.max_counts, np.float32).reshape(GROUP_COUNT, 1)
        self.network = SequenceNetwork(_configure_network(self.table))
        self.refiner: Refiner | None = None
        """Its classifier is stored as a module of its own."""

    @property
    def energy_range(self) -> tuple[float, float]:
        return self.config.energies[0], self.config.energies[-1]

    def loss(self, *columns: Tensor) -> Tensor:
        return self.network.loss(*columns)

    def sample(self, energy: ArrayLike, direction: ArrayLike | None = None, seed: int | None = None) -> Events:
        """One event for each kinetic energy in GeV, with the beam along +z or along (3,) or (events, 3) `direction`.

        Without `seed`, a fresh one is drawn, printed and recorded in the events' provenance.
        """
        energies = np.asarray(energy, np.float64).ravel()
        if not len(energies):
            raise SurrogateError("`energy` is empty. Give one kinetic energy in GeV for each event.")
        check_energies(torch.tensor(energies), *self.energy_range)
        seed = resolve_seed(seed)
        metadata = Metadata(GENERATOR, provenance=f"Sampled with seed {seed} from a nuclear model.")
        parts = np.array_split(energies, -(-len(energies) // EVENTS_PER_JOB))
        jobs = [(part, derive_seed(seed, "emissions", index), metadata) for index, part in enumerate(parts)]
        return rotate_to_beam(Events.concatenate(run_on_threads(self._generate_events, jobs)), direction)

    def _generate_events(self, energy: np.ndarray, seed: int, metadata: Metadata) -> Events:
        rng = np.random.default_rng(seed)
        propose = partial(self._propose_events, rng, create_generator(seed), metadata)
        return propose(energy) if self.refiner is None else self.refiner.sample(propose, energy, rng)

    def _propose_events(
        self, rng: np.random.Generator, generator: torch.Generator, metadata: Metadata, energy: np.ndarray
    ) -> Events:
        beam, total = self.config.beam, np.zeros((4, len(energy)))
        total[0], total[3] = beam.total_energy(energy), beam.momentum(energy)
        if self.config.imbalance is not None:
            total[0] += self.config.imbalance.sample(energy, rng)
        offsets, steps = generate_sequences(
            len(energy),
            lambda events: create_state(self.table, energy[events], total[:, events]),
            partial(self._advance, rng, generator),
            BATCH_SIZE,
        )
        return _shuffle_residuals(self._assemble_events(energy, offsets, steps, metadata), rng)

    def _advance(self, rng: np.random.Generator, generator: torch.Generator, state: Columns) -> Step:
        table, emission = self.table, Emission(self.table, state)
        device = self.network.standardiser.mean.device
        hidden = self.network.encode(torch.from_numpy(emission.features).to(device).T)

        def decide(
            name: str, context: np.ndarray | None, allowed: np.ndarray | None = None, rows: np.ndarray | None = None
        ) -> np.ndarray:
            inputs = [None if array is None else torch.from_numpy(array).to(device).T for array in (context, allowed)]
            selected = hidden if rows is None else hidden.index_select(1, torch.from_numpy(rows).to(device))
            return self.network.get_head(name).sample(selected, inputs[0], inputs[1], generator).cpu().numpy()

        kind = decide("kind", None, emission.get_allowed_kinds())
        species, is_rejected = table.light_species.take(kind, mode="clip"), kind < 0
        if len(rows := np.flatnonzero(kind == len(table.light_species))):
            allowed = emission.get_allowed_fragments(rows)
            charge = decide("fragment_charge", None, allowed.any(1), rows)
            context = emission.compute_isotope_context(rows, charge)
            isotope = decide("fragment_isotope", context, allowed[charge, :, np.arange(len(rows))].T, rows)
            cell = table.get_cell(table.fragment_species[charge, isotope])
            level = (table.fragment_level_cdf[:-1, cell] < rng.random(len(rows))).sum(0)
            species[rows] = table.level_species[level, cell]
            is_rejected[rows] = charge < 0
        emission.set_species(species)

        ending = emission.can_continue() - 1
        rows, allowed = emission.get_allowed_endings()
        if len(rows):
            ending[rows] = decide("ending", emission.species_context[:, rows], allowed, rows)
        emission.set_ending(ending)
        if self.config.separates_bound_daughters:
            rows, allowed = emission.get_allowed_breakups()
            breakup = decide("breakup", emission.compute_breakup_context(rows), allowed, rows) if len(rows) else rows
            emission.set_breakup(rows, breakup)
        emission.set_kinetic(emission.decode_kinetic(_to_fraction(decide("kinetic", emission.kinetic_context))))
        versine = emission.decode_versine(_to_fraction(decide("polar", emission.polar_context)))
        uniform = 2 * rng.random(len(versine), np.float32) - 1
        logit = decide("azimuth", emission.compute_azimuth_context(versine))
        fraction = np.copysign(0.5 + 0.5 * np.tanh(0.5 * logit), uniform)
        # The first emission has no plane to refer to, as the remainder moves along the beam.
        momenta = emission.decode_direction(versine, np.pi * np.where(state["position"] == 0, uniform, fraction))

        following = update_state(table, state, species, momenta, compute_kinetic(momenta, emission.mass))
        is_rejected |= (ending < 0) | (following["counters"][:GROUP_COUNT] > self._max_counts).any(0)
        if (limits := self.config.strangeness_limits) is not None:
            rows = np.flatnonzero(emission.is_last)
            change, mixture_count = following["counters"][GROUP_COUNT : GROUP_COUNT + 2, rows]
            change += table.properties[GROUP_COUNT, emission.residual[rows]]
            mixture_count += np.isin(self.config.beam[:2], NEUTRAL_KAON_MIXTURES).sum()
            is_rejected[rows] |= ~limits.allows(state["beam"][0, rows], change, mixture_count)
        outputs = {
            "species": species.astype(np.int32),
            "residual": emission.residual.astype(np.int32),
            "momenta": momenta.astype(np.float32),
        }
        return Step(following, outputs, emission.is_last, is_rejected)

    def _assemble_events(
        self, energy: np.ndarray, step_offsets: np.ndarray, steps: Columns, metadata: Metadata
    ) -> Events:
        """Each event has the projectile, the target, the emitted particles and the residual nucleus, in that order."""
        beam, table = self.config.beam, self.table
        offsets = step_offsets + 3 * np.arange(len(step_offsets))
        projectile, target, residual = offsets[:-1], offsets[:-1] + 1, offsets[1:] - 1
        is_emitted = np.ones(offsets[-1], bool)
        is_emitted[projectile] = is_emitted[target] = is_emitted[residual] = False
        species = np.empty(offsets[-1], np.int32)
        species[is_emitted], species[residual] = steps["species"], steps["residual"][step_offsets[1:] - 1]
        species[projectile], species[target] = -2, -1
        status = np.full(offsets[-1], OUTGOING, np.int8)
        status[projectile] = status[target] = INCOMING
        particles = {"pdg_id": np.append(table.pdg_id, beam[:2]).astype(np.int32)[species], "status": status}
        totals = {"px": 0, "py": 0, "pz": beam.momentum(energy)}
        for (name, total), emitted in zip(totals.items(), steps["momenta"], strict=True):
            particles[name] = column = np.zeros(offsets[-1], np.float32)
            column[is_emitted], column[projectile] = emitted, total
            column[residual] = total - np.add.reduceat(emitted, step_offsets[:-1], dtype=np.float64)
        particles["mass"] = np.append(table.mass, beam[2:]).astype(np.float32)[species]
        return Events(offsets, particles, metadata=metadata)


def _shuffle_residuals(events: Events, rng: np.random.Generator) -> Events:
    """Randomise the order of the nuclei that are identical to an event's residual, such as carbon's α particles.

    In the order of emission the first is the fastest, which would bias an analysis that takes the first heaviest.
    """
    particles, counts = events.particles, np.diff(events.offsets)
    is_identical = particles["pdg_id"] == particles["pdg_id"][events.offsets[1:] - 1].repeat(counts)
    rows = np.flatnonzero(is_identical & (particles["pdg_id"] > FIRST_NUCLEUS_ID) & (particles["status"] == OUTGOING))
    shuffled = rows[np.lexsort((rng.random(len(rows)), np.searchsorted(events.offsets, rows, "right")))]
    for name in ("px", "py", "pz"):
        particles[name][rows] = particles[name][shuffled]
    return events


def _to_fraction(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit.clip(-30, 30)).astype(np.float64))


def _configure_network(table: NuclideTable) -> SequenceConfig:
    """The input sizes are read from one emission, so that they follow the code that computes the inputs."""
    config, rows = table.config, np.zeros(1, np.int64)
    emission = Emission(table, create_state(table, np.ones(1), np.array([[1e3], [0], [0], [1]])))
    emission.set_species(table.light_species[:1])
    emission.set_ending(rows)
    wide, narrow = config.hidden // 2, config.hidden // 4
    categorical = partial(HeadConfig, distribution="categorical")
    continuous = partial(HeadConfig, distribution="logistic")
    optional_heads = []
    if config.separates_bound_daughters:
        emission.get_allowed_breakups()
        breakup_context = emission.compute_breakup_context(rows)
        optional_heads.append(categorical(name="breakup", bins=2, context=len(breakup_context), hidden=wide))
        emission.set_breakup(rows, rows)
    emission.set_kinetic(emission.decode_kinetic(np.full(1, 0.5)))
    isotope_context = emission.compute_isotope_context(rows, rows)
    species_context_size = len(emission.species_context)
    heads = (
        categorical(name="kind", bins=len(table.light_species) + 1, hidden=wide),
        categorical(name="fragment_charge", bins=len(table.fragment_species), hidden=narrow),
        categorical(name="fragment_isotope", bins=ISOTOPE_COUNT, context=len(isotope_context), hidden=narrow),
        categorical(name="ending", bins=len(table.level_species) + 1, context=species_context_size, hidden=wide),
        continuous(name="kinetic", context=len(emission.kinetic_context), hidden=wide),
        continuous(name="polar", context=len(emission.polar_context), hidden=wide),
        continuous(name="azimuth", context=len(emission.compute_azimuth_context(np.ones(1))), hidden=narrow, bins=5),
        *optional_heads,
    )
    return SequenceConfig(features=len(emission.features), heads=heads, hidden=config.hidden, layers=config.layers)
