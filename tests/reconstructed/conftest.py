"""Synthetic detector-level events with known structure, built without the product's own kinematics."""

from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest

from surrogate_core.events import Events

JET_SHARES = {0: 0.2, 1: 0.4, 2: 0.25, 3: 0.14, 18: 0.01}


def get_tag_rate(pt):
    return 0.1 + 0.6 * (1 - np.exp(-(pt - 25) / 50))


def sample_directions(rng, shape):
    return rng.uniform(-2.4, 2.4, shape), rng.uniform(-np.pi, np.pi, shape)


def create_nano_array(event_count, seed=0):
    """A muon pair at 91 GeV in 80% of the events, jets that keep ΔR > 0.4, a tag, and a smeared recoil."""
    rng = np.random.default_rng(seed)
    eta, phi = sample_directions(rng, (2, 3 * event_count))
    first_pt, mass = 25 + rng.exponential(20, len(eta[0])), rng.normal(91, 1.5, len(eta[0]))
    pt = np.stack([first_pt, mass**2 / (2 * first_pt * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))])
    rows = np.flatnonzero((pt[1] > 15) & (pt[1] < 200))[:event_count]
    muons = {"pt": pt[:, rows].T, "eta": eta[:, rows].T, "phi": phi[:, rows].T}
    muons |= {"mass": np.full((event_count, 2), 0.1057), "charge": np.tile(np.int32([1, -1]), (event_count, 1))}
    has_muon = np.repeat(rng.random((event_count, 1)) < 0.8, 2, axis=1)

    shape = event_count, max(JET_SHARES)
    eta, phi = sample_directions(rng, shape)
    for index in range(1, shape[1]):
        while True:
            delta_phi = np.angle(np.exp(1j * (phi[:, :index] - phi[:, index, None])))
            is_close = (np.hypot(eta[:, :index] - eta[:, index, None], delta_phi) < 0.4).any(1)
            if not is_close.any():
                break
            eta[is_close, index], phi[is_close, index] = sample_directions(rng, is_close.sum())
    pt = 25 + rng.exponential(40, shape)
    jets = {"pt": pt, "eta": eta, "phi": phi, "mass": pt * rng.uniform(0.05, 0.2, shape)}
    jets |= {"btag": rng.random(shape) < get_tag_rate(pt), "area": rng.normal(0.5, 0.02, shape)}
    jets["qgl"] = np.where(np.abs(eta) > 2, -1, rng.random(shape))
    jet_counts = rng.choice(list(JET_SHARES), event_count, p=list(JET_SHARES.values()))
    has_jet = np.arange(shape[1]) < jet_counts[:, None]

    columns, missing = {}, rng.normal(0, 5, event_count) + 1j * rng.normal(0, 5, event_count)
    for name, fields, mask in (("Muon", muons, has_muon), ("Jet", jets, has_jet)):
        missing -= (mask * fields["pt"] * np.exp(1j * fields["phi"])).sum(1)
        columns |= {f"{name}_{key}": ak.unflatten(values[mask], mask.sum(1)) for key, values in fields.items()}
    columns |= {"MET_pt": np.abs(missing), "MET_phi": np.angle(missing)}
    return ak.Array(columns | {"PV_npvs": rng.poisson(20 + 10 * (jet_counts > 1)).astype(np.uint8)})


def create_jets(pt, eta, phi):
    """Events of one multiplicity from (events, jets) arrays."""
    momenta = np.stack([0 * pt, pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)], -1)
    return Events.from_momenta(21, momenta, pt * np.random.default_rng(0).uniform(0.05, 0.15, pt.shape))


@pytest.fixture(scope="session")
def detector():
    functions = create_nano_array, create_jets, get_tag_rate, sample_directions
    return SimpleNamespace(jet_shares=JET_SHARES, **{function.__name__: function for function in functions})
