import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, bundled_sample, read_events
from surrogate_core.metrics.comparator import Comparator
from surrogate_core.metrics.compare import compare
from surrogate_core.metrics.memorization import check_memorization
from surrogate_core.physics.cuts import find_cuts
from surrogate_core.physics.observables import Axis, Sample, collider_observables
from surrogate_core.runs import Comparison, layout
from surrogate_core.runs.scoring import store_comparison


@pytest.fixture(scope="module")
def w2j():
    return read_events(bundled_sample("w2j"))


def transform_transverse(events, factor):
    """Multiply px + i py by a complex `factor`."""
    transverse = (events.particles["px"] + 1j * events.particles["py"]) * factor
    return replace(events, particles=events.particles | {"px": transverse.real, "py": transverse.imag})


def test_compare_scores_events_in_memory_beside_the_floor(w2j):
    result = compare(w2j[:1200], {"<b>scaled": transform_transverse(w2j[2000:2600], 1.5)})
    scaled, floor = result.scores.values()
    assert floor.auc == pytest.approx(0.5, abs=3.5 * floor.auc_error)
    assert scaled.auc > 0.62
    assert result.histogram("<b>scaled", "pt_j1").sum(flow=True).value == pytest.approx(w2j[2000:2600].weight.sum())
    assert f"AUC {scaled.auc:.3f}" in str(result)
    assert "<td>&lt;b&gt;scaled</td>" in result._repr_html_()
    with pytest.raises(SurrogateError, match="Did you mean 'pt_j1'"):
        result.histogram("truth", "ptj1")
    with pytest.raises(SurrogateError, match="has 20 events"):
        compare(w2j[:1200], w2j[2000:2020])


def test_compare_imports_no_torch_plotting_or_runs():
    script = "import sys, surrogate_core.metrics.compare; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "holoviews", "surrogate_core.runs"} & set(modules)


def test_stored_histograms_hold_the_whole_tails(tmp_path):
    random = np.random.default_rng(0)
    truth, other = (
        Sample({"m": np.abs(91 + random.standard_cauchy(5000)).astype(np.float32)}, {"m": Axis("m")}, np.ones(5000))
        for _ in range(2)
    )
    comparator = Comparator(truth)
    comparator.add("other", other)
    store_comparison(tmp_path, comparator.comparison)
    stored = Comparison(layout.get_comparison_directory(tmp_path, "events") / layout.COMPARISON_RECORD)

    axis, edges = stored.record.axes["m"], stored.edges("m", tails=True)
    assert edges[0] < truth.values["m"].min() < axis.low < axis.high < truth.values["m"].max() / 4 < edges[-1] / 4
    assert len(edges) < 1500
    np.testing.assert_array_equal(stored.edges("m"), np.linspace(axis.low, axis.high, 241))
    for tails in (False, True):
        expected = np.histogram(other.values["m"], np.r_[-np.inf, stored.edges("m", tails), np.inf].astype(np.float32))
        np.testing.assert_array_equal(stored.histogram("other", "m", tails).values(flow=True), expected[0])


def make_many_final_states(event_count, seed):
    """Eight particles of random kinds, so that nearly every event has its own final state."""
    random = np.random.default_rng(seed)
    kinds = random.choice([21, 22, 5, -5, 11, -11, 13, -13, 15, -15, 12, -12, 14, -14], (event_count, 8))
    momenta = random.normal(0, 50, (event_count, 8, 4))
    momenta[..., 0] = np.linalg.norm(momenta[..., 1:], axis=-1)
    return Events.from_momenta(kinds, momenta, 0.0)


def test_many_final_states_give_a_bounded_set_of_observables_that_all_samples_share():
    events = make_many_final_states(2000, 0)
    truth, other = collider_observables(events), collider_observables(make_many_final_states(2000, 1))
    assert len(truth.values) < 450
    assert truth.values.keys() - other.values.keys()
    np.testing.assert_allclose(
        truth.values["pt_x2"], np.sort(events.dense(np.hypot(*events.four_momenta().T[1:3])))[:, -2], rtol=1e-6
    )
    np.testing.assert_array_equal(truth.values["n_a"], events.dense(events.particles["pdg_id"] == 22).sum(1))
    scores = Comparator(truth).add("other", other[:1500])
    assert scores.chi2.keys() == truth.values.keys()
    assert scores.mean_chi2 == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", ["w2j", "pion_proton"])
def test_rotated_copies_of_training_events_are_detected(name):
    events = read_events(bundled_sample(name))
    events = events[np.random.default_rng(0).permutation(len(events))[:9000]]
    training, test, independent = events[:6000], events[6000:7500], events[7500:]
    fair = check_memorization(training, test, independent)
    assert not fair.is_copying
    assert fair.nearer_fraction == pytest.approx(0.5, abs=3.5 * fair.error)
    copies = Events.concatenate([transform_transverse(training[:500], np.exp(1j)), independent[:1000]])
    assert check_memorization(training, test, copies).is_copying
    assert check_memorization(training, test[:5], copies).nearer_fraction is None


def test_events_without_particles_are_a_final_state_of_their_own(w2j):
    events = w2j[:900].outgoing()
    events = events.keep_particles(events.event_index % 3 > 0)
    result = compare(events[:600], events[600:])
    assert result.histogram("events", "multiplicity").values().tolist() == pytest.approx(
        [events[600::3].weight.sum(), 0, 0, 2 * events[600::3].weight.sum()]
    )
    assert compare(events, events).scores["events"].chi2["multiplicity"] < 5
    assert find_cuts(events).contains(events).all()
    assert len(collider_observables(events[:0])) == 0
