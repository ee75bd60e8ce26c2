"""Whole π⁻p events beside Geant4, in CPU time. Needs Geant4: `surrogate simulate --install geant4`.

python benchmarks/hadronic.py [RUN]

Without a run, the model has the sizes of the preset `standard` and a short training on the bundled sample.
"""

import argparse

import torch
from geant4_timing import measure_rates
from timing import report

from surrogate_core.errors import SurrogateError
from surrogate_core.events import bundled_sample, read_events
from surrogate_core.flows.schedule import Schedule
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.training import fit_collisions
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.simulators.geant4_reaction import Reaction
from surrogate_core.simulators.installation import find_program
from surrogate_core.studies.hadronic.settings import HadronicSettings
from surrogate_core.studies.hadronic.source import load_collision_model

ENERGIES, TIMED_EVENTS = (1.4, 8, 15, 30), 100_000


def train_briefly() -> CollisionGenerator:
    """The rate depends on the networks' sizes and on the multiplicities, which are learned at once."""
    settings, collisions = HadronicSettings(), Collisions.from_events(read_events(bundled_sample("pion_proton")))
    hidden = settings.hidden, settings.high_energy_hidden
    return fit_collisions(collisions, Schedule(steps=400, rounds=1), hidden=hidden, layers=settings.layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    run = parser.parse_args().run
    try:
        find_program("geant4")
    except SurrogateError as error:
        print(f"| whole π⁻p events | not run: {error} | | |")
        return
    model = load_collision_model(run) if run else train_briefly()
    torch.set_num_threads(1)
    for energy in ENERGIES:
        rates = measure_rates(model, Reaction(), energy, TIMED_EVENTS)
        report(f"whole π⁻p events at {energy:g} GeV, one core", rates)


if __name__ == "__main__":
    main()
