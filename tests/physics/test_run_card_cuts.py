"""The run card's cuts against one-event-at-a-time definitions, on invented events with mixed final states."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
import vector

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata
from surrogate_core.physics.cuts import Cuts, find_cuts, parse_cuts
from surrogate_core.physics.species import get_kind

STATES = [(21, 2, 1, 11, -11, 22), (21, 5, -5, 13, -14, 22), (21, 21, 21, -3, 6, -6), (11, -11, 13, -13, 21, 25)]
MASSES = {5: 4.7, 6: 173.0, 25: 125.0}
JETS, LEPTONS, NEUTRINOS = (1, 2, 3, 21), (11, 13), (14,)


def make_events(states, count, seed=0):
    random = np.random.default_rng(seed)
    kinds = np.array(states)[random.integers(len(states), size=count)]
    masses = np.vectorize(lambda kind: MASSES.get(abs(kind), 0.0))(kinds)
    momenta = random.normal(0, [1, 50, 50, 90], (*kinds.shape, 4))
    momenta[..., 1:3] -= momenta[..., 1:3].mean(1, keepdims=True)
    momenta[..., 0] = np.sqrt((momenta[..., 1:] ** 2).sum(-1) + masses**2)
    return Events.from_momenta(kinds, momenta, masses)


def with_card(events, card):
    lines = (" = ".join(reversed(item.split("="))) for item in card.split())
    return replace(events, metadata=Metadata(run_card="\n".join(lines)))


class Event:
    def __init__(self, kinds, momenta):
        self.vectors = [vector.obj(E=p[0], px=p[1], py=p[2], pz=p[3]) for p in momenta]
        self.particles = sorted(zip(kinds, self.vectors, strict=True), key=lambda item: -item[1].pt)
        self.total = add(self.vectors)
        self.jets, self.leptons = self.select(*JETS), self.select(*LEPTONS)
        self.jet_pts = [jet.pt for jet in self.jets]

    def select(self, *kinds):
        return [p for kind, p in self.particles if abs(kind) in kinds]

    def sum_lepton_pairs(self):
        return [
            p + q
            for (a, p), (b, q) in combinations(self.particles, 2)
            if {abs(a), abs(b)} <= {*LEPTONS, *NEUTRINOS} and (a == -b or abs(a) in NEUTRINOS or abs(b) in NEUTRINOS)
        ]

    def is_isolated(self, photon, others):
        cone = [(photon.deltaR(other), other.pt) for other in others if photon.deltaR(other) <= 1.5]
        return all(
            sum(pt for inner, pt in cone if inner <= radius)
            <= 2 * photon.pt * ((1 - math.cos(radius)) / (1 - math.cos(1.5))) ** 2
            for radius, _ in cone
        )

    def compute_kt(self):
        partons = self.select(*JETS, 5, 6)
        pairs = (min(p.pt, q.pt) * p.deltaRapidityPhi(q) / 0.9 for p, q in combinations(partons, 2))
        return min([*pairs, *(p.pt for p in partons)])


def add(vectors):
    return sum(vectors[1:], vectors[0])


DEFINITIONS = {
    "ej=30 ejmax=180": lambda e: all(30 < p.boostCM_of(e.total).E < 180 for p in e.jets),
    "ptlmax=100 etalmin=0.2": lambda e: all(p.pt < 100 and abs(p.eta) > 0.2 for p in e.leptons),
    "etab=1.5 drbj=1": lambda e: all(abs(b.rapidity) < 1.5 and b.deltaRapidityPhi(e.jets[0]) > 1 for b in e.select(5)),
    "mmjj=120 mmjjmax=80": lambda e: not any(80 < (p + q).mass < 120 for p, q in combinations(e.jets, 2)),
    "ptllmin=40 ptllmax=120": lambda e: all(40 < p.pt < 120 for p in e.sum_lepton_pairs()),
    "mmnl=100 mmnlmax=400": lambda e: not e.leptons or 100 < add(e.select(*LEPTONS, *NEUTRINOS)).mass < 400,
    "misset=50": lambda e: all(p.pt > 50 for p in e.select(14)),
    "ptj4min=20 ptj4max=50": lambda e: len(e.jets) == 4 and 20 < e.jet_pts[3] < 50,
    "ptl3min=20 ptl4max=40": lambda e: len(e.leptons) == 4 and e.leptons[2].pt > 20 and e.leptons[3].pt < 40,
    "cutuse=1 ptj1min=90 ptj2max=40 ptj3min=60 ptj4min=50": lambda e: any(
        low < pt < high for pt, low, high in zip(e.jet_pts, (90, 0, 60, 50), (1e9, 40, 1e9, 1e9), strict=False)
    ),
    "htjmin=100 htjmax=200": lambda e: 100 < sum(e.jet_pts) < 200,
    "ihtmin=150 ihtmax=220": lambda e: 150 < sum(p.pt for p in e.select(*JETS, 5)) < 220,
    "ht2min=130 ht3max=220": lambda e: (
        (len(e.jets) < 2 or sum(e.jet_pts[:2]) > 130) and (len(e.jets) < 3 or sum(e.jet_pts[:3]) < 220)
    ),
    "xptl=60 xpta=30": lambda e: any(p.pt > 60 for p in e.leptons) and any(p.pt > 30 for p in e.select(22)),
    "deltaeta=1": lambda e: (
        len(e.jets) < 2 or (e.jets[0].eta * e.jets[1].eta < 0 and abs(e.jets[0].deltaeta(e.jets[1])) > 1)
    ),
    "xetamin=0.4": lambda e: (
        len(e.jets) < 2 or sorted(p.eta for p in e.jets[:2])[0] < -0.4 < 0.4 < max(p.eta for p in e.jets[:2])
    ),
    "ptheavy=70": lambda e: max((p.pt for p in e.select(6, 25)), default=1e9) > 70,
    "pt_min_pdg={6:30,25:50} eta_max_pdg={6:0.6}": lambda e: (
        all(p.pt > 30 and abs(p.rapidity) < 0.6 for p in e.select(6)) and all(p.pt > 50 for p in e.select(25))
    ),
    "e_max_pdg={25:160} mxx_min_pdg={6:380}": lambda e: (
        all(p.boostCM_of(e.total).E < 160 for p in e.select(25)) and (not e.select(6) or add(e.select(6)).mass > 380)
    ),
    "ptgmin=20 r0gamma=1.5 xn=2 epsgamma=2": lambda e: all(
        p.pt > 20 and e.is_isolated(p, e.jets) and e.is_isolated(p, e.leptons) for p in e.select(22)
    ),
    "ktdurham=30 dparameter=0.9": lambda e: e.compute_kt() > 30,
    "ktjj=40": lambda e: all(
        min(p.pt, q.pt) ** 2 * 2 * (math.cosh(p.deltaeta(q)) - math.cos(p.deltaphi(q))) > 40**2
        for p, q in combinations(e.jets, 2)
    ),
    "dsqrt_shat=600": lambda e: e.total.mass > 600,
    "ptj=30 drjj=0.8 maxjetflavor=5": lambda e: (
        all(p.pt > 30 for p in e.select(*JETS, 5))
        and all(p.deltaRapidityPhi(q) > 0.8 for p, q in combinations(e.select(*JETS, 5), 2))
    ),
}


@pytest.fixture(scope="module")
def events():
    return make_events(STATES, 380)  # too few for sharp edges in the quantities of whole events


@pytest.fixture(scope="module")
def records(events):
    kinds, momenta = events.dense(events.particles["pdg_id"]), events.dense(events.four_momenta())
    return list(map(Event, kinds.tolist(), momenta.tolist()))


@pytest.mark.parametrize("card", DEFINITIONS)
def test_cut_matches_its_definition(events, records, card):
    expected = np.array([bool(DEFINITIONS[card](record)) for record in records])
    assert 10 < expected.sum() < len(events) - 10
    from_card = find_cuts(with_card(events[expected], card)).only("run card")
    from_user = find_cuts(events, parse_cuts(card)).only("user")
    np.testing.assert_array_equal(from_user.contains(events), expected)
    restored = Cuts.model_validate_json(from_card.model_dump_json())
    kinds = torch.from_numpy(get_kind(events.dense(events.particles["pdg_id"])))
    np.testing.assert_array_equal(
        restored.passes(kinds, torch.from_numpy(events.dense(events.four_momenta()))), expected
    )
    assert all("from the run card" in line for line in restored.describe())


def test_lund_pt_of_one_jet_is_that_of_an_initial_state_emission():
    events = make_events([(25, 21)], 300)
    total, jet = (lambda p: (p.sum(1), p[:, 1]))(events.dense(events.four_momenta()))
    plus, minus = total[:, 0] + total[:, 3], total[:, 0] - total[:, 3]
    virtuality = np.minimum(plus * (jet[:, 0] - jet[:, 3]), minus * (jet[:, 0] + jet[:, 3]))
    expected = np.sqrt((1 - 125**2 / (plus * minus)) * virtuality) > 30
    np.testing.assert_array_equal(Cuts(limits={"ptlund": 30}).contains(events), expected)


def test_xqcut_raises_the_jet_cuts_of_the_card():
    events = make_events([(25, 21, 21)], 300)
    events = events[Cuts(limits={"ptj": 30, "mmjj": 30, "ktjj": 30}).contains(events)]
    assert find_cuts(with_card(events, "ptj=20 xqcut=30 drjj=0.01")).only("run card").limits == dict.fromkeys(
        ["ptj", "mmjj", "ktjj"], 30
    )
    cuts = find_cuts(with_card(events, "ptj=20 xqcut=30 auto_ptj_mjj=False"))
    assert cuts.only("run card").limits == {"ptj": 20, "ktjj": 30}


def test_user_cut_on_an_absent_particle_is_refused():
    events = make_events([(11, -11, 21, 21)], 100)
    for text in ("ptz=300", "ptj3min=20", "misset=10", "ptheavy=10", "pt_min_pdg={6:10}"):
        with pytest.raises(SurrogateError, match="applies to no outgoing particle"):
            find_cuts(events, parse_cuts(text))
    assert str(find_cuts(events, parse_cuts("ptllmin=30 ptz=none")).only("user")) == "pT(ℓ, ℓ) > 30 GeV"


def test_decay_products_are_exempt_from_a_cut_that_holds_for_the_other_particles():
    events = make_events([(23, 1, -1, 21)], 300)
    columns = {"status": [2, 1, 1, 1], "mother1": [0, 1, 1, 0]}
    events = replace(events, particles=events.particles | {name: np.tile(row, 300) for name, row in columns.items()})
    momenta = events.dense(events.four_momenta())[:, 1:]
    expected = np.hypot(*momenta[:, 2, 1:3].T) > 40
    cuts = find_cuts(with_card(events[expected], "ptj=40 cut_decays=False"))
    assert cuts.prompt_limits == {"ptj": 40}
    cuts = cuts.model_copy(update={"limits": {}})
    np.testing.assert_array_equal(cuts.contains(events), expected)
    kinds = np.full((1, 3), 21)
    np.testing.assert_array_equal(
        cuts.with_decay_slots([0, 1], kinds, momenta[expected]).passes(kinds, momenta), expected
    )
    assert str(cuts.with_decay_slots([0, 1], kinds, momenta[expected])) == "pT(j) > 40 GeV except in decays"
    unassigned = cuts.with_decay_slots([], kinds, momenta[expected])
    has_hard_jet = (np.hypot(momenta[..., 1], momenta[..., 2]) > 40).any(1)
    assert not has_hard_jet.all() and str(unassigned) == "pT(j) > 40 GeV except in decays"
    for values in (momenta, torch.from_numpy(momenta)):
        np.testing.assert_array_equal(unassigned.passes(kinds, values), has_hard_jet)
