from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

from surrogate_core.events import Events
from surrogate_core.flows.schedule import Schedule
from surrogate_core.models.collider.config import ColliderConfig, DistillationPlan
from surrogate_core.models.collider.distillation import draw_pool, encode_truth
from surrogate_core.models.collider.fitting import ColliderFit
from surrogate_core.models.collider.flow import EventFlow, EventFlowConfig
from surrogate_core.models.collider.parts import find_parts
from surrogate_core.models.scoring import StagedComparison
from surrogate_core.models.stages import Stages
from surrogate_core.physics.cuts import find_cuts
from surrogate_core.physics.observables import collider_observables
from surrogate_core.studies.fit.settings import FitSettings


def create_untrained_flow(events):
    torch.manual_seed(0)
    part = find_parts(events, np.arange(len(events)) % 10 == 0, find_cuts(events), seed=0)[0][0]
    flow = EventFlow(EventFlowConfig(layout=part.layout, hidden=4, layers=1))
    flow.prepare(part.coordinates, torch.from_numpy(part.family.kinds), part.family.weight)
    return part, flow, {tuple(part.family.kinds[0].tolist()): 1.0}


@pytest.mark.parametrize("name", ["hadronic_tops", "lepton_collider_jets", "electron_proton", "broad_bosons"])
def test_true_events_and_the_pool_have_finite_inputs(synthetic, name):
    part, flow, shares = create_untrained_flow(getattr(synthetic, name)(1000))
    truth, pool = encode_truth(flow, part, part.family.weight), draw_pool(flow, shares, 1000)
    assert len(truth.weight) > 0.99 * len(part.family)
    assert truth.invariants.shape[1:] == pool.invariants.shape[1:]
    assert pool.weight.sum() == pytest.approx(1, abs=1e-4)


def test_the_base_measure_is_phase_space_whichever_reference_a_jet_has(synthetic):
    """In ∏ d³p/2E δ²(Σ pT), an event has the density pT₁ pT₂ pT₃ in the softer jets' pT, and is flat in η and φ."""
    part, flow, shares = create_untrained_flow(synthetic.z_and_jets(3000, jets=3))
    assert any(step.options for step in flow.steps)
    pool = draw_pool(flow, shares, 120_000)
    jets = flow.replay(pool.values, pool.kinds).momenta[:, [node.slots[0] for node in part.layout.placed]].numpy()
    boson = flow.replay(pool.values, pool.kinds).momenta[:, part.layout.objects[-1].slots].sum(1).numpy()
    pt = np.hypot(jets[..., 1], jets[..., 2])
    eta, boson_y = np.arcsinh(jets[..., 3] / pt), np.arctanh(boson[:, 3] / boson[:, 0])
    log_target = (stats.expon(20, 30).logpdf(pt) - np.log(pt) + stats.norm.logpdf(eta)).sum(1) - boson_y**2 / 2
    weight = pool.weight.numpy() * np.exp(pool.log_base_ratio.numpy() + log_target)
    phi = np.arctan2(jets[..., 2], jets[..., 1])
    assert np.average(pt.mean(1), weights=weight) == pytest.approx(50, rel=0.02)
    assert np.average(np.cos(phi[:, 1] - phi[:, 2]), weights=weight) == pytest.approx(0, abs=0.02)
    assert np.average((eta[:, 1] - eta[:, 2]) ** 2, weights=weight) == pytest.approx(2, rel=0.04)


@pytest.mark.parametrize("name", ["rival_pairs", "four_leptons"])
def test_test_events_are_routed_like_training_events_and_change_no_part(synthetic, name):
    events = synthetic.rival_pairs(6000) if name == "rival_pairs" else synthetic.four_leptons(3500, 2500)
    events = events.subsample(np.random.default_rng(0).permutation(len(events)))
    arguments = events[:4500], np.arange(4500) < 400, find_cuts(events), 0
    parts, plain_parts = find_parts(*arguments, events[4500:])[0], find_parts(*arguments)[0]
    assert len(parts) == 2
    assert sum(len(part.test_family) for part in parts) == 1500
    for part, plain in zip(parts, plain_parts, strict=True):
        np.testing.assert_array_equal(part.family.momenta, plain.family.momenta)
        complete, count = part.add_test_events(np.random.default_rng(0)), len(part.family)
        assert len(part.test_family) == pytest.approx(count / 3, rel=0.12)
        for values in complete.coordinates.values():
            assert stats.ks_2samp(values[:count], values[count:]).pvalue > 1e-4


def test_distillation_improves_the_flow_and_the_test_events_score_only_the_earlier_model(synthetic, monkeypatch):
    teacher, student = (Schedule(steps=steps, batch=250, average=0.08, rounds=2) for steps in (300, 120))
    plan = DistillationPlan(pool_size=20_000, hidden=16, teacher=teacher, student=student)
    monkeypatch.setattr(ColliderConfig, "get_distillation_plan", lambda *_: plan)
    electrons, muons = synthetic.z_and_jets(2500), synthetic.z_and_jets(1500, lepton=13, seed=1)
    fit = ColliderFit(Events.concatenate([electrons, muons]), FitSettings.resolve(preset="smoke"), Stages(0), "smoke")
    fit.find_structure()
    fit.train_flows()
    fit.score(partial(StagedComparison, fit.stages, collider_observables))
    scores = fit.comparing.scorer.record.variants["flow"]
    fit.train_on_all_events()
    fit.comparing.rescore()
    assert fit.comparing.scorer.record.variants["flow"] == scores
    assert "Its training then continued on all 4,000." in str(fit.judge("flow"))

    model = fit.create_model("flow", dressing_refusal="it has no colours")
    assert [component.flow for component in model.spec.components] == ["distilled flow on all events"]
    assert sorted(model.components[0].shares.values()) == pytest.approx([0.375, 0.625])
    values = collider_observables(model.sample(10_000, seed=0, dress=False)).values
    assert stats.kstest(values["pt_j1"], stats.expon(20, 30).cdf).statistic < 0.03
    assert stats.kstest(values["eta_j1"], stats.norm.cdf).statistic < 0.03
