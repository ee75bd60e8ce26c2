"""Exact events against MadGraph's own for the same card."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy import stats

from surrogate_core.events import read_events, write_events
from surrogate_core.models.exact.consistency import check_reference_events
from surrogate_core.models.exact.model import load_theory
from surrogate_core.simulators.pythia import shower
from surrogate_core.simulators.simulation import simulate_events

pytestmark = pytest.mark.simulator

CARDS = {
    "top pair and jet": "generate p p > t t~ j; launch; set dynamical_scale_choice 1; set scalefact 0.7",
    "decay chain": "generate p p > w+ j, w+ > j j; launch; set dynamical_scale_choice 2; set lpp2 -1; set ebeam2 2000",
    "polarised leptons": "generate e+ e- > j j; add process e+ e- > z h @2; launch; set ebeam 125; set polbeam2 -80;"
    "set fixed_ren_scale True; set fixed_fac_scale True; set mz 90",
    "one and two particles": "generate p p > z; add process p p > j j; add process p p > b b~; launch; set ickkw 0;"
    "set xqcut 0; set ptj 150; set ptb 60; set ebeam2 4000; set fixed_ren_scale True; set scale 150;"
    "set fixed_fac_scale True; set dsqrt_q2fact1 50; set dsqrt_q2fact2 200; set scalefact 2",
    "isolated photons": "generate p p > a a j; launch; set dynamical_scale_choice 4; set ptgmin 25; set r0gamma 0.7;"
    "set mmaa 60; set xptj 35; set pdlabel nn23nlo",
    "single top": "import model sm-no_b_mass; generate p p > t j $$ w+, (t > w+ b, w+ > l+ vl); launch;"
    "set dynamical_scale_choice 3; set cut_decays True; set misset 25; set ptj1min 45; set ihtmin 90; set bwcutoff 4",
    "unequal lepton beams": "generate e+ e- > e+ e-; add process e+ e- > a a; add process e+ e- > w+ w-; launch;"
    "set ebeam1 80; set ebeam2 300; set etal 1; set dynamical_scale_choice 1",
    "four leptons": "generate u u~ > e+ e- mu+ mu-; launch; set dynamical_scale_choice 4; set mmll 20",
    "supersymmetry": "import model MSSM_SLHA2; generate g g > go go; add process g u > ul go; launch;"
    "set dynamical_scale_choice 3; set pt_min_pdg {1000021: 200}",
}


def iter_records(events):
    columns = [events.particles[name] for name in ("status", "pdg_id", "color", "anticolor")]
    return (record.tolist() for record in np.split(np.stack(columns, 1), events.offsets[1:-1]))


def count_flavors(events):
    """By incoming flavours in order, and all other flavours with their status."""
    records = ([tuple(row[:2]) for row in record] for record in iter_records(events))
    return Counter((*record[:2], *sorted(record[2:])) for record in records)


def count_color_flows(events):
    """By the pairs of legs that colour lines connect. All light quarks count as one flavour."""
    counts = Counter()
    for record in iter_records(events):
        lines = defaultdict(list)
        for index, (status, pdg_id, *tags) in enumerate(record):
            for tag in filter(None, tags if status != 2 else ()):
                lines[tag].append((min(index, 2), pdg_id if abs(pdg_id) > 4 else np.sign(pdg_id)))
        counts[tuple(sorted(tuple(sorted(line)) for line in lines.values()))] += 1
    return counts


def compute_p_value(count, *samples):
    expected, actual = map(count, samples)
    keys = [key for key in expected | actual if expected[key] + actual[key] > 15]
    return stats.chi2_contingency([[counts[key] for key in keys] for counts in (expected, actual)]).pvalue


@pytest.mark.parametrize("name", CARDS)
def test_exact_events_agree_with_madgraph(name, fit_exact_model, tmp_path):
    (tmp_path / "card").write_text(CARDS[name])
    simulate_events(tmp_path / "card", 5000, tmp_path / "reference.lhe", seed=1)
    reference = read_events(tmp_path / "reference.lhe")
    metadata = reference.metadata
    assert "MadGraph" in metadata.generator
    check_reference_events(load_theory("madgraph", metadata), reference)

    config = {"start_steps": 100, "steps": 200, "calibration_events": 40_000, "precision": 0.003}
    model = fit_exact_model("madgraph", metadata, reference, **config)
    error = math.hypot(model.metadata.cross_section_error_pb, metadata.cross_section_error_pb)
    assert abs(model.cross_section_pb - metadata.cross_section_pb) < 4 * error
    events = model.sample(10_000, seed=0)
    write_events(tmp_path / "exact.lhe", events)
    assert compute_p_value(count_flavors, reference, events) > 1e-3
    assert compute_p_value(count_color_flows, reference, events) > 1e-3

    if name == "supersymmetry":  # its parameter card has no decay tables, so Pythia fails on MadGraph's events too
        return
    result = shower(tmp_path / "exact.lhe", 200)
    assert result.failed == 0
    assert result.cross_section_pb == pytest.approx(model.cross_section_pb, rel=0.02)
