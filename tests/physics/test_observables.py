import numpy as np

from surrogate_core.events import Events
from surrogate_core.physics.observables import collider_observables


def test_rounding_does_not_spread_the_events_in_which_no_beam_radiates():
    random = np.random.default_rng(0)
    direction = random.normal(size=(2000, 3))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    energy = np.r_[np.full(1000, 125.0), random.uniform(20, 124, 1000)]
    muon = energy[:, None] * np.c_[np.ones(2000), direction]
    momenta = np.stack([muon, muon * [1, -1, -1, -1]], 1) * (1 + random.uniform(-6e-8, 6e-8, (2000, 2, 4)))
    values = collider_observables(Events.from_momenta([13, -13], momenta, 0.0)).values
    for name in ("m_all", "m_mu+_mu-"):
        assert (values[name][:1000] == 250).all()
        np.testing.assert_allclose(values[name], 2 * energy, rtol=2e-6)


def test_signed_zeros_and_rounding_do_not_change_the_observables_of_a_particle_along_the_beam():
    momenta = np.tile([150.0, 0, 0, 120], (4, 1, 1))
    momenta[1:, 0, 1:3] = [-0.0, 0.0], [-0.0, -0.0], [3e-15, -2e-14]
    values = collider_observables(Events.from_momenta([23], momenta, 90.0)).values
    for name, expected in {"pt_Z": 0, "phi_Z": 0, "eta_Z": np.inf, "ht": 0}.items():
        assert (values[name] == expected).all(), name
