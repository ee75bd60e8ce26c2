"""Fit a nuclear generator to collisions."""

from collections.abc import Callable

import numpy as np
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples
from surrogate_core.models.nuclear.config import MAX_BARYON_NUMBER, NuclearConfig, Species
from surrogate_core.models.nuclear.examples import Sequences, encode_emissions, find_residuals, replay_states
from surrogate_core.models.nuclear.generator import NuclearGenerator
from surrogate_core.models.nuclear.hyperparameters import NuclearHyperparameters
from surrogate_core.models.nuclear.imbalance import EnergyImbalance
from surrogate_core.models.nuclear.nuclides import PHOTON, assign_groups
from surrogate_core.models.nuclear.refinement import fit_refiner
from surrogate_core.models.nuclear.strangeness import StrangenessLimits
from surrogate_core.models.stages import Stages
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadrons import get_quantum_numbers

EMISSIONS_PER_ROUND = 500_000
"""Each round of training encodes a new random subset of the events, which bounds the memory."""
VALIDATION_EMISSIONS = 40_000
ENCODING_BATCH = 8_000
MAX_ENERGY_KNOTS = 9
MAX_LIGHT_SYSTEM_BARYON_NUMBER = 48
"""Lighter systems recoil and break up in few steps. They get the decision `breakup` and a refiner, which cost time."""
MAX_INVALID_FRACTION = 0.02
LEARNING_RATE = 8e-3
MAX_EPOCHS, MIN_STEPS = 40, 300
"""A small sample shortens the training, which would otherwise overfit before the learning rate has fallen."""
MAX_ROUND_EPOCHS, MIN_ROUND_STEPS = 2, 20


def fit_nuclear(
    stages: Stages, name: str, training: Collisions, validation: Collisions, hyperparameters: NuclearHyperparameters
) -> NuclearGenerator:
    """Train a generator in the stage `train <name>`, and store it as the module `name`."""
    training, validation = _select_balanced(training), _select_balanced(validation)
    batch, emission_count = hyperparameters.batch, len(training.pdg_id) - len(training)
    steps = min(hyperparameters.steps, max(MAX_EPOCHS * emission_count // batch, MIN_STEPS))
    round_count = -(-steps * batch // min(EMISSIONS_PER_ROUND, MAX_ROUND_EPOCHS * emission_count))
    round_count = min(round_count, -(-steps // MIN_ROUND_STEPS))
    schedule = Schedule(
        steps=steps, batch=batch, learning_rate=LEARNING_RATE, weight_decay=0.01, average=0.02, rounds=round_count
    )

    def prepare_examples(generator: NuclearGenerator) -> tuple[Callable[[], Examples], Examples]:
        sequences = Sequences.from_collisions(generator.table, training)
        generator.network.fit_statistics(sample_examples(generator, sequences, EMISSIONS_PER_ROUND // 4))
        held_out = sample_examples(
            generator, Sequences.from_collisions(generator.table, validation), VALIDATION_EMISSIONS
        )
        return lambda: sample_examples(generator, sequences, -(-steps // round_count) * batch), held_out

    config = configure_generator(training, validation, hyperparameters)
    generator = stages.train(name, NuclearGenerator, config, prepare_examples, schedule)
    if generator.config.separates_bound_daughters:
        generator.refiner = fit_refiner(stages, f"{name} classifier", generator, training, validation, steps)
    return generator


def configure_generator(
    training: Collisions, validation: Collisions, hyperparameters: NuclearHyperparameters
) -> NuclearConfig:
    charge, baryon_number, strangeness = get_quantum_numbers(np.array(training.beam[:2])).sum(1).tolist()
    grid = training.energy_grid()
    knots = grid[np.unique(np.linspace(0, len(grid) - 1, MAX_ENERGY_KNOTS).round().astype(int))]
    species = _list_species(training, validation)
    pdg_id, mass, _, species_baryon_number, *_ = map(np.array, zip(*species, strict=True))
    index = np.searchsorted(pdg_id, training.pdg_id)
    imbalance = EnergyImbalance.from_collisions(training, mass[index])
    group_counts = [training.total(group[index]).max() for group in assign_groups(pdg_id, species_baryon_number)]
    return NuclearConfig(
        beam=training.beam,
        charge=charge,
        baryon_number=baryon_number,
        strangeness=strangeness,
        species=species,
        energies=tuple(knots.tolist()),
        max_counts=tuple(int(1.2 * count) + 2 for count in group_counts),
        imbalance=None if hyperparameters.exact_energy else imbalance,
        strangeness_limits=StrangenessLimits.from_collisions(training),
        separates_bound_daughters=baryon_number <= MAX_LIGHT_SYSTEM_BARYON_NUMBER,
        hidden=hyperparameters.hidden,
        layers=hyperparameters.layers,
    )


def sample_examples(generator: NuclearGenerator, sequences: Sequences, emission_count: int) -> Examples:
    """The emissions of random events, about `emission_count` of them or all that there are."""
    table, events = generator.table, torch.randperm(len(sequences)).numpy()
    events = events[: np.searchsorted(sequences.emission_counts[events].cumsum(), emission_count) + 1]
    states, rows, is_last = replay_states(table, sequences, events)
    parts = []
    for start in range(0, len(rows), ENCODING_BATCH):
        batch = slice(start, start + ENCODING_BATCH)
        state = {name: values[..., batch] for name, values in states.items()}
        features, decisions, _ = encode_emissions(table, sequences, state, rows[batch], is_last[batch])
        parts.append(generator.network.create_examples(features, decisions).columns)
    examples = Examples(*map(torch.cat, zip(*parts, strict=True)))
    if (invalid_fraction := 1 - len(examples) / len(rows)) > MAX_INVALID_FRACTION:
        raise SurrogateError(
            f"{invalid_fraction:.1%} of the outgoing particles lie outside the nuclear model's phase space. "
            "Check that each particle has its own mass and an unrounded momentum, both in GeV."
        )
    return examples


def _select_balanced(collisions: Collisions) -> Collisions:
    """Without the few events that do not conserve charge and baryon number, or have one outgoing particle."""
    initial = get_quantum_numbers(np.array(collisions.beam[:2])).sum(1)
    if not 1 <= initial[1] <= MAX_BARYON_NUMBER:
        raise SurrogateError(
            f"These collisions have baryon number {initial[1]}. The nuclear model takes 1 to {MAX_BARYON_NUMBER}."
        )
    is_selected = ~collisions.quantum_number_changes[:2].any(0) & (collisions.counts >= 2)
    if is_selected.all():
        return collisions
    if (fraction := 1 - is_selected.mean()) > MAX_INVALID_FRACTION:
        raise SurrogateError(
            f"{fraction:.1%} of the events violate charge or baryon number, or have one outgoing particle. "
            "Give complete final states, including the residual nucleus."
        )
    rows, offsets = is_selected[collisions.event], np.append(0, collisions.counts[is_selected].cumsum())
    columns = collisions.pdg_id[rows], collisions.mass[rows], collisions.momenta[rows]
    return Collisions(collisions.beam, collisions.energy[is_selected], offsets, *columns)


def _list_species(training: Collisions, validation: Collisions) -> tuple[Species, ...]:
    """By ascending PDG id. The counts are of the training events alone."""
    pdg_id, mass = (
        np.concatenate([getattr(part, name) for part in (training, validation)]) for name in ("pdg_id", "mass")
    )
    order = np.lexsort((mass, pdg_id))
    ids, starts, counts = np.unique(pdg_id[order], return_index=True, return_counts=True)
    masses = mass[order[starts + (counts - 1) // 2]]
    charge, baryon_number, strangeness = get_quantum_numbers(ids)
    species = np.searchsorted(ids, training.pdg_id)
    residuals = species[find_residuals(training, baryon_number[species])]
    residual_count = np.bincount(residuals, minlength=len(ids))
    emitted_count = np.bincount(species, minlength=len(ids)) - residual_count
    photon_count = np.bincount(residuals, training.total(training.pdg_id == PHOTON), len(ids)).astype(int)
    columns = ids, masses, charge, baryon_number, strangeness, emitted_count, residual_count, photon_count
    return tuple(map(Species._make, zip(*(column.tolist() for column in columns), strict=True)))
