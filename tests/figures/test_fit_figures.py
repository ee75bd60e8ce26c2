import json

import numpy as np
import pytest
from surrogate_core.dashboards.actions import list_formats

from surrogate_core.events import Metadata
from surrogate_core.events.normalisation import Normalisation
from surrogate_core.failures import format_error_line
from surrogate_core.figures import fit, summary
from surrogate_core.figures.contents import numbers
from surrogate_core.figures.decay_tree import load_trees, parse_tree
from surrogate_core.figures.frames import get_cells
from surrogate_core.figures.records import build_runs_table
from surrogate_core.metrics.bias import Calibration
from surrogate_core.metrics.yields import Fraction, estimate_yield
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.physics.selection import Selection
from surrogate_core.runs import Run
from surrogate_core.runs.record import Data

CROSS_SECTION_PB, EVENT_COUNT = 800.0, 4000
NAMES = ("eta_e+", "pt_e+", "pt_j1", "m_e+_j1", "m_j1_j2", "m_e+_e-", "ht")
AXES = {name: Axis(f"{name.partition('_')[0]}({name})", "GeV", 0, 200) for name in NAMES}


def make_node(label, mass=None, width=None, children=()):
    return {"label": label, "mass": mass, "width": width, "children": list(children)}


@pytest.fixture(scope="module")
def samples():
    random = np.random.default_rng(0)

    def make_sample(weight, dijet_fraction):
        values = {name: random.uniform(0, 190, EVENT_COUNT) for name in NAMES}
        values["m_e+_e-"] = random.normal(91, 2, EVENT_COUNT)
        values["m_j1_j2"][round(dijet_fraction * EVENT_COUNT) :] = np.nan
        return Sample({name: column.astype(np.float32) for name, column in values.items()}, AXES, weight)

    return {
        "truth": make_sample(np.ones(EVENT_COUNT), 0.25),
        "flow": make_sample(random.uniform(1, 5, EVENT_COUNT), 0.5),
    }


@pytest.fixture(scope="module")
def run(samples, write_run):
    z = make_node("91.1 GeV", 91.1, 2.5, [make_node("e⁺"), make_node("e⁻")])
    trees = [make_node("event", children=[z, *[make_node("j")] * jet_count]) for jet_count in (2, 1)]
    tables = {"structure": {"events": [1000, 3000], "tree": [json.dumps(tree) for tree in trees]}}
    return write_run(samples, "fit", tables, Normalisation(CROSS_SECTION_PB), best="flow", summary=["Cuts: none."])


def test_the_resonance_peak_comes_first_then_pt_and_the_dijet_mass(run):
    assert fit.select_key_observables(run)[:4] == ["m_e+_e-", "pt_e+", "pt_j1", "m_j1_j2"]


def test_reconstructed_events_show_jet_masses_net_pt_and_multiplicity(write_run):
    names = "pt_e+", "pt_j1", "m_j1_j2", "ht", "m_all", "eta_j1", "m_j1", "m_j2", "multiplicity", "n_j", "net_pt"
    values = dict(zip(names, np.random.default_rng(0).uniform(0, 190, (len(names), 500)), strict=True))
    sample = Sample(values, dict.fromkeys(names, AXES["ht"]), np.ones(500))
    summary = ["Found reconstructed events.", "Cuts: none."]
    run = write_run({"truth": sample, "flow": sample}, "fit", best="flow", summary=summary)
    assert fit.select_key_observables(run)[:5] == ["m_j1", "net_pt", "n_j", "pt_j1", "m_j2"]
    assert fit.fit_notes(run).lines == summary[:1]
    run.record.data["events"] = Data(name="nano.root", sha256="0" * 64, events=500, metadata=Metadata())
    assert set(list_formats(run).values()) == {".parquet", ".root", ".h5", ".npz", ".csv"}


def test_a_hadronic_run_offers_every_format_but_les_houches(samples, write_run):
    data = Data(name="iron.parquet", sha256="0" * 64, events=500, metadata=Metadata())
    run = write_run(samples, "hadronic", data={"events": data})
    assert set(list_formats(run).values()) == {".parquet", ".hepmc", ".root", ".h5", ".npz", ".csv"}


@pytest.mark.parametrize("selection", [None, "pt_j1>100,ht<150"])
def test_a_differential_cross_section_counts_the_events_that_lack_its_observable(run, samples, get_rows, selection):
    figure = fit.cross_section_plot(run, "m_j1_j2", selection=selection and Selection.parse(selection, AXES))
    assert get_cells(figure)[0].options["ylabel"] == "dσ/dm [pb/GeV]"
    expected = {}
    for name, sample in samples.items():
        drawn, values = get_rows(figure, variant=name.title()), sample.values
        passed = (values["pt_j1"] > 100) & (values["ht"] < 150) if selection else np.ones(EVENT_COUNT)
        edges = np.append(drawn["low"], drawn["high"][-1])
        sums = np.histogram(values["m_j1_j2"], edges, weights=sample.weight * passed)[0]
        expected[name] = CROSS_SECTION_PB * sums / sample.weight.sum() / np.diff(edges)
        np.testing.assert_allclose(drawn["density"], expected[name], rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(drawn["ratio"][:10], expected["flow"][:10] / expected["truth"][:10], rtol=1e-5)


@pytest.mark.parametrize("selection", [None, "pt_j1>100"])
def test_the_error_band_is_the_error_of_each_bin_s_yield(samples, write_run, get_rows, selection):
    calibration = Calibration(event_count=9000, effective_count=8000, difference_ratios=[(0.001, 1.2), (0.1, 3)])
    normalisation = Normalisation(CROSS_SECTION_PB)

    def add_calibration(writer):
        writer.record.variants["flow"].recipe = {"calibration": calibration.model_dump()}

    run = write_run(samples, "fit", normalisation=normalisation, extend=add_calibration, best="flow")
    figure = fit.cross_section_plot(run, "m_j1_j2", selection=selection and Selection.parse(selection, AXES))
    drawn = get_rows(figure, variant="Flow")
    assert set(drawn["spread"]) == {"model error"} and np.isnan(get_rows(figure, variant="Truth")["ratio spread"]).all()
    for index in (0, 5):
        width = drawn["high"][index] - drawn["low"][index]
        fraction = Fraction(drawn["density"][index] * width / CROSS_SECTION_PB, 0)
        expected = estimate_yield(Selection(), fraction, normalisation, calibration, None)
        assert drawn["density spread"][index] * width == pytest.approx(expected.error_pb)


def test_a_run_without_a_cross_section_is_drawn_normalised(samples, write_run):
    run = write_run(samples, "fit", best="flow")
    assert get_cells(fit.cross_section_plot(run, "ht"))[0].options["ylabel"] == "normalised [1/GeV]"
    assert "pb" not in repr(fit.verdict_summary(run))


def test_the_summary_of_an_interrupted_run_states_its_status_once(samples, write_run):
    run = write_run(samples, status="interrupted", error=format_error_line(KeyboardInterrupt()))
    assert summary(run).lines == ["Status: interrupted. Rerun with the same --out to resume."]


def test_the_verdict_states_its_reach_in_pb(run):
    verdict, cross_section, reach, *_ = fit.verdict_summary(run).lines
    assert verdict == run.get_verdict().lines[0] and cross_section == "Cross-section: 800 pb."
    assert "4,000 test events check a region of 20.0 pb to 10%" in reach and "below 0.200 pb" in reach
    assert summary(run).lines == [verdict, cross_section, reach, "Cuts: none."]
    columns = build_runs_table({"mine": run}).columns
    assert (columns["verdict"][0], columns["cross-section"][0]) == (run.get_verdict().grade, "800 pb")


def test_a_decay_tree_puts_each_resonance_between_its_products(run, describe_plots):
    common, rare = describe_plots(fit.decay_trees(run))
    assert (common["title"], rare["title"]) == ("3,000 events (75%)", "1,000 events (25%)")
    labels = common["layers"][-1]
    x, y = (dict(zip(labels["text"], labels[axis], strict=True)) for axis in "xy")
    assert x == {"collision": 0, "91.1 GeV": 1, "j": 1, "e⁺": 2, "e⁻": 2}
    assert y["91.1 GeV"] == (y["e⁺"] + y["e⁻"]) / 2 and len({y["e⁺"], y["e⁻"], y["j"]}) == 3


def test_the_text_of_a_format_1_tree_is_parsed():
    top, unknown, jet = parse_tree("[172.9 GeV → b [80.4 GeV → e⁺ νₑ]] [-9000005] j").children
    assert (top.mass, unknown.label, jet.label) == (172.9, "[-9000005]", "j")
    assert [node.label for node in top.iter_descendants()] == ["b", "80.4 GeV", "e⁺", "νₑ"]


def test_a_format_1_fit_shows_its_cross_section_and_tree(stored_runs):
    run = Run(stored_runs / "fit")
    assert sorted(node.label for node in load_trees(run)[0][0].children) == ["W⁺", "j", "j"]
    assert fit.select_key_observables(run)[0] == "pt_W+"
    table = numbers(fit.cross_section_plot(run, "phi_W+", [])).columns
    assert np.dot(table["density"], np.subtract(table["high"], table["low"])) == pytest.approx(8795)
