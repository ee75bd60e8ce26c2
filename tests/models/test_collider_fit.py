from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import stats

import surrogate_core as sc
from surrogate_core.events import Events, Metadata, bundled_sample
from surrogate_core.models.collider.fitting import ColliderFit
from surrogate_core.models.collider.flow import EventFlow
from surrogate_core.models.stages import Stages
from surrogate_core.physics.observables import collider_observables
from surrogate_core.studies.fit.settings import FitSettings
from surrogate_core.studies.fit.study import FitStudy

JET_PAIRS = list(combinations_with_replacement((5, -5, 21), 2))
SMOKE = {"preset": "smoke", "most_events": 50_000}


def train_flows(events, **settings):
    """A fit up to its barely trained flows, which already fix the cross-section and the shares."""
    fit = ColliderFit(events, FitSettings.resolve(**SMOKE | {"steps": 1} | settings), Stages(0), "smoke")
    fit.find_structure()
    fit.train_flows()
    return fit


def join(parts, weights, cross_section_pb=100.0):
    weight = np.repeat(np.array(weights, float), [len(part) for part in parts])
    events = Events.concatenate(parts)
    return Events(events.offsets, events.particles, {"weight": weight}, Metadata(cross_section_pb=cross_section_pb))


def test_mixed_final_states_with_negative_weights(synthetic):
    """Negative events cancel half of those with a jet above 50 GeV."""
    plain, jet, negative = (
        synthetic.z_and_jets(count, jets, seed=seed) for count, jets, seed in ((3000, 0, 1), (9000, 1, 2), (4500, 1, 3))
    )
    negative = negative[collider_observables(negative).values["pt_j1"] > 50]
    events = join([plain, jet, negative, synthetic.z_and_jets(50, 2)], [2.5, 2.5, -2.5, 2.5])
    model = sc.fit(events, **SMOKE, steps=250, hidden=16, classifier_steps=150, scored_events=4000, progress=False)

    generated = model.sample(20_000, seed=0)
    values, hard = collider_observables(generated).values, np.exp(-1)
    assert len(generated) == 20_000
    assert np.ptp(generated.weight) == 0
    assert np.mean(generated.counts == 2) == pytest.approx(3000 / (12_000 - 4500 * hard), abs=0.02)
    assert np.mean(values["pt_j1"][generated.counts == 3] > 50) == pytest.approx(hard / (2 - hard), abs=0.03)
    assert np.nanmin(values["pt_j1"]) >= 20
    assert stats.iqr(values["m_e+_e-"]) == pytest.approx(np.tan(0.75), rel=0.08)
    assert stats.kstest(values["phi_e-"], stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3
    assert np.mean(values["y_all"] > 0) == pytest.approx(0.5, abs=0.015)
    assert generated.metadata.cross_section_pb == pytest.approx(100 * (1 - 50 * 2.5 / events.weight.sum()))
    notes = "\n".join(model.record.notes)
    assert "Left out of the events and the cross-section: e⁺ e⁻ j j (0." in notes
    assert "of the weight is lost" in notes
    assert model.verdict.grade != "poor"


def test_an_undertrained_model_gets_a_poor_verdict():
    settings = {"most_events": 15_000, "steps": 1, "classifier_steps": 1, "dressing_steps": 1, "scored_events": 5000}
    verdict = sc.fit(bundled_sample("w2j"), **SMOKE | settings, progress=False).verdict
    assert verdict.grade == "poor"
    assert "largest discrepancy is where" in str(verdict)
    assert "To try: longer training" in str(verdict)


def test_the_replicas_of_an_ensemble_spread_as_the_training_statistics_do(synthetic):
    events = Events.concatenate([synthetic.z_and_jets(600), synthetic.z_and_jets(600, lepton=13, seed=1)])
    model = train_flows(events, ensemble=24).create_model("flow")
    muon_fractions = [
        sum(share for kinds, share in component.shares.items() if 13 in kinds) for component in model.components
    ]
    assert np.std(muon_fractions, ddof=1) == pytest.approx(0.5 / np.sqrt(0.85 * 1200), rel=0.4)
    assert not model.sample(100, seed=0).columns


def test_a_run_stores_the_histograms_of_replicas_that_differ_beyond_counting_noise(synthetic, tmp_path):
    sc.write_events(tmp_path / "events.parquet", synthetic.z_and_jets(1000))
    settings = {"ensemble": 4, "steps": 1, "scored_events": 20_000}
    study = FitStudy(tmp_path / "run", events=tmp_path / "events.parquet", **SMOKE | settings)
    for step in (study.load, study.find_structure, study.train_flows, study.score):
        step()
    replicas = study.finish().comparison().replicas("flow", "pt_j1")
    assert replicas.shape[0] == 4
    assert replicas.sum() == 20_000
    coarse = np.stack([part.sum(1) for part in np.array_split(replicas[:, 1:], 8, axis=1)])
    assert stats.chi2_contingency(coarse).pvalue < 1e-3


@pytest.mark.parametrize("most_events", [50_000, 3000])
def test_a_users_cut_holds_and_scales_the_cross_section_of_the_whole_input(synthetic, most_events):
    events = join([synthetic.z_and_jets(6000)], [1])
    fraction = np.mean(collider_observables(events).values["pt_j1"] > 35)
    model = train_flows(events, cuts="ptj = 35", most_events=most_events).create_model("flow")
    generated = model.sample(2000, seed=0)
    assert collider_observables(generated).values["pt_j1"].min() >= 35
    assert model.cross_section_pb == generated.metadata.cross_section_pb == pytest.approx(100 * fraction, rel=1e-3)
    binomial_error = 100 * np.sqrt(fraction * (1 - fraction) / 6000)
    assert model.metadata.cross_section_error_pb == pytest.approx(binomial_error, rel=0.01)


@pytest.mark.parametrize(
    ("rare_weights", "expected_pb"), [((1, 1), 100 * 2000 / 2150), ((-1, -1), 100), ((1, -1), 94.87)]
)
def test_final_states_that_are_left_out_never_raise_the_cross_section(synthetic, rare_weights, expected_pb):
    """With the weights (1, −1), the 100 positive events are 5.13% of the net weight of 1,950."""
    rare = [synthetic.z_and_jets(100, 2), synthetic.z_and_jets(50 if rare_weights[0] == rare_weights[1] else 150, 3)]
    model = train_flows(join([synthetic.z_and_jets(2000), *rare], [1, *rare_weights])).create_model("flow")
    assert model.cross_section_pb == pytest.approx(expected_pb, abs=0.01)


def test_zero_weights_count_in_the_cross_section_and_in_nothing_else(synthetic, tmp_path):
    events = join([synthetic.z_and_jets(1080), synthetic.z_and_jets(1920, 2)], [100, 0])
    lines = ['<LesHouchesEvents version="1.0">', "<init>", "2212 2212 6500 6500 0 0 0 0 4 1", "100 1 100 1", "</init>"]
    momenta = np.split(events.four_momenta(), events.offsets[1:-1])
    for weight, rows in zip(events.weight, momenta, strict=True):
        lines += ["<event>", f"{len(rows)} 1 {weight} 91 0.0075 0.118"]
        for kind, (e, px, py, pz) in zip((11, -11, 21, 21), rows, strict=False):
            lines.append(f"{kind} 1 0 0 0 0 {px} {py} {pz} {e} 0 0 9")
        lines.append("</event>")
    (tmp_path / "events.lhe").write_text("\n".join([*lines, "</LesHouchesEvents>"]))
    model = train_flows(sc.read_events(tmp_path / "events.lhe")).create_model("flow")
    assert model.cross_section_pb == pytest.approx(36)
    assert (model.sample(200, seed=0).counts == 3).all()


def test_events_without_particles_are_left_out(synthetic):
    events = synthetic.z_and_jets(1200)
    events = join([events.keep_particles(events.event_index >= 120)], [1])
    assert train_flows(events).create_model("flow").cross_section_pb == pytest.approx(90)


def test_the_cost_follows_the_events_and_not_the_final_states(synthetic, monkeypatch):
    """1,125 final states of eight particles that differ only in flavour."""
    flavours = [list(combinations_with_replacement(ids, 2)) for ids in ((11, 13, 15), (-11, -13, -15), (12, 14, 16))]
    states = [[*a, *b, *c, *d] for a in flavours[0] for b in flavours[1] for c in flavours[2] for d in JET_PAIRS]
    momenta = (events := synthetic.pure_jets(3 * 1125, 8)).dense(events.four_momenta())
    events = Events.from_momenta(np.repeat(states[:1125], 3, 0), momenta, 0.0)
    generate, calls = EventFlow.generate, []
    monkeypatch.setattr(EventFlow, "generate", lambda *arguments: calls.append(1) or generate(*arguments))
    fit = train_flows(events, classifier_steps=1)
    fit.refine()
    model = fit.create_model("flow")
    generated = model.sample(6000, seed=0)
    assert len(calls) < 400
    assert model.cuts.contains(generated).all()
    sampled_states = np.unique(np.sort(generated.dense(generated.particles["pdg_id"]), 1), axis=0)
    assert len(sampled_states) > 1000
    assert {*map(tuple, sampled_states.tolist())} <= {tuple(sorted(state)) for state in states}


def test_rare_arrangements_keep_their_shares_whatever_their_efficiency(synthetic):
    """A cut on jets rejects most proposals with light jets, and none with b quarks alone."""
    jets = list(combinations_with_replacement((5, -5, 21), 4))
    momenta = (events := synthetic.pure_jets(15 * 100, 4)).dense(events.four_momenta())
    fit = train_flows(Events.from_momenta(np.repeat(jets, 100, 0), momenta, 0.0))
    (component,) = (model := fit.create_model("flow")).components
    component.flow.layout.cuts.limits["ptj"] = 30.0
    generated = model.sample(4000, seed=0)
    is_light = generated.particles["pdg_id"] == 21
    assert np.hypot(generated.particles["px"], generated.particles["py"])[is_light].min() > 30
    assert is_light.mean() == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("count", "columns", "message"),
    [(999, {}, r"999 events, too few to fit\. It needs at least 1,000"), (1000, {"event_group": 1}, "counter-events")],
)
def test_unsuitable_events_are_refused_with_the_cause(synthetic, count, columns, message):
    events = replace(synthetic.z_and_jets(count), columns={name: np.arange(count) // 2 for name in columns})
    with pytest.raises(sc.SurrogateError, match=message):
        sc.fit(events, preset="smoke", progress=False)


def test_a_resumed_study_gives_the_model_of_a_fit_in_memory(synthetic, tmp_path):
    sc.write_events(path := tmp_path / "events.parquet", synthetic.z_and_jets(1000))
    settings = {"preset": "smoke", "steps": 5, "classifier_steps": 5, "scored_events": 300}
    steps = ["load", "find_structure", "train_flows", "refine", "score", "learn_dressing", "finish"]
    for step_count in (3, 5, 7):
        study = FitStudy(tmp_path / "run", events=path, **settings)
        for step in steps[:step_count]:
            getattr(study, step)()
    resumed, expected = sc.load(tmp_path / "run"), sc.fit(path, **settings, progress=False)
    assert resumed.verdict == expected.verdict
    np.testing.assert_equal(*(model.sample(100, seed=1).particles for model in (resumed, expected)))
