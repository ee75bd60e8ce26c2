from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Metadata, bundled_sample, read_events
from surrogate_core.physics.cuts import Cuts, find_cuts, parse_cuts
from surrogate_core.physics.edges import find_lower_edge
from surrogate_core.physics.kinematics import boost, invariant_mass, on_shell
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.species import iter_final_states


@pytest.fixture(scope="module")
def events():
    return read_events(bundled_sample("w2j"))[:20_000]


def edges(cuts):
    return {name: value for name, value in cuts.limits.items() if cuts.origins[name] != "range"}


def test_finds_madgraphs_cuts_and_no_others(events):
    cuts, values = find_cuts(events), collider_observables(events).values
    assert edges(cuts) == {"ptj": 20, "drjj": 0.4}
    assert cuts.limits["etaj"] == pytest.approx(np.abs([values["eta_j1"], values["eta_j2"]]).max())
    assert cuts.contains(events).all()


def test_finds_further_and_one_sided_cuts(events):
    values = collider_observables(events).values
    keep = (values["m_j1_j2"] > 100) & (values["pt_W+"] > 30) & (np.minimum(values["eta_j1"], values["eta_j2"]) > -1)
    cuts = find_cuts(events[keep])
    assert {name: cuts.limits[name] for name in ("mmjj", "ptw", "etajlow")} == pytest.approx(
        {"mmjj": 100, "ptw": 30, "etajlow": -1}, rel=5e-3
    )
    state = next(iter_final_states(events))
    inside = cuts.passes(state.kinds, torch.from_numpy(state.momenta)).numpy()
    assert not (inside & ~keep).any()
    assert inside.sum() > 0.995 * keep.sum()


def test_finds_cuts_on_the_leading_jet_the_gap_and_one_hemisphere(events):
    values = collider_observables(events).values
    assert edges(find_cuts(events[values["pt_j1"] > 50])) == {"ptj": 20, "ptj1min": 50, "drjj": 0.4}
    assert find_cuts(events[values["deta_j1_j2"] > 2]).limits["deltaeta"] == 2
    assert find_cuts(events[np.minimum(values["eta_j1"], values["eta_j2"]) > 0]).limits["etajlow"] == 0
    assert parse_cuts("etajlow=0 ptj=0") == {"etajlow": 0, "ptj": None}


def test_the_tighter_of_card_and_edge_is_enforced_unless_the_user_overrides_it(events):
    card = " 19.5 = ptj ! minimum pt\n 6d0 = etaj\n 500 = mmjj ! broken\n -1.0 = ptjmax\n .3 = drjj\n 10 = ptl\n"
    carded = replace(events, metadata=Metadata(run_card=card))
    assert edges(find_cuts(carded)) == {"ptj": 20, "etaj": 6, "drjj": 0.4}
    assert edges(find_cuts(carded, parse_cuts("PTJ = 25, drjj=none"))) == {"ptj": 25, "etaj": 6}


def test_no_edge_is_found_where_other_cuts_imply_one(events):
    for size in (1000, 1700, 3400):
        for start in range(0, 17_000, size):
            assert edges(find_cuts(events[start : start + size])).keys() <= {"ptj", "drjj"}


def test_finds_an_ht_slice_without_a_card(events):
    values = collider_observables(events).values
    ht = values["pt_j1"] + values["pt_j2"]
    limits = find_cuts(events[(ht > 100) & (ht < 200)]).limits
    assert (limits["htjmin"], limits["htjmax"]) == pytest.approx((100, 200), rel=2e-3)


@pytest.mark.parametrize("number", ["2.000000e+01", "2d1", "+20.", "20"])
def test_numbers_are_read_as_in_a_run_card(number):
    assert parse_cuts(f"ptj={number} pt_min_pdg={{6: {number}, 25:0}}") == {
        "ptj": 20,
        "pt_min_pdg:6": 20,
        "pt_min_pdg:25": None,
    }


def test_format_1_cuts_keep_their_meaning(events):
    """They ask neither for opposite hemispheres with `deltaeta`, nor for a third jet with `ptj3min`."""
    stored = '{"limits": {"deltaeta": 2, "ptj3min": 30}, "origins": {"deltaeta": "run card", "ptj3min": "user"}}'
    inside = Cuts.model_validate_json(stored).contains(events)
    assert (inside != (collider_observables(events).values["deta_j1_j2"] > 2)).sum() <= 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("etjaj=2", "Did you mean 'etaj'"),
        ("ptj=twenty", "Cannot read"),
        ("drjj=0,4", "Unknown cut '4'"),
        ("ptj=nan", "Cannot read"),
        ("pt_min_pdg=5", "Cannot read"),
        ("xn=2", "Set 'ptgmin' too"),
    ],
)
def test_a_mistyped_cut_is_named(text, cause):
    with pytest.raises(SurrogateError, match=cause):
        parse_cuts(text)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), cut=st.floats(5, 500))
def test_an_edge_is_told_from_a_tail(seed, cut):
    random = np.random.default_rng(seed)
    assert find_lower_edge(cut * (1 + random.pareto(3, 5000))) == pytest.approx(cut, rel=1e-3)
    assert find_lower_edge(random.normal(cut, 1, 5000)) is None
    assert find_lower_edge(random.exponential(cut, 5000)) is None


def test_no_sampled_event_is_outside_the_ht_window_of_the_card(events):
    def compute_ht(sample):
        values = collider_observables(sample, ["pt_j1", "pt_j2"]).values
        return values["pt_j1"] + values["pt_j2"]

    training = events[(compute_ht(events) > 100) & (compute_ht(events) < 200)][:1200]
    training = replace(training, metadata=Metadata(run_card="100 = htjmin\n200 = htjmax"))
    ht = compute_ht(sc.fit(training, preset="smoke").sample(5000, seed=1))
    assert 100 < ht.min() < 101 and 199 < ht.max() < 200


def generate_z_plus_jet(quark_id):
    random, count = np.random.default_rng(0), 1200
    pt, phi = 40 + random.exponential(25, count), random.uniform(0, 2 * np.pi, count)
    mass, direction = 91.2 + 1.25 * np.tan(random.uniform(-1.5, 1.5, count)), random.normal(size=(count, 3))
    gluon = on_shell(pt * np.cos(phi), pt * np.sin(phi), random.normal(0, 80, count), 0)
    z = on_shell(-gluon[:, 1], -gluon[:, 2], random.normal(0, 80, count), mass)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    quark = boost(np.c_[np.ones(count), direction] * mass[:, None] / 2, z, mass)
    metadata = Metadata(run_card="40 = ptj\nFalse = cut_decays\n5 = maxjetflavor")
    momenta = np.stack([z, quark, z - quark, gluon], 1)
    events = sc.Events.from_momenta([23, quark_id, -quark_id, 21], momenta, status=[2, 1, 1, 1], metadata=metadata)
    events.particles["mother1"] = np.tile([0, 1, 1, 0], count)
    return events


def test_a_prompt_cut_is_enforced_among_identical_jets():
    model = sc.fit(generate_z_plus_jet(1), preset="smoke", progress=False, steps=20, classifier_steps=1)
    sampled = model.sample(3000, seed=1)
    momenta = sampled.dense(sampled.four_momenta())
    pt = np.hypot(momenta[..., 1], momenta[..., 2])
    pair_masses = np.stack([invariant_mass(momenta.sum(1) - momenta[:, index]) for index in range(3)], 1)
    assert model.cuts.prompt_limits == {"ptj": 40} and not model.cuts.any_assignment_limits
    assert ((pt > 40) & (np.abs(pair_masses - 91.2) < 25)).any(1).mean() > 0.99
    assert (pt.max(1) > 40).all() and (pt.min(1) < 40).mean() > 0.3


def test_a_fit_enforces_a_cut_on_the_prompt_jet_and_not_on_decay_products():
    events = generate_z_plus_jet(5)
    particles = sc.fit(events, preset="smoke", progress=False).sample(3000, seed=1).particles
    sampled_pt, is_gluon = np.hypot(particles["px"], particles["py"]), particles["pdg_id"] == 21
    assert 40 < sampled_pt[is_gluon].min() < 41 and (sampled_pt[~is_gluon] < 40).mean() > 0.3
