"""Figures as plain HoloViews objects: rendered, combined, restyled and updated by HoloViews itself."""

import gc
import re
from pathlib import Path

import holoviews as hv
import numpy as np
import panel as pn
import pytest
from bokeh.document import Document
from bokeh.models import GridPlot
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from surrogate_core.figures import ratio_grid, ratio_plot, show
from surrogate_core.figures.frames import Line, frame, get_frames, get_structure, lines, split_stacks
from surrogate_core.figures.notebook import register_formatter
from surrogate_core.figures.overlay import Pick, overlay_plot, planes
from surrogate_core.figures.paper import render
from surrogate_core.figures.style import INK, colour
from surrogate_core.physics.observables import Axis, Sample

DOCS = Path(__file__).parents[2] / "docs" / "figures.md"
AXES = {
    "pt": Axis("pT", "GeV", 0, 200, log=True),
    "eta": Axis("η", "", -3, 3),
    "kind": Axis("$$kind$$ {0}", integer=True, categories=("a", "b")),
}


@pytest.fixture(scope="module")
def run(write_run):
    random = np.random.default_rng(0)

    def make_sample(scale, **columns):
        values = {"pt": random.exponential(30 * scale, 3000), "eta": random.normal(0, scale, 3000)}
        return Sample(values | {"kind": random.integers(2, size=3000).astype(float)}, AXES, np.ones(3000), **columns)

    return write_run(
        {"truth": make_sample(1), "flow": make_sample(1.1), "dctr": make_sample(0.6, replica=np.arange(3000) % 3)}
    )


def test_holoviews_renders_a_figure_with_its_data_legend_and_hover(run, describe_plots):
    upper, lower = describe_plots(ratio_plot(run, "pt", ["flow"]))
    chi2 = run.comparison().record.variants["flow"].chi2["pt"]
    assert upper["legend"] == ["Truth", f"Flow · χ²/ndf {chi2:.2f}"] and upper["has hover"] and lower["has hover"]
    assert upper["layers"][1]["line_color"] == [INK, colour("flow")]
    assert (upper["y"]["label"], lower["x"]["label"]) == ("normalised [1/GeV]", "pT [GeV]")
    truth, flow = (
        np.histogram(run.comparison().sample(name).values["pt"], 40, (0, 200))[0] for name in ("truth", "flow")
    )
    np.testing.assert_allclose(upper["layers"][1]["ys"][1][::2][flow > 0], flow[flow > 0] / 3000 / 5)
    np.testing.assert_allclose(lower["layers"][1]["ys"][1][:40:2], flow[:20] / truth[:20])


def test_a_figure_takes_an_overlay_and_options(run, describe_plots):
    figure = ratio_grid(run, ["pt", "eta", "kind"], ["flow"], columns=2) * hv.Curve([(1, 2), (3, 4)], label="mine")
    plots = describe_plots(figure)
    assert len(plots) == 6 and plots[0]["legend"][::2] == ["Truth", "mine"] and plots[0]["has hover"]
    assert plots[0]["y"]["log"] and plots[0]["x"]["limits"] == (0, 200)
    assert plots[0]["layers"][-1]["y"].tolist() == [2, 4]
    restyled = get_frames(figure)[0].opts(title="Mine", logy=False, xlim=(10, 20), width=555)
    (plot,) = describe_plots(restyled)
    assert (plot["title"], plot["y"]["log"], plot["x"]["limits"]) == ("Mine", False, (10, 20))
    assert (hv.render(restyled).width, hv.render(restyled).sizing_mode) == (555, "fixed")


def test_a_grid_links_each_ratio_panel_to_its_own_histogram_alone(run):
    root = pn.pane.HoloViews(ratio_grid(run, ["pt", "eta"]), linked_axes=False).get_root(Document())
    plots = {(row, column): plot for plot, row, column, *_ in root.select_one({"type": GridPlot}).children}
    assert plots[0, 0].x_range is plots[1, 0].x_range and plots[0, 1].x_range is plots[1, 1].x_range
    assert len({plot.x_range for plot in plots.values()}) == 2 and len({plot.y_range for plot in plots.values()}) == 4


def test_a_grid_splits_into_its_plots(run, get_rows):
    stacks = split_stacks(ratio_grid(run, list(AXES), columns=2))
    assert [len(get_frames(stack)) for stack in stacks] == [2, 2, 2]
    assert [get_rows(stack, variant="Truth")["x axis"][0] for stack in stacks] == ["pT [GeV]", "η", AXES["kind"].label]


def make_ratio_plots(run):
    yield ratio_plot(run, "pt", ["flow"])
    yield ratio_plot(run, "kind")
    yield ratio_plot(run, "eta", ["dctr"], log=True, limits=(-1, 1))
    yield overlay_plot([Pick(run.comparison(), "flow", origin) for origin in "ab"], "pt")  # dashes differ
    yield ratio_plot(run, "eta", [])


def make_planes(run):
    for variant, x, y in (("flow", "pt", "eta"), ("dctr", "eta", "kind")):
        yield planes([Pick(run.comparison(), variant)], x, y)


@pytest.mark.parametrize("make_figures", [make_ratio_plots, make_planes])
def test_an_update_in_place_draws_what_a_fresh_render_does(run, describe_plots, make_figures):
    first, *others = make_figures(run)
    pipe = hv.streams.Pipe(first)
    plot = hv.renderer("bokeh").get_plot(hv.DynamicMap(lambda data: data, streams=[pipe]))
    for figure in others:
        assert get_structure(figure) == get_structure(first)
        pipe.send(figure)
        np.testing.assert_equal(describe_plots(plot.state), describe_plots(figure))


def test_no_update_is_skipped_when_memory_is_reused():
    def make_figure(value):
        gc.collect(0)
        return frame(lines([Line("", [0, 1], [value, value], INK)]), hv.HLine(value), hv.Curve([value]))

    pipe = hv.streams.Pipe(make_figure(0))
    plot = hv.renderer("bokeh").get_plot(hv.DynamicMap(lambda data: data, streams=[pipe]))
    for value in range(1, 20):
        pipe.send(make_figure(value))
        sources = [renderer.data_source.data for renderer in plot.state.renderers if hasattr(renderer, "data_source")]
        assert [sources[0]["ys"][0][0], sources[1]["y"][0]] == [value, value]


def test_a_logarithmic_colour_scale_is_another_structure(run, describe_plots):
    linear, log = (planes([Pick(run.comparison(), "flow")], "pt", "eta", log=log) for log in (False, True))
    assert get_structure(linear) != get_structure(log)
    kind, low, _, _ = describe_plots(log)[1]["layers"][0]["colour scale"]
    assert (kind, low) == ("LogColorMapper", pytest.approx(100 / 3000))


def test_tex_and_braces_in_labels_stay_text(describe_plots):
    text = AXES["kind"].label
    (plot,) = describe_plots(frame(lines([Line("", [0, 1], [0, 1], INK)]), x=text, title=text))
    for drawn in (plot["title"], plot["x"]["label"]):
        assert "$$" not in drawn and drawn.replace("\N{ZERO WIDTH SPACE}", "") == text


def test_an_antiparticle_has_an_overline_on_paper():
    figure = frame(lines([Line("t̄", [0, 1], [0, 1], INK)]), x="m(t̄)", y="η(t̄)", title="t̄")
    texts = " ".join(re.findall("<!-- (.*) -->", render(figure, "svg").decode()))
    assert "m(t\N{COMBINING OVERLINE})" in texts and "\N{COMBINING MACRON}" not in texts


@pytest.fixture
def shell():
    shell = InteractiveShell.instance()
    register_formatter()
    yield shell
    InteractiveShell.clear_instance()


def test_a_notebook_shows_our_figures_as_pictures_and_leaves_others_alone(run, shell):
    own = hv.Curve([1, 2]) * hv.Scatter([2, 1])
    for item in (own, own + own):
        assert list(shell.display_formatter.format(item)[0]) == ["text/plain"]
    assert hv.render(own).width == 300
    for figure in (ratio_plot(run, "pt"), ratio_plot(run, "pt") * hv.Curve([1, 2])):
        assert shell.display_formatter.format(figure)[0]["image/png"].startswith("iVBORw0KGgo")


def test_show_falls_back_to_bokeh_for_an_element_that_a_picture_cannot_hold(run, shell):
    with capture_output() as captured:
        show(ratio_plot(run, "pt") * hv.Spikes([50]))
    assert captured.outputs[0].data["text/html"].startswith("<iframe srcdoc=")


def test_the_example_of_the_docs_draws_with_legend_and_hover(run, describe_plots):
    example = re.findall(r"```python\n(.*?)```", DOCS.read_text().partition("## Adding a figure")[2], re.DOTALL)[0]
    namespace = {}
    exec(example, namespace)
    figure = namespace["wasserstein_distances"](run)
    (plot,) = describe_plots(figure)
    scores = run.comparison().scores
    assert plot["legend"] == ["Flow", "DCTR"] and plot["has hover"]
    assert plot["layers"][0]["ys"][1].tolist() == [scores["dctr"].wasserstein[name] for name in AXES]


def test_a_frame_of_plain_elements_draws_on_the_page_and_on_paper(describe_plots):
    figure = frame(hv.Curve([0, 2], label="curve"), hv.Scatter([2, 1], label="dots"), hv.VLine(0.5), x="x")
    (plot,) = describe_plots(figure)
    assert plot["legend"] == ["curve", "dots"] and plot["has hover"]
    assert b"dots" in render(figure.opts(logy=True, xlim=(None, None)), "svg")
