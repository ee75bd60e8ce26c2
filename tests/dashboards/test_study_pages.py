import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from surrogate_core.figures.style import label
from surrogate_core.runs import Run


def test_parametrizations(tab, server, smoke_run):
    shutil.copytree(smoke_run("two_jet"), server.directory / "jets")
    tab.open_url(server.get_url("parametrizations?run=jets"))
    observables, rows = tab.get_plots("scores")[0]["ticks"]
    tab.click_point("scores", observables.index("pT(j₁)"), rows.index("MinRep"))
    upper, lower = tab.get_plots("histogram")
    assert lower["x"] == "pT(j₁) [GeV]" and [entry.split()[0] for entry in upper["legend"]] == ["Truth", "MinRep"]
    tab.click_option("variant", "Mahambo")
    tab.select_option("x", "η(j₁)")
    upper, lower = tab.get_plots("histogram")
    assert (lower["x"], len(upper["legend"])) == ("η(j₁)", 3)
    tab.expect_text("constraints", "Precisesiast")
    tab.assert_equals_fresh_load()

    tab.click_option("view", "Coordinates")
    assert len(tab.get_plots("coordinates")) == 7  # 3n − 2
    tab.select_option("flow", "MinRep")
    assert tab.get_plots("coordinates")[0]["legend"] == ["Truth", "MinRep"]
    tab.assert_equals_fresh_load()
    tab.click_option("view", "Scores")
    assert tab.get_plots("histogram") == [upper, lower] and "coordinates" not in tab.describe_page()["plots"]
    tab.click_point("scores", observables.index("pT(j₁)"), rows.index("MinRep"))
    assert tab.get_plots("histogram")[1]["x"] == "pT(j₁) [GeV]"


def test_weights(tab, server, smoke_run):
    shutil.copytree(smoke_run("two_jet"), server.directory / "jets")
    tab.open_url(server.get_url("weights?run=jets&weights=mahambo_dctr"))
    distribution, *_ = tab.get_plots("overview")
    assert distribution["log"] and len(distribution["legend"]) == 2
    expect(tab.page.locator(".card.tradeoff")).to_be_in_viewport(ratio=1)
    tab.move_slider("cap", "Home")
    table = Run(server.directory / "jets").table("weights mahambo_dctr")
    weights = np.exp(table["log_weight"][~table["truth"]].astype(float))
    kept = np.minimum(weights / weights.mean(), 0.5).mean()
    tab.expect_text("tradeoff", f"keeps {kept / 0.5:.1%} of the events and loses {1 - kept:.2%}")
    assert tab.get_slider_title("cap") == "Cap: 0.5 × the mean"
    tab.select_option("across", "η(W⁺)")
    tab.select_option("up", "η(j₁)")
    (extremes,) = tab.get_plots("extremes")
    assert (extremes["x"], extremes["y"]) == ("η(W⁺)", "η(j₁)")
    tab.select_option("weights", distribution["legend"][0])
    tab.click_option("variant", distribution["legend"][0])
    assert tab.get_plots("tradeoff")[0]["title"] == tab.get_plots("extremes")[0]["title"] == distribution["legend"][0]
    assert tab.get_plots("overview")[0]["legend"] == distribution["legend"][1:]
    tab.assert_equals_fresh_load()


def test_toys(tab, server, smoke_run):
    shutil.copytree(smoke_run("toys"), server.directory / "toys")
    run = Run(server.directory / "toys")
    tab.open_url(server.get_url("toys?run=toys&variant=baseline"))
    plots = tab.get_plots("maps")
    assert [plot["title"] for plot in plots] == ["Truth", "Baseline", "Baseline − truth"]
    tab.click_option("variant", label("dctr") + " (best)" * (run.record.best == "dctr"))
    assert tab.get_plots("maps")[-1]["title"] == "DCTR − truth"
    tab.assert_equals_fresh_load()

    mouse, start, end = tab.page.mouse, tab.get_point("maps", -1, -1), tab.get_point("maps", 1, 2)

    def drag_box():
        mouse.move(*start)
        mouse.down()
        mouse.move(*end, steps=3)
        mouse.up()
        return tab.get_plots("maps")

    # On a busy machine the first move can take over 300 ms, and Bokeh then sees a long press instead of a drag.
    for plot in tab.wait_until(drag_box, lambda zoomed: zoomed[0]["xlim"][1] < 2):
        assert plot["xlim"] + plot["ylim"] == pytest.approx([-1, 1, -1, 2], abs=0.15)
    mouse.dblclick(*start)
    tab.get_plots("maps", lambda reset: reset[-1]["xlim"] == plots[0]["xlim"])
    tab.expect_text("distances", "Table 2")
    tab.expect_text("distances", f"{run.comparison().record.variants['dctr'].extra['V']:.4f}")
    tab.click_option("view", "Latent")
    assert {plot["x"] for plot in tab.get_plots("latent")} == {"z₁"}
    tab.assert_equals_fresh_load()


def test_calorimeter_and_cross_section_views(tab, server, iron_run):
    shutil.copytree(iron_run.path, server.directory / "iron")
    tab.open_url(server.get_url("hadronic?run=iron&view=calorimeter"))
    assert tab.get_plots("pi0_share")[-1]["x"] == "π⁰ share of the energy"
    assert tab.get_plots("E_binding")[-1]["x"].startswith("invisible binding energy")
    charts = tab.get_plots("nuclei")
    assert [chart["x"] for chart in charts] == ["neutron number N"] * 3
    assert charts[0]["ylim"][1] >= iron_run.table("residual nuclei")["Z"].max()
    tab.select_option("view", "Cross-sections")
    (plot,), table = tab.get_plots("cross-sections"), iron_run.table("cross-sections")
    lines = [line for layer in plot["layers"] for line in layer["data"].get("ys", ())]
    for quantity in ("total", "elastic"):
        assert any(line == pytest.approx(table[quantity].tolist()) for line in lines)


def test_hadronic(tab, server, smoke_run):
    shutil.copytree(smoke_run("hadronic"), server.directory / "pions")
    run = Run(server.directory / "pions")
    records = [comparison.record for comparison in run.comparisons.values()]
    energies = [record.energy for record in records if record.group == "events" and record.energy]
    tab.open_url(server.get_url(f"hadronic?run=pions&energy={energies[-1]:g}"))
    high = tab.get_plots("right-histogram")[0]
    tab.move_slider("energy", "Home")
    low = tab.get_plots("right-histogram")[0]
    assert low["title"] == f"events, {energies[0]:g} GeV" and low["xlim"][1] < high["xlim"][1]
    assert "n π⁰" in tab.get_plots("channels")[0]["ticks"][0]
    tab.select_option("right", "charged particles")
    tab.select_option("left", "pT(leading baryon)")
    assert tab.get_plots("right-histogram")[1]["x"] == "charged particles"
    assert tab.get_plots("left-histogram")[1]["x"] == "pT(leading baryon) [GeV]"
    tab.assert_equals_fresh_load()
    tab.select_option("group", "two-body events")
    group, energy = tab.get_plots("left-histogram")[0]["title"].split(", ")
    assert group == "two-body" and tab.get_slider_title("energy").startswith(f"Beam: {energy}")
    tab.assert_equals_fresh_load()
    tab.select_option("view", "Distances by energy")
    tab.expect_text("means", "Mean distances")
    tab.select_option("view", "Multiplicities by energy")
    first, table = tab.get_plots("by-energy")[0], run.table("yields")
    is_model = (table["source"] == "whole") & (table["name"] == first["title"])
    lines = [line for layer in first["layers"] for line in layer["data"].get("ys", ())]
    assert any(line == pytest.approx(table["value"][is_model].tolist()) for line in lines)
    tab.select_option("view", "Channels by energy")
    tab.assert_equals_fresh_load()

    with tab.expect_new_view():
        tab.page.locator("nav").get_by_role("link", name="Histograms").click()
    tab.select_option("comparison", f"events, {energies[0]:g} GeV")
    assert tab.get_plots("histogram")[0]["xlim"] == low["xlim"]
    tab.assert_equals_fresh_load()


def test_fit_of_format_1(tab, server, stored_runs):
    for study in ("fit", "toys"):
        shutil.copytree(stored_runs / study, server.directory / study)
    tab.open_url(server.get_url("fit?run=toys&observable=pt_W%2B"))
    tab.expect_text("notices", "The run 'toys' has no fit. This page shows 'fit'.")
    tab.expect_text("verdict", "inconclusive")
    tab.expect_text("table-cuts", "pT(j) > 20 GeV")
    tab.click_option("observable", "η(W⁺)")
    tab.click_option("variant", "Floor")
    tab.select_option("cut", "pT(W⁺)")
    tab.enter_text("cut_from", "50")
    (upper,) = (plot for plot in tab.get_plots("cross-sections") if plot["y"] == "dσ/dη [pb]")
    assert len(upper["legend"]) == 3
    run = Run(server.directory / "fit")
    truth = run.comparison().sample("truth")
    is_counted = (truth.values["pt_W+"] >= 50) & (np.abs(truth.values["eta_W+"]) < upper["xlim"][1])
    lines = next(layer["data"] for layer in upper["layers"] if layer["glyph"] == "MultiLine")
    integral = np.trapezoid(np.array(lines["ys"][0], float), lines["xs"][0])
    assert integral == pytest.approx(run.get_cross_section() * is_counted.mean(), rel=0.01)
    tab.assert_equals_fresh_load()
