"""From simulated collisions to a trained `CollisionGenerator`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import fork_random_state, train
from surrogate_core.models.hadronic.channels import THRESHOLD_MARGIN
from surrogate_core.models.hadronic.config import MAX_PARTICLES, CollisionConfig, Regime
from surrogate_core.models.hadronic.examples import build_split_examples
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.regimes import tag_continuous_ranges, tag_regimes
from surrogate_core.models.hadronic.resonances import list_resonances, tag_resonances
from surrogate_core.models.hadronic.split import split_validation
from surrogate_core.physics.hadron_collisions import Collisions, find_distinct_channels, find_nearest_energy
from surrogate_core.physics.hadrons import get_hadron_symbol
from surrogate_core.seeds import derive_seed

MAX_KINDS = 200
MAX_VALIDATION_EVENTS = 15_000


def fit_collisions(
    collisions: Collisions,
    schedule: Schedule,
    *,
    hidden: tuple[int, int],
    layers: int,
    handover: tuple[float, float] | None = (9.0, 12.0),
    seed: int = 0,
    device: str = "cpu",
    checkpoint: Path | None = None,
    progress: Callable[..., None] | None = None,
) -> CollisionGenerator:
    """Learn the channels, tag the resonances, and train the splits. The projectile, target and kinds are the events'.

    `collisions` must conserve what the model does, and have at least two outgoing particles each. `handover` is
    where the simulator mixes two models, in GeV, and `hidden` the width of the networks for either. Without
    `handover`, the events must be two-body: each range between two discontinuities gets its own networks, and the
    scattering angle stays within the range of the events.
    """
    masses = _find_masses(collisions)
    counts = collisions.kind_counts(np.array(list(masses)))
    if handover is None:
        regime = tag_continuous_ranges(collisions)
    else:
        regime = tag_regimes(collisions, counts, handover, derive_seed(seed, "regimes"))
    channels = np.column_stack([counts, regime])
    table, channel = find_distinct_channels(channels)
    grid = _choose_energy_grid(collisions)
    nearest = find_nearest_energy(grid, collisions.energy)
    config = CollisionConfig(
        beam=collisions.beam,
        kinds=tuple(masses),
        masses=tuple(masses.values()),
        resonances=list_resonances(masses) if collisions.counts.max() > 2 else (),
        energies=tuple(grid.tolist()),
        channels=len(table),
        uses_helicity_frame=True,
        has_bounded_support=handover is None,
        regimes=tuple(
            Regime(
                energies=np.unique(grid[nearest[regime == index]]).tolist(), hidden=hidden[min(index, 1)], layers=layers
            )
            for index in range(regime.max() + 1)
        ),
    )
    with fork_random_state(derive_seed(seed, "weights")):
        model = CollisionGenerator(config)
    auxiliary_steps = min(max(schedule.steps // 5, 5), 800)
    model.channels.fit(table, channel, collisions.energy, auxiliary_steps, derive_seed(seed, "channels"))

    tags = tag_resonances(collisions, regime, config.resonances, auxiliary_steps, derive_seed(seed, "tags"))
    shuffled = np.random.default_rng(derive_seed(seed, "validation")).permutation(len(collisions))
    subsets = split_validation(collisions, shuffled, MAX_VALIDATION_EVENTS)
    validation, training = build_split_examples(collisions, channels, tags, config, subsets, derive_seed(seed, "order"))
    if config.has_bounded_support:
        model.splitters.fit_support(*training.columns)
    train(
        model.to(device).splitters, training, validation, schedule, seed=seed, checkpoint=checkpoint, progress=progress
    )
    return model.eval()


def _find_masses(collisions: Collisions) -> dict[int, float]:
    kinds = np.unique(collisions.pdg_id).tolist()
    if collisions.counts.max() > MAX_PARTICLES or len(kinds) > MAX_KINDS:
        raise SurrogateError(
            f"The model takes up to {MAX_PARTICLES} outgoing particles an event, of {MAX_KINDS} kinds, but these "
            f"events have up to {collisions.counts.max()}, of {len(kinds)} kinds. Leave out the highest energies."
        )
    masses = {}
    for kind in kinds:
        values = collisions.mass[collisions.pdg_id == kind]
        masses[kind] = max(float(np.median(values)), 0.0)
        if np.abs(values - masses[kind]).max() > 5e-3:
            raise SurrogateError(
                f"The mass of the outgoing {get_hadron_symbol(kind)} varies from {values.min():.4g} to "
                f"{values.max():.4g} GeV, but the model needs one mass a kind. "
                "Let the simulator decay short-lived particles."
            )
    return masses


def _choose_energy_grid(collisions: Collisions) -> np.ndarray:
    """The lowest needs an open channel, whatever the rounding."""
    lowest = collisions.beam.threshold(collisions.total(collisions.mass).min() + 10 * THRESHOLD_MARGIN)
    return np.unique(collisions.energy_grid().clip(lowest))
