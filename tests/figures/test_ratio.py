import io
import shutil
import subprocess
from dataclasses import replace

import holoviews as hv
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import chi2_contingency

from surrogate_core.errors import SurrogateError
from surrogate_core.figures import loss_curves, ratio_grid, ratio_plot, score_grid, score_table
from surrogate_core.figures.contents import numbers
from surrogate_core.figures.frames import Line, frame, get_cells, lines
from surrogate_core.figures.losses import loss_frame, loss_histories, plot_loss_comparison
from surrogate_core.figures.overlay import Pick, build_overlay_series, build_overlay_table, overlay_plot
from surrogate_core.figures.paper import render
from surrogate_core.figures.ratio import build_ratio_figure
from surrogate_core.figures.series import Binning, load_series
from surrogate_core.figures.style import colour, label, shorten_names
from surrogate_core.metrics.comparator import Comparator
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.physics.selection import Selection
from surrogate_core.runs import Run

TEX = r"_$\frac{a$ {b}"
AXES = {"x": Axis("x", "GeV", 0, 8, log=True), "kind": Axis(TEX, integer=True, categories=("a", TEX))}


@pytest.fixture(scope="module")
def samples():
    random = np.random.default_rng(0)

    def sample(weight, **columns):
        values = {"x": random.exponential(1.2, 3000), "kind": random.integers(2, size=3000).astype(float)}
        return Sample({name: column.astype(np.float32) for name, column in values.items()}, AXES, weight, **columns)

    return {
        "truth": sample(np.ones(3000)),
        "floor": sample(np.ones(3000)),
        TEX: sample(random.normal(0.5, 1, 3000)),
        "ensemble": sample(np.ones(3000), replica=np.arange(3000) % 3),
    }


@pytest.fixture(scope="module")
def run(samples, write_run):
    def report_losses(writer):
        for step, loss in ((10, 5.0), (20, 4.0), (30, 3.5), (20, 3.0)):
            writer.report("train flow", step, 30, training_loss=loss, validation_loss=loss + 1)

    return write_run(samples, extend=report_losses, best="ensemble")


def compare_values(axis, **values):
    samples = {name: Sample({"x": column}, {"x": axis}, np.ones(len(column))) for name, column in values.items()}
    comparator = Comparator(samples["truth"])
    comparator.add("model", samples["model"])
    return comparator.comparison


@pytest.mark.parametrize(("bins", "limits", "edges"), [(None, None, (0, 8, 41)), (20, (2, 6), (2, 6, 11))])
def test_densities_errors_and_ratios_are_numpy_s(run, samples, get_rows, bins, limits, edges):
    edges, signed = np.linspace(*edges), samples[TEX]
    drawn = get_rows(ratio_plot(run, "x", bins=bins, limits=limits), variant=TEX)
    sums, squares = (np.histogram(signed.values["x"], edges, weights=signed.weight**n)[0] for n in (1, 2))
    truth, scale = np.histogram(samples["truth"].values["x"], edges)[0] / 3000, signed.weight.sum()
    np.testing.assert_allclose(drawn["low"], edges[:-1])
    np.testing.assert_allclose(drawn["density"], sums / scale / np.diff(edges), atol=1e-12)
    np.testing.assert_allclose(drawn["density error"], squares**0.5 / scale / np.diff(edges), atol=1e-8)
    ratio = sums / scale / np.where(truth > 0, truth, np.nan)
    np.testing.assert_allclose(drawn["ratio"], ratio, atol=1e-9)


def test_an_ensemble_s_spread_is_that_of_its_members(run, samples, get_rows):
    members = [np.histogram(samples["ensemble"].values["x"][k::3], 40, (0, 8))[0] / 1000 / 0.2 for k in range(3)]
    drawn = get_rows(ratio_plot(run, "x"), variant="ensemble")
    np.testing.assert_allclose(drawn["density spread"], np.std(members, 0, ddof=1), atol=1e-12)


def test_a_selection_that_passes_everything_changes_nothing(run):
    picks = [Pick(run.comparison(), TEX)]
    selections = None, Selection.parse("-1<kind<5", AXES)
    stored, refilled = (build_overlay_series(picks, "x", Binning(), selection)[1] for selection in selections)
    np.testing.assert_allclose(refilled.sums, stored.sums, atol=1e-9)
    assert refilled.chi2 == pytest.approx(stored.chi2) and refilled.events == 3000


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("selection", [None, Selection.parse("kind>7", AXES)])
def test_empty_and_negative_bins_draw_on_a_log_axis(run, describe_plots, selection):
    figure = overlay_plot([Pick(run.comparison(), TEX)], "x", selection=selection)
    upper = describe_plots(figure)[0]
    low, high = upper["y"]["limits"]
    assert upper["y"]["log"] and 0 < low < high < np.inf
    assert not any((outline <= 0).any() for outline in upper["layers"][1]["ys"])
    pixels = np.array(Image.open(io.BytesIO(render(figure, "png"))).convert("RGB"), int)
    expected = list(bytes.fromhex(colour(TEX, run.comparison().record.variants)[1:]))
    coloured = (np.abs(pixels - expected).max(2) < 20).sum()
    assert coloured < 100 if selection else coloured > 500  # of no events, only the legend's sample


def test_latex_in_names_stays_text_on_paper(run, tmp_path):
    (tmp_path / "grid.pdf").write_bytes(render(ratio_grid(run, ["x", "kind"])))
    assert (tmp_path / "grid.pdf").read_bytes().startswith(b"%PDF")
    if shutil.which("pdftotext"):
        text = subprocess.run(["pdftotext", tmp_path / "grid.pdf", "-"], capture_output=True, text=True).stdout
        assert text.count(TEX) == 4  # two legends, an axis and a tick


@pytest.mark.parametrize("log", [False, True])
def test_a_legend_takes_the_emptier_corner_and_no_curve_reaches_it(log):
    x = np.linspace(0, 1, 50)

    def get_options(y):
        return get_cells(frame(lines([Line(f"line {n}", x, y, "black") for n in range(3)]), logy=log, ylim=(1, 10)))[
            0
        ].options

    assert (get_options(1 + 8 * x)["legend_position"], get_options(1 + 8 * x)["ylim"]) == ("top_left", (1, 10))
    assert get_options(9 - 8 * x)["legend_position"] == "top_right"
    assert get_options(np.full(50, 9.5))["ylim"][1] > 11


def test_the_ratio_panel_holds_a_lone_significant_deviation(run):
    truth = load_series(run.comparison(), "truth", "x")
    truth = replace(truth, sums=np.full_like(truth.sums, 1e4), truth=np.full_like(truth.sums, 1e4))
    dipped = replace(truth, name="dipped", sums=truth.sums * np.where(np.arange(42) == 5, 0.6, 1))
    assert 0.4 < get_cells(build_ratio_figure(AXES["x"], [truth, dipped]))[1].options["ylim"][0] < 0.6


def test_a_long_score_grid_goes_on_in_further_frames(run, monkeypatch):
    monkeypatch.setattr("surrogate_core.figures.scores.MAX_COLUMNS", 1)
    assert [cell.options["xticks"] for cell in get_cells(score_grid(run))] == [[(0, "x")], [(1, TEX)]]


def test_an_element_that_cannot_be_drawn_is_named():
    with pytest.raises(SurrogateError, match="cannot hold this Spikes"):
        render(frame(hv.Spikes(([1, 2], [3, 4]), vdims="height")))


def test_the_floor_stands_beside_every_score(run):
    table = score_table(run, variants=["ensemble"]).columns
    assert table["variant"] == ["ensemble", "Floor"]
    assert table["mean χ²/ndf"][1] == run.comparison().record.variants["floor"].mean_chi2


def test_a_resumed_training_keeps_only_its_later_losses(run):
    assert loss_histories(run)["flow"].tolist() == [[10, 5, 6], [20, 3, 4]]
    assert numbers(loss_curves(run)).columns["validation loss"] == [6, 4]


def test_a_huge_first_loss_does_not_flatten_the_curve():
    history = np.array([[1, 3e5, 3.0], [2, 2.6, 2.5], [3, 2.2, 2.3], [4, 2.0, 2.1]])
    low, high = get_cells(loss_frame("flow", history))[0].options["ylim"]
    assert low < 2 and 3 < high < 30


def test_a_wrong_name_lists_the_right_ones(run):
    with pytest.raises(SurrogateError, match=r"observable 'kinds'.*kind"):
        ratio_plot(run, "kinds")
    with pytest.raises(SurrogateError, match="Choose from: truth, floor"):
        ratio_plot(run, "x", ["flow"])


@pytest.mark.parametrize(
    "together",
    [
        "baseline augmented dctr laser laser_hmc laser_refiner laser_rejection",
        "baseline augmented 4mom minrep precisesiast mahambo elfs",
        "mahambo mahambo_dctr mahambo_dctr_mahambo mahambo_dctr_precisesiast elfs_dctr",
        "mahambo mahambo_dctr mahambo_laser mahambo_rejection mahambo_refiner mahambo_pullback",
        "one two three four five six seven eight",
    ],
)
def test_variants_that_share_a_plot_differ_in_colour_and_name(together):
    names = ["truth", "floor", *together.split()]
    assert len({colour(name, names) for name in names}) == len({label(name) for name in names}) == len(names)


def test_a_range_in_the_tail_is_drawn_from_the_events_there(get_rows):
    random = np.random.default_rng(1)
    truth, model = random.pareto(1.5, (2, 20_000)) * 20
    comparison = compare_values(Axis("m", "GeV", 0, 100), truth=truth, model=model)
    drawn = get_rows(ratio_plot(comparison, "x", limits=(200, 2000)), variant="model")
    edges = np.append(drawn["low"], drawn["high"][-1])
    assert edges[0] == pytest.approx(200, abs=2) and edges[-1] == pytest.approx(2000, abs=10) and 35 < len(edges) < 45
    np.testing.assert_allclose(drawn["density"], np.histogram(model, edges)[0] / 20_000 / np.diff(edges))


def test_a_range_beyond_all_events_is_drawn_empty(get_rows):
    truth, model = np.random.default_rng(1).uniform(0, 1, (2, 3000))
    figure = ratio_plot(compare_values(Axis("x", "", 0, 1), truth=truth, model=model), "x", limits=(-1, 3))
    drawn = get_rows(figure, variant="model")
    assert get_cells(figure)[0].options["xlim"] == (-1, 3)
    assert drawn["density"][[0, -1]].tolist() == [0, 0]
    assert drawn["density"] @ (drawn["high"] - drawn["low"]) == pytest.approx(1)


def test_a_range_beyond_the_histogram_of_a_format_1_run_is_refused(stored_runs):
    run = Run(stored_runs / "fit")
    with pytest.raises(SurrogateError, match=r"0 to 2000 exceeds the stored histogram of pT\(W⁺\), 0 to 300"):
        ratio_plot(run, "pt_W+", limits=(0, 2000))
    assert get_cells(ratio_plot(run, "pt_W+", limits=(50, np.inf)))[0].options["xlim"] == (50, 300)


@pytest.mark.parametrize("arguments", [{"limits": (3, 1)}, {"limits": (np.nan, 1)}, {"bins": 0}])
def test_an_empty_binning_is_refused(run, arguments):
    with pytest.raises(SurrogateError, match=r"is empty|at least 1"):
        ratio_plot(run, "x", **arguments)


def test_the_chi2_of_the_bins_shown_ignores_events_outside_them():
    truth, model = np.random.default_rng(2).uniform(0, 8, (2, 20_000))
    model[model > 4] = 6 + model[model > 4] / 4
    comparison = compare_values(Axis("x", "", 0, 8), truth=truth, model=np.append(model, np.full(5000, 7.5)))

    def get_chi2(limits):
        return build_overlay_table([Pick(comparison, "model")], "x", Binning(None, limits)).columns["in these bins"][1]

    counts = np.array([np.histogram(values, 20, (0, 4))[0] for values in (truth, model)])
    assert get_chi2((0, 4)) == pytest.approx(chi2_contingency(counts).statistic / 19, rel=1e-6)
    assert get_chi2((4, 8)) > 100


def test_long_run_names_stay_distinct_in_legends(run, describe_plots):
    names = [
        f"a-sweep-with-a-long-name/steps={a},seed={b},hidden=64,blocks=4,batch=1000" for a in (1, 2) for b in (0, 1)
    ]
    legend = describe_plots(overlay_plot([Pick(run.comparison(), "ensemble", name) for name in names], "x"))[0][
        "legend"
    ]
    assert len(legend) == 5 and max(map(len, legend)) < 50 and "steps=2,seed=0" in legend[3]
    histories = dict.fromkeys(names, loss_histories(run)["flow"])
    assert len(describe_plots(plot_loss_comparison("flow", histories, names))[0]["legend"]) == 4


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text("ab_, …", max_size=30), unique=True, min_size=1, max_size=6))
def test_distinct_names_stay_distinct_when_shortened(names):
    assert len(set(shorten_names(names, 10).values())) == len(names)


def test_the_best_variant_is_marked(run):
    assert [row[0] for row in score_table(run).texts] == [TEX, "ensemble (best)", "Floor"]
    assert get_cells(score_grid(run))[0].options["yticks"][1] == (1, "ensemble (best)")
