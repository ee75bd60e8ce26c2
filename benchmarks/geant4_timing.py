"""A generator's rate beside Geant4's, both in CPU time, so that other load on the machine does not count."""

import os
import time

import numpy as np
import psutil
from timing import OURS, Rate, summarise_rates

from surrogate_core.events import Events
from surrogate_core.models.hadronic.mixture import WholeGenerator
from surrogate_core.simulators.geant4 import simulate_collisions
from surrogate_core.simulators.geant4_reaction import Reaction
from surrogate_core.simulators.installation import find_program

GENERATED_EVENTS, REPEATS = 50_000, 3


def run_geant4(reaction: Reaction, energy: float, event_count: int, seed: int) -> tuple[Events, float]:
    """The events, and the CPU seconds of Geant4's processes."""
    before, chunks = os.times(), []
    for chunk in simulate_collisions(find_program("geant4"), event_count, [energy], seed, reaction, 1, lambda *_: None):
        chunks.append(chunk)
        # Each job runs in a fork of the worker. Its CPU time counts only once the worker has reaped it.
        is_complete = sum(map(len, chunks)) == event_count
        while is_complete and any(worker.children() for worker in psutil.Process().children()):
            time.sleep(0.01)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return Events.concatenate(chunks), seconds


def measure_rates(
    generator: WholeGenerator, reaction: Reaction, energy: float, simulated_count: int
) -> dict[str, Rate]:
    """The two take turns. Neither Geant4's start-up nor the generator's first call, which compiles, is counted."""
    generator.sample(np.full(GENERATED_EVENTS, energy), seed=0)
    start_up_seconds = min(run_geant4(reaction, energy, 1, 0)[1] for _ in range(2))
    ours, theirs = [], []
    for seed in range(REPEATS):
        start = time.process_time()
        ours.append(len(generator.sample(np.full(GENERATED_EVENTS, energy), seed=seed)) / (time.process_time() - start))
        theirs.append(simulated_count / (run_geant4(reaction, energy, simulated_count, seed)[1] - start_up_seconds))
    return {OURS: summarise_rates(ours), "Geant4": summarise_rates(theirs)}
