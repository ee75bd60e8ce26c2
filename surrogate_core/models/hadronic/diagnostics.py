"""Diagnostics of a whole-event model besides its histograms: particle yields, and the gradient by the energy."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from surrogate_core.events import Events
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.mixture import WholeGenerator
from surrogate_core.models.hadronic.split import EnergySplit, get_beam_energies
from surrogate_core.models.stages import Stage
from surrogate_core.physics import hadron_calorimetry as calorimetry
from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy
from surrogate_core.physics.hadron_observables import channel_shares, count_particles
from surrogate_core.physics.kinematics import transverse_momentum
from surrogate_core.seeds import derive_seed

Rows = list[dict[str, Any]]
LISTED_CHANNELS = 40


def count_yields(events: Events, energy: float, source: str) -> Rows:
    """The mean number of particles of some kinds in an event, and the fractions of the commonest channels.

    On a nucleus, nearly every event is its own channel, and the mean `ENERGY_SHARES` replace the channels.
    """
    collisions, size = Collisions.from_events(events), len(events)
    entries = [
        ("count", label, count.mean(), count.std() / size**0.5) for label, count in count_particles(collisions).values()
    ]
    if calorimetry.is_nuclear(collisions.beam):
        columns = calorimetry.measure_events(collisions)
        for axis, values in (columns[name] for name in calorimetry.ENERGY_SHARES):
            label = f"{axis.label} [{axis.unit}]" if axis.unit else axis.label
            entries.append(("energy", label, values.mean(), values.std() / size**0.5))
    else:
        for name, fraction in list(channel_shares(collisions).items())[:LISTED_CHANNELS]:
            entries.append(("channel", name, fraction, (fraction * (1 - fraction) / size) ** 0.5))
    return [
        {"source": source, "energy": energy, "quantity": quantity, "name": name, "value": value, "error": error}
        for quantity, name, value, error in entries
    ]


def scan_residual_nuclei(model: WholeGenerator, split: EnergySplit, stage: Stage) -> Rows:
    """At each held-out energy, how often each residual nucleus occurs there and in as many generated events."""
    rows: Rows = []
    for done, (energy, truth) in enumerate(split.held_out.items()):
        generated = model.sample(get_beam_energies(truth), seed=derive_seed(stage.seed, energy))
        for source, events in (("truth", truth), ("whole", generated)):
            nuclides = np.column_stack(calorimetry.find_residual_nuclei(Collisions.from_events(events)))
            distinct, counts = np.unique(nuclides, axis=0, return_counts=True)
            for (z, n), count in zip(distinct.tolist(), counts.tolist(), strict=True):
                rows.append({"source": source, "energy": energy, "Z": z, "N": n, "count": count})
        stage.progress(done, len(split.held_out))
    return rows


def scan_yields(model: WholeGenerator, split: EnergySplit, energy_count: int, stage: Stage) -> Rows:
    """The yields of training events, of held-out events, and of the model there and at `energy_count` more energies."""
    size, (low, high), rows = min(len(split.training) // 50, 5000) + 100, model.energy_range, []
    collisions = Collisions.from_events(split.training.incoming())
    grid = collisions.energy_grid()
    nearest = find_nearest_energy(grid, collisions.nominal_energy)
    for index, energy in enumerate(grid.tolist()):
        rows += count_yields(split.training[np.flatnonzero(nearest == index)[: 4 * size]], energy, "training")
    for energy, events in split.held_out.items():
        rows += count_yields(events, energy, "truth")
    energies = sorted({*split.held_out, *np.geomspace(low, high, energy_count).round(3).clip(low, high).tolist()})
    for done, energy in enumerate(energies):
        events = model.sample(np.full(size, np.clip(energy, low, high)), seed=derive_seed(stage.seed, energy))
        rows += count_yields(events, energy, "whole")
        stage.progress(done, len(energies))
    return rows


def check_gradient(model: CollisionGenerator, energies: list[float], events: int, seed: int) -> Rows:
    """The derivative of the mean scalar sum of pT by the beam energy, by autograd and by central differences."""
    model, (low, high), rows = deepcopy(model).double(), model.energy_range, []

    def compute_mean_summed_pt(energy: torch.Tensor, **like: Any) -> tuple[torch.Tensor, Any]:
        states = model.generate(energy.expand(events), seed=seed, **like)
        outgoing = torch.ones_like(states.pdg_id, dtype=torch.bool)
        outgoing[states.offsets[:-1]] = outgoing[states.offsets[:-1] + 1] = False
        return transverse_momentum(states.momenta[outgoing]).sum() / events, states

    for value in energies:
        energy, step = torch.tensor(min(max(value, low), high), dtype=torch.float64, requires_grad=True), 1e-7 * value
        summed, states = compute_mean_summed_pt(energy)
        with torch.no_grad():
            up, down = (compute_mean_summed_pt(energy + change, like=states)[0].item() for change in (step, -step))
        exact = torch.autograd.grad(summed, energy)[0].item()
        rows.append({"energy": value, "autograd": exact, "finite difference": (up - down) / (2 * step)})
    return rows
