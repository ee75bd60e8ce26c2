"""A classifier of whole collisions, by whose weights rejection corrects the errors that add up along a sequence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.nuclear.config import NuclearConfig
from surrogate_core.models.nuclear.nuclides import MAX_SOFT_PHOTON_ENERGY, MEV, PHOTON
from surrogate_core.models.nuclear.state import describe_beam_energy
from surrogate_core.physics.hadron_calorimetry import measure_events
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.refine.attempts import choose_attempts, repeat_events
from surrogate_core.refine.classifier import Classifier

COUNT_OBSERVABLES = "multiplicity", "slow_neutrons", "light_ions", "heavy_ions", "kaons", "backward"
ENERGY_OBSERVABLES = "pi0_share", "E_binding", "E_neutrons", "E_protons", "E_light_ions", "E_photons", "E_lead"
PT_OBSERVABLES = "sum_pt", "pt_lead"
MAX_COUNTED_SPECIES, MAX_ROUNDS = 48, 100


class RefinerSpec(BaseModel, frozen=True):
    classifier: str
    """Names the module."""
    log_caps: list[float]
    """At each of the generator's `energies`."""


class Refiner(NamedTuple):
    config: NuclearConfig
    spec: RefinerSpec
    classifier: Classifier

    def sample(self, propose: Callable[[np.ndarray], Events], energy: np.ndarray, rng: np.random.Generator) -> Events:
        """One accepted event for each `energy`, of those that `propose(energy)` returns."""
        log_cap = np.interp(np.log(energy), np.log(self.config.energies), self.spec.log_caps)
        parts, indices, pending = [], [], np.arange(len(energy))
        for index in range(MAX_ROUNDS):
            attempts = repeat_events(pending, index)
            events = propose(energy[attempts])
            features = compute_event_features(self.config, Collisions.from_events(events))
            log_weight = self.classifier(features.to(self.classifier.standardiser.mean.device)).cpu().numpy()
            is_accepted = log_cap[attempts] - log_weight < rng.standard_exponential(len(attempts))
            chosen, pending = choose_attempts(pending, is_accepted)
            if len(chosen):
                parts.append(events.subsample(chosen))
                indices.append(attempts[chosen])
            if not len(pending):
                accepted = Events.concatenate(parts).subsample(np.concatenate(indices).argsort())
                return Events(accepted.offsets, accepted.particles, metadata=events.metadata)
        raise SurrogateError(
            f"The classifier rejected every attempt at {energy[pending[0]]:g} GeV. Train with a larger preset."
        )


def compute_event_features(config: NuclearConfig, collisions: Collisions) -> torch.Tensor:
    """(events, features). None depends on the order of an event's particles."""
    total, momenta = collisions.total, collisions.momenta
    observables = {name: values for name, (_, values) in measure_events(collisions).items()}
    is_soft_photon = (collisions.pdg_id == PHOTON) & (momenta[:, 0] < MAX_SOFT_PHOTON_ENERGY)
    commonest = sorted(config.species, key=lambda item: -item.emitted_count - item.residual_count)
    counts = [total(collisions.pdg_id == item.pdg_id) for item in commonest[:MAX_COUNTED_SPECIES]]
    counts += [total(is_soft_photon), *(observables[name] for name in COUNT_OBSERVABLES)]
    residual = momenta[collisions.leading(collisions.mass - 1e-9 * momenta[:, 0])]  # the slowest of the heaviest
    energies = [total(is_soft_photon * momenta[:, 0]) * 10, np.hypot(residual[:, 1], residual[:, 2]), residual[:, 3]]
    energies += [observables[name] for name in ENERGY_OBSERVABLES + PT_OBSERVABLES]
    blocks = (
        describe_beam_energy(config, collisions.energy),
        np.sqrt(counts),
        np.arcsinh(np.array(energies) / (10 * MEV)),
    )
    return torch.from_numpy(np.concatenate(blocks, dtype=np.float32)).T
