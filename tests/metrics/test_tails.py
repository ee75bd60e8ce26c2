from dataclasses import replace

import numpy as np
import pytest

from surrogate_core.events import Events
from surrogate_core.metrics.comparison import TRUTH, ComparisonRecord, Scores
from surrogate_core.metrics.tails import check_tails_and_angles
from surrogate_core.metrics.verdict import judge_variant
from surrogate_core.physics.observables import collider_observables


def create_pairs(count, seed, asymmetry=0.0):
    """Lepton pairs that move along +z, with this forward-backward asymmetry in the highest 4% of the masses."""
    rng = np.random.default_rng(seed)
    quantile, eta, phi = rng.random(count), rng.uniform(0, 2, count), rng.uniform(-np.pi, np.pi, count)
    eta *= np.where(rng.random(count) < 0.5 + asymmetry / 2 * (quantile > 0.96), 1, -1)
    pt, boost = (80 - 10 * np.log1p(-quantile)) / (2 * np.cosh(eta)), rng.uniform(0.1, 1, count)
    momenta = [
        pt
        * np.array([np.cosh(boost + sign * eta), sign * np.cos(phi), sign * np.sin(phi), np.sinh(boost + sign * eta)])
        for sign in (1, -1)
    ]
    return collider_observables(Events.from_momenta([-11, 11], np.stack(momenta).transpose(2, 0, 1), 0.0))


@pytest.fixture(scope="module")
def model():
    return create_pairs(60_000, 0)


def judge(truth, model):
    scores = Scores(events=len(truth), effective_events=len(truth), chi2={"ht": 1.0}, auc=0.5, auc_error=0.003)
    record = ComparisonRecord(name="events", group="events", axes=truth.axes, variants={TRUTH: scores, "model": scores})
    return judge_variant(record, "model", checks=check_tails_and_angles(truth, model), cross_section_pb=50.0)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_independent_samples_are_good_and_the_verdict_states_its_reach(model, is_weighted):
    truths = [create_pairs(10_000, seed) for seed in range(1, 6)]
    if is_weighted:
        truths = [replace(truth, weight=np.random.default_rng(0).normal(1, 0.8, len(truth))) for truth in truths]
    verdicts = [judge(truth, model) for truth in truths]
    assert [verdict.grade for verdict in verdicts] == ["good"] * 5
    assert "down to 0.05 pb, 0.1% of the cross-section" in str(verdicts[0])


def test_a_missing_asymmetry_at_high_mass_is_found(model):
    verdict = judge(create_pairs(10_000, 1, asymmetry=0.3), model)  # 6σ in 400 events
    assert verdict.grade == "close"
    assert "A decay angle differs" in str(verdict) and "m(e⁺, e⁻) > 1" in str(verdict)
    assert "agree" not in str(verdict)


def test_an_excess_in_the_outer_tail_is_found(model):
    truth = create_pairs(10_000, 1)
    tail = np.argsort(model.values["m_all"])[-1000:]
    verdict = judge(truth, model[np.setdiff1d(np.arange(len(model)), tail[::2])])
    assert verdict.grade == "close"
    assert "A tail differs" in str(verdict)
