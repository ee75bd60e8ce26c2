import numpy as np
import pytest

from surrogate_core.events import bundled_sample, read_events
from surrogate_core.flows.schedule import Schedule
from surrogate_core.models.hadronic.training import fit_collisions
from surrogate_core.physics.hadron_collisions import Collisions


@pytest.fixture(scope="session")
def geant4():
    """`geant4(0.3, 14)` is the bundled events at those energies."""
    events = read_events(bundled_sample("pion_proton"))
    energy = Collisions.from_events(events).nominal_energy
    return lambda *energies: events[np.isin(energy, energies)] if energies else events


@pytest.fixture(scope="session")
def training(geant4):
    return geant4(0.1, 0.3, 0.7, 1.1, 8, 9, 10, 12, 16, 30)


@pytest.fixture(scope="session")
def model(training):
    schedule = Schedule(steps=500, batch=512, learning_rate=0.015, rounds=1)
    return fit_collisions(Collisions.from_events(training), schedule, hidden=(32, 32), layers=1).requires_grad_(False)
