from unittest.mock import Mock

import holoviews as hv
import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.figures import parametrizations, score_table, toys, weights
from surrogate_core.figures.style import DENSITIES, DEVIATIONS
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.runs import Run


def test_toy_densities_are_the_stored_histograms_with_x_across(smoke_run):
    run = Run(smoke_run("toys"))
    images = toys.densities(run, ["baseline"]).traverse(specs=hv.Image)
    stored = run.table("density baseline")
    fullest = stored["share"].argmax()
    assert len(images) == 2
    assert images[1][stored["x"][fullest], stored["y"][fullest]] == pytest.approx(stored["share"].max() / 0.07**2, 1e-4)
    assert toys.scores_table(run).columns["JS/floor"][-1] == 1
    assert "Table 2" in toys.scores_table(run).title


def test_a_cap_trades_efficiency_against_bias(smoke_run):
    run = Run(smoke_run("three_jet"))
    low, high = (weights.cap_effect(run, "mahambo_dctr", cap) for cap in weights.cap_range(run, "mahambo_dctr"))
    assert low["efficiency"] > high["efficiency"] and low["bias"] > 0.4
    assert high["bias"] == pytest.approx(0, abs=1e-9)
    assert len(weights.cap_tradeoff(run, "mahambo_dctr", 1.2).traverse(specs=hv.VLine)) == 1


def test_the_roc_curve_encloses_the_stored_auc(smoke_run, get_rows):
    run = Run(smoke_run("three_jet"))
    curve = get_rows(weights.roc(run), series="Elfs + DCTR")
    area = np.trapezoid(curve["truth kept"], curve["generated kept"])
    assert area == pytest.approx(run.record.variants["elfs_dctr"].diagnostics["classifier_auc"], abs=0.005)


def test_the_roc_curve_is_diagonal_for_equal_distributions_with_tied_weights(get_rows):
    log_weights = np.r_[np.zeros(900), np.linspace(0.1, 1, 100)]
    run = Mock(**{"record.variants": ["dctr"]})
    run.table.return_value = {"log_weight": np.tile(log_weights, 2), "truth": np.arange(2000) < 1000}
    curve = get_rows(weights.roc(run), series="DCTR")
    assert len(curve["truth kept"]) > 100
    np.testing.assert_allclose(curve["truth kept"], curve["generated kept"], atol=1e-6)


def test_the_extreme_weights_are_the_heaviest_even_where_an_observable_is_nan(write_run, get_rows, describe_plots):
    random = np.random.default_rng(0)
    values, axes = {name: random.normal(size=1000) for name in "amb"}, {name: Axis(name) for name in "amb"}
    truth, weight = Sample(dict(values), axes, np.ones(1000)), np.exp(values["m"] + values["b"])
    values["m"] = np.where(np.arange(1000) % 3, values["m"], np.nan)
    tables = {"weights dctr": {"log_weight": np.array([0, np.nan, 0.5]), "truth": np.array([True, False, False])}}
    run = write_run({"truth": truth, "dctr": Sample(values, axes, weight)}, tables=tables)
    figure = weights.extremes(run, "dctr", x="m")
    (plot,) = describe_plots(figure)
    assert (plot["x"]["label"], plot["y"]["label"]) == ("m", "b")
    assert np.isfinite([plot["x"]["limits"], plot["y"]["limits"]]).all()
    np.testing.assert_allclose(get_rows(figure, series="heaviest 1%")["weight"], np.sort(weight)[-10:], rtol=1e-6)
    assert weights.cap_effect(run, "dctr", 2) == {"efficiency": 0.5, "bias": 0}


def test_a_variant_has_one_name_in_every_figure_and_table(smoke_run, describe_plots):
    run, variant = Run(smoke_run("three_jet")), "mahambo_dctr_precisesiast"
    names = {
        *describe_plots(weights.distributions(run, [variant]))[0]["legend"],
        describe_plots(weights.cap_tradeoff(run, variant))[0]["title"],
        weights.weights_table(run, [variant]).columns["variant"][0],
        score_table(run, variants=[variant]).columns["variant"][0],
    }
    assert names == {"Mahambo + DCTR in Precisesiast"}


def test_toy_maps_keep_their_own_colour_scales(smoke_run, describe_plots):
    plots = describe_plots(toys.maps(Run(smoke_run("toys")), ["baseline", "dctr"]))
    scales = {plot["title"]: plot["layers"][0]["colour scale"] for plot in plots}
    assert scales["Truth"] == scales["Baseline"] == scales["DCTR"] and scales["Truth"][3] == DENSITIES
    assert scales["DCTR − truth"] == scales["Baseline − truth"] == ("LinearColorMapper", -5, 5, DEVIATIONS)


def test_each_feature_has_a_frame_and_each_broken_constraint_a_number(smoke_run):
    run = Run(smoke_run("two_jet"))
    assert len(parametrizations.coordinates(run, "mahambo").traverse(specs=hv.Overlay)) == 7
    table = parametrizations.violations_table(run, ["4mom", "precisesiast", "mahambo"]).columns
    assert [value > 0 for value in table["net pT [GeV]"]] == [True, True, False]
    assert [value > 0 for value in table["largest error of a mass [GeV]"]] == [True, False, False]


@pytest.mark.parametrize(("module", "study"), [(toys, "two_jet"), (parametrizations, "toys")])
def test_a_run_of_another_study_is_refused(smoke_run, module, study):
    for draw in module.FIGURES.values():
        with pytest.raises(SurrogateError):
            draw(Run(smoke_run(study)))
