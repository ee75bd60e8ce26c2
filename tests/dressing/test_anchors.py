from dataclasses import replace

import numpy as np
import pytest
import vector

from surrogate_core.dressing import Dresser
from surrogate_core.dressing.anchors import MASK_BITS, compute_log_scale, find_anchors, match_anchors
from surrogate_core.dressing.evaluation import measure_pair
from surrogate_core.dressing.records import RecordReader, exchange_beams
from surrogate_core.events import bundled_sample, read_events
from surrogate_core.metrics.two_sample import run_tree_test
from surrogate_core.physics.species import iter_final_states


@pytest.fixture(scope="module")
def events():
    return read_events(bundled_sample("w2j"))[:4000]


def test_an_anchor_is_the_transverse_mass_in_the_frame_of_the_clustered_event(events):
    momenta = next(iter(iter_final_states(events[:50]))).momenta.astype(float)
    boson, first, second = (
        vector.array(dict(zip(("E", "px", "py", "pz"), p.T, strict=True))) for p in momenta.swapaxes(0, 1)
    )
    total = boson + first + second
    energy = (total.E - total.pz) / 2
    beam = vector.array({"E": energy, "px": 0 * energy, "py": 0 * energy, "pz": -energy})
    boosted, axis = (item.boostCM_of_p4(boson + first) for item in (boson, beam))
    longitudinal = boosted.to_Vector3D().dot(axis.to_Vector3D().unit())
    expected = np.sqrt(boosted.E**2 - longitudinal**2)
    np.testing.assert_allclose(np.exp(compute_log_scale(momenta, 1 + (4 << MASK_BITS))), expected, rtol=1e-6)


def test_anchors_explain_madgraphs_scale_and_no_random_one(events):
    state = next(iter(iter_final_states(events)))
    scale = events.columns["scale"][state.rows]
    assert (match_anchors(state.momenta, find_anchors(state.momenta, scale), scale) > 0).mean() > 0.98
    assert find_anchors(state.momenta, np.random.default_rng(0).permutation(scale) * 1.3) == []


def test_exchanging_the_beams_gives_the_records_of_the_rotated_events(events):
    rotated = replace(events, particles=events.particles | {name: -events.particles[name] for name in ("py", "pz")})
    original, expected = (
        RecordReader(item, []).read(next(iter(iter_final_states(item))))[0] for item in (events, rotated)
    )
    np.testing.assert_equal(exchange_beams(original), expected)


def test_the_record_test_finds_flavours_that_ignore_the_momenta(events):
    dresser = Dresser.fit(events[:1500], events[1500:2000], steps=1)
    pairs = [measure_pair(side, dresser.dress(side)) for side in (events[:2000], events[2000:])]
    result = run_tree_test(*pairs, seed=0, is_paired=True)
    assert result.auc > 0.5 + 5 * result.error
