import csv
import io
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from surrogate_core.runs import Run

MARKUP_NAME = r"=1+1 <img src=x onerror=alert(1)> $$\bad{x}$$"


def get_names(plots):
    return [entry.split(" · χ²")[0] for entry in plots[0]["legend"]]


def get_heights(plot, index=0):
    """Of each bin of a histogram's line."""
    lines = next(layer for layer in plot["layers"] if layer["glyph"] == "MultiLine")
    return np.array(lines["data"]["ys"][index][::2], float)


def test_controls_of_one_histogram(tab, server, smoke_run):
    shutil.copytree(smoke_run("two_jet"), server.directory / "jets")
    comparison = Run(server.directory / "jets").comparison()
    modification_times = {file: file.stat().st_mtime_ns for file in server.directory.rglob("*")}
    tab.open_url(server.get_url("histograms?run=jets&variant=mahambo"))
    upper, lower = tab.get_plots("histogram")
    assert (lower["x"], upper["log"], lower["y"]) == ("pT(W⁺) [GeV]", True, "ratio to truth")
    tab.expect_text("variant", "(best)")

    tab.select_option("x", "η(j₁)")
    tab.click_option("variant", "MinRep")
    plots = tab.get_plots("histogram")
    assert (get_names(plots), plots[1]["x"], plots[0]["log"]) == (["Truth", "MinRep", "Mahambo"], "η(j₁)", False)
    tab.assert_equals_fresh_load()
    tab.move_slider("bins", "ArrowRight")
    bin_count = len(get_heights(tab.get_plots("histogram")[0]))
    assert bin_count == 2 * len(get_heights(plots[0])) and tab.get_slider_title("bins") == f"Bins: {bin_count}"
    tab.click_option("scale", "Log")
    tab.enter_text("x_from", "0")
    upper, _ = tab.get_plots("histogram")
    assert upper["log"] and upper["xlim"][0] == pytest.approx(0, abs=0.03)
    tab.assert_equals_fresh_load()

    tab.select_option("cut", "pT(j₁)")
    tab.enter_text("cut_from", "40")
    tab.select_option("cut2", "η(j₂)")
    tab.enter_text("cut2_to", "1")
    truth = comparison.sample("truth")
    passing = truth.values["eta_j1"][(truth.values["pt_j1"] >= 40) & (truth.values["eta_j2"] <= 1)]
    tab.expect_text("histogram", f"Truth {len(passing):,} of {len(truth):,}")
    rows = csv.DictReader(io.StringIO(tab.download_file("histogram", "CSV").decode("utf-8-sig")))
    rows = [row for row in rows if row["variant"] == "Truth"]
    edges = np.array([float(row["low"]) for row in rows] + [float(rows[-1]["high"])])
    expected = np.histogram(passing, edges)[0] / len(passing) / np.diff(edges)
    np.testing.assert_allclose([float(row["density"]) for row in rows], expected)
    np.testing.assert_allclose(get_heights(tab.get_plots("histogram")[0])[expected > 0], expected[expected > 0])
    assert tab.download_file("histogram", "PDF").startswith(b"%PDF")
    assert tab.download_file("histogram", "PNG").startswith(b"\x89PNG")

    tab.click_point("scores", 2, 0)
    plots = tab.get_plots("histogram")
    assert plots[1]["x"] == "φ(W⁺) [rad]" and "Floor" in get_names(plots)
    tab.enter_text("x_to", "1")
    tab.assert_equals_fresh_load()
    assert tab.page.locator(".agreement .table").evaluate("table => table.scrollWidth <= table.clientWidth")

    tab.enter_text("cut_to", "many")
    tab.expect_text("notices", "'many' is not a number")
    expect(tab.page.locator(".cut2_to input")).to_have_value("1")
    with tab.expect_new_view():
        tab.page.go_back()
    expect(tab.page.locator(".cut_to input")).to_have_value("")
    assert tab.get_plots("histogram")[1]["xlim"][1] == pytest.approx(1, abs=0.03)
    assert {file: file.stat().st_mtime_ns for file in server.directory.rglob("*")} == modification_times


def test_maps_follow_every_control(tab, server, smoke_run):
    shutil.copytree(smoke_run("two_jet"), server.directory / "jets")
    tab.open_url(server.get_url("histograms?run=jets&variant=mahambo"))
    tab.click_option("view", "2-D")
    plots = tab.get_plots("plane")
    labels = [(plot["title"], plot["x"], plot["y"]) for plot in plots]
    assert labels == [(title, "Δη(j₁, j₂)", "Δφ(j₁, j₂) [rad]") for title in ("Truth", "Mahambo")]
    for plot in plots:  # the cut on ΔR leaves a hole
        percent = np.array(plot["layers"][0]["data"]["image"][0], float).reshape(30, 30)
        assert np.isnan(percent[:2, :2]).all() and np.nansum(percent[15:]) > np.nansum(percent[:15]) / 2 > 0
    tab.select_option("up", "ΔR(j₁, j₂)")
    tab.select_option("across", "pT(j₁)")
    tab.click_option("variant", "MinRep")
    changed = tab.get_plots("plane")
    assert (changed[0]["ylim"], changed[2]["x"]) == ([0, 8], "pT(j₁) [GeV]")
    maximum = np.nanmax([np.array(plot["layers"][0]["data"]["image"], float) for plot in changed])
    for plot in changed:
        assert plot["colour_bar"] == plot["layers"][0]["mapper"]
        assert plot["colour_bar"]["high"] == pytest.approx(maximum, rel=0.002)
    tab.assert_equals_fresh_load()
    tab.click_option("scale", "Log")
    assert {plot["layers"][0]["mapper"]["type"] for plot in tab.get_plots("plane")} == {"LogColorMapper"}
    tab.assert_equals_fresh_load()


def test_overlaid_runs_with_markup_in_their_names(tab, server, write_gaussian_run):
    write_gaussian_run(server.directory / "<b>first", variant=MARKUP_NAME, label=MARKUP_NAME)
    write_gaussian_run(server.directory / "second", seed=1)
    write_gaussian_run(server.directory / "foreign", data="b")
    tab.open_url(server.get_url("histograms?run=%3Cb%3Efirst&with=foreign"))
    tab.expect_text("notices", "foreign is not overlaid: it has other data than <b>first")
    upper, lower = plots = tab.get_plots("histogram")
    assert lower["x"].replace("\u200b", "") == f"{MARKUP_NAME} [GeV]" and "$$" not in lower["x"]
    assert get_names(plots)[1].startswith("=1+1 <img src=x")
    assert b"'=1+1" in tab.download_file("agreement", "CSV")
    tab.click_option("scale", "Linear")
    upper, _ = tab.get_plots("histogram")
    assert upper["ylim"][0] < get_heights(upper, 2).min() < 0

    expect(tab.page.locator(".with label")).to_have_text(["second"])
    tab.click_option("with", "second")
    tab.click_point("scores", 1, 0)
    plots = tab.get_plots("histogram")
    assert plots[1]["x"] == "side" and "model · second" in get_names(plots)
    tab.click_option("view", "Several")
    uncut = tab.get_plots("histograms")
    tab.select_option("cut", "side")
    tab.enter_text("cut_to", "-1")
    cut = tab.get_plots("histograms")
    assert cut[0]["title"] == cut[2]["title"] == "side ≤ -1"
    assert np.argmax(get_heights(cut[0])) < np.argmax(get_heights(uncut[0]))
    tab.click_option("observable", "side")
    assert len(tab.get_plots("histograms")) == 2
    tab.assert_equals_fresh_load()
    tab.enter_text("cut_to", "-100")
    tab.expect_text("histograms", "Truth 0 of 4,000")


def test_a_deleted_or_damaged_run_is_named_and_its_repair_is_noticed(tab, server, write_gaussian_run, tmp_path):
    for name in ("older", "shown"):
        write_gaussian_run(server.directory / name)
    tab.open_url(server.get_url("histograms"))
    expected = tab.get_plots("histogram")
    (server.directory / "shown").rename(tmp_path / "shown")
    tab.expect_text("notices", "There is no run 'shown'")
    expect(tab.page.locator(".card")).to_have_count(0)
    (tmp_path / "shown").rename(server.directory / "shown")
    for name, css_class in (("run.json", "notices"), ("comparisons/events/model.safetensors", "histogram")):
        file = server.directory / "shown" / name
        content = file.read_bytes()
        file.write_text("{")
        tab.expect_text(css_class, f"{file.name} is missing or damaged")
        file.write_bytes(content)
        tab.get_plots("histogram", lambda plots: plots == expected)
    tab.select_option("run", "older")


def test_the_default_run_is_the_newest_that_did_not_fail(tab, server, write_gaussian_run):
    write_gaussian_run(server.directory / "older", variant="kept")
    write_gaussian_run(server.directory / "newer", variant="lost", status="failed")
    tab.open_url(server.get_url("histograms"))
    assert "kept" in get_names(tab.get_plots("histogram"))
