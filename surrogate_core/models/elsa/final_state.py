"""Which events ELSA's jet models accept: one final state of fixed masses from a hadron collider."""

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.metrics.measuring import is_fixed_target
from surrogate_core.physics.kinematics import transverse_momentum
from surrogate_core.physics.species import FinalState, iter_final_states

TOLERANCE = 1e-3  # of a mass, or of the pT balance, relative to the event's summed pT


def get_final_state(events: Events) -> FinalState:
    """The one final state of `events`, if ELSA's parametrizations can describe it."""
    if is_fixed_target(events):
        raise SurrogateError("These are collisions with a target at rest. Use the study `hadronic`.")
    states = list(iter_final_states(events))
    problem = None
    if len(states) != 1:
        problem = f"have {len(states)} different final states"
    elif len(states[0].kinds) < 2:
        problem = "have fewer than two outgoing particles"
    else:
        momenta, masses, kinds = states[0].momenta, states[0].masses, states[0].kinds
        summed_pt = transverse_momentum(momenta).sum(1)
        kind_masses = masses[:, [kinds.index(kind) for kind in kinds]]
        if max(np.ptp(masses, axis=0).max(), np.abs(masses - kind_masses).max()) > TOLERANCE * np.median(summed_pt):
            problem = "have masses that vary"
        elif (transverse_momentum(momenta.sum(1)) > TOLERANCE * summed_pt).any():
            problem = "do not balance in pT"
        elif len(events) > 1 and np.ptp(momenta[..., 0].sum(1)) < TOLERANCE * np.median(summed_pt):
            problem = "all have one energy"
        elif (events.weight <= 0).any():
            problem = "have weights that are not positive"
    if problem:
        raise SurrogateError(f"These events {problem}, which the ELSA studies cannot describe. Use the study `fit`.")
    return states[0]
