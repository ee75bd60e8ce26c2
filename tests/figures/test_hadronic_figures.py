from types import SimpleNamespace

import numpy as np
import pytest

from surrogate_core.figures import hadronic
from surrogate_core.figures.contents import numbers
from surrogate_core.figures.style import colour
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.runs.scoring import Scorer

AXES = {"pt": Axis("pT", "GeV", 0, 2), "eta": Axis("η", "", -4, 4)}
ENERGIES = (1.0, 4.0)
AUCS = {
    ("whole", 1.0): (0.52, 0.01),
    ("floor", 1.0): (0.5, 0.02),
    ("whole", 4.0): (0.61, 0.03),
    ("floor", 4.0): (0.49, 0.04),
}
YIELDS = [
    (source, energy, quantity, name, scale * energy * value, scale * 0.01)
    for source, scale in (("training", 1.0), ("truth", 1.1), ("whole", 1.2))
    for energy in ENERGIES
    for quantity, name, value in (("count", "π⁰", 1.0), ("channel", "n π⁰", 0.1), ("channel", "Λ K⁰", 0.02))
]
DISTANCES = {
    "energy": [1.0, 1.0, 4.0, 4.0],
    "trained": [True, True, False, False],
    "variant": ["floor", "paper", "floor", "paper"],
} | {name: scale * np.array([0.1, 0.3, 0.2, 0.8]) for scale, name in enumerate(("px", "py", "pz", "E"), 1)}


def make_sample(energy, seed=0):
    random = np.random.default_rng(seed)
    return Sample({"pt": random.uniform(0, energy / 2, 2000), "eta": random.normal(size=2000)}, AXES, np.ones(2000))


@pytest.fixture(scope="module")
def run(write_run):
    def score_energies(writer):
        for energy in ENERGIES:
            Scorer(writer.path, make_sample(energy), "two-body", energy, energy == 1).add(
                "paper", make_sample(energy, 1)
            )
            scorer = Scorer(writer.path, make_sample(energy), energy=energy, trained=energy == 1)
            for variant in ("whole", "floor"):
                auc, error = AUCS[variant, energy]
                scorer.add(variant, make_sample(energy, 1), SimpleNamespace(auc=auc, error=error))

    columns = "source", "energy", "quantity", "name", "value", "error"
    tables = {"yields": dict(zip(columns, map(list, zip(*YIELDS, strict=True)), strict=True))}
    tables["two-body distances"] = DISTANCES
    return write_run({"truth": make_sample(1)}, "hadronic", tables, extend=score_energies, settings={"paper_steps": 1})


def test_each_auc_is_drawn_with_its_error_bar(run, describe_plots):
    (plot,) = describe_plots(hadronic.separation(run))
    bars, points = plot["layers"]
    assert plot["legend"] == ["Whole-event model", "Floor"]
    for (variant, energy), (auc, error) in AUCS.items():
        (row,) = np.flatnonzero((points["x"] == energy) & (np.array(points["fill_color"]) == colour(variant)))
        assert (points["y"][row], points["marker"][row]) == (auc, "triangle" if energy == 1 else "circle")
        line = list(bars["line_color"]).index(colour(variant))
        assert bars["ys"][line][bars["xs"][line] == energy][:2] == pytest.approx([auc - error, auc + error])
    assert plot["y"]["limits"][0] < 0.45 and plot["y"]["limits"][1] > 0.64


def test_distances_are_drawn_and_averaged_by_variant(run, get_rows):
    drawn = get_rows(hadronic.distances(run), series="Paper's flow", **{"y axis": "Wasserstein distance of pz [GeV]"})
    assert dict(zip(drawn["energy"], drawn["distance"], strict=True)) == pytest.approx({1: 0.9, 4: 2.4})
    assert hadronic.distance_table(run).columns["over the floor"] == pytest.approx([1, 4, 1, 3])


@pytest.mark.parametrize(
    ("draw", "panel", "value"), [(hadronic.yields, None, 1), (hadronic.channel_shares, "Λ K⁰", 0.02)]
)
def test_yields_are_drawn_against_energy_for_each_source(run, get_rows, draw, panel, value):
    for series, scale in (("Training events", 1), ("Held-out events", 1.1), ("Whole-event model", 1.2)):
        drawn = get_rows(draw(run), series=series, **({"panel": panel} if panel else {}))
        assert drawn["energy"].tolist() == [1, 4] and drawn["value"] == pytest.approx(
            scale * value * np.array(ENERGIES)
        )


def test_channels_stand_over_their_names_at_the_nearest_energy(run, describe_plots):
    (plot,) = describe_plots(hadronic.channels(run, 3.0))
    points, names = plot["layers"][1], plot["x"]["ticker"][2]
    drawn = [(names[round(x)], shade) for x, shade in zip(points["x"], points["fill_color"], strict=True)]
    assert plot["title"] == "4 GeV" and points["y"][drawn.index(("Λ K⁰", colour("whole")))] == pytest.approx(0.096)


def test_leading_spectra_are_the_truth_at_each_energy(run, get_rows):
    figure = hadronic.leading_spectra(run)
    for energy in ENERGIES:
        drawn = get_rows(figure, series=f"{energy:g} GeV", **{"x axis": "pT [GeV] of the leading particle"})
        expected = np.histogram(make_sample(energy).values["pt"], 40, (0, 2), density=True)[0]
        np.testing.assert_allclose(drawn["density"][::2], expected)
    assert set(numbers(hadronic.distributions(run, 1.2, "two-body")).columns["panel"]) == {"two-body, 1 GeV"}
