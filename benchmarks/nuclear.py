"""π⁻ on iron and on lead at 5 GeV beside Geant4, in CPU time. Needs Geant4: `surrogate simulate --install geant4`.

python benchmarks/nuclear.py [TARGET[=RUN] ...]

Without a run, the model has the sizes of the preset `standard`, and a short training on a few thousand events.
The rate depends on those sizes, on the multiplicities and on the fraction of restarted events, which are learned early.
"""

import argparse

import torch
from geant4_timing import measure_rates, run_geant4
from timing import report

from surrogate_core.errors import SurrogateError
from surrogate_core.models.nuclear.fitting import fit_nuclear
from surrogate_core.models.nuclear.generator import NuclearGenerator
from surrogate_core.models.nuclear.hyperparameters import NuclearHyperparameters
from surrogate_core.models.stages import Stages
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.simulators.geant4_reaction import Reaction
from surrogate_core.studies.hadronic.source import load_collision_model

ENERGY, TRAINING_EVENTS, VALIDATION_EVENTS, TRAINING_STEPS = 5.0, 4000, 200, 1000
TIMED_NUCLEONS = 1_000_000
"""Geant4's events times the target's mass number: enough seconds that the scatter of its start-up is negligible."""


def train_briefly(reaction: Reaction) -> NuclearGenerator:
    events = run_geant4(reaction, ENERGY, TRAINING_EVENTS + VALIDATION_EVENTS, 0)[0]
    training, validation = map(Collisions.from_events, (events[:TRAINING_EVENTS], events[TRAINING_EVENTS:]))
    return fit_nuclear(Stages(0), "nuclear", training, validation, NuclearHyperparameters(steps=TRAINING_STEPS))


def benchmark_target(target: str, run: str) -> None:
    reaction = Reaction.parse("pi-", target)
    generator = load_collision_model(run) if run else train_briefly(reaction)
    rates = measure_rates(generator, reaction, ENERGY, TIMED_NUCLEONS // reaction.mass_number)
    report(f"π⁻ on {target} at {ENERGY:g} GeV, one core", rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["Fe56", "Pb208"])
    torch.set_num_threads(1)
    for argument in parser.parse_args().targets:
        target, _, run = argument.partition("=")
        try:
            benchmark_target(target, run)
        except SurrogateError as error:
            print(f"| π⁻ on {target} | not run: {error} | | |")


if __name__ == "__main__":
    main()
