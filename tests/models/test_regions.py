"""Yields, and samples of a region."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import surrogate_core as sc
from surrogate_core.events import Events, Metadata, Normalisation
from surrogate_core.metrics.bias import Calibration, measure_difference_ratios
from surrogate_core.metrics.yields import Fraction, estimate_yield
from surrogate_core.models.collider import latent_filter
from surrogate_core.models.collider import region as region_module
from surrogate_core.models.collider.proposal import GaussianMixture
from surrogate_core.models.collider.window import Window, iter_windows
from surrogate_core.physics.observables import Axis, Sample, collider_observables
from surrogate_core.physics.selection import Condition, Selection
from surrogate_core.studies.sampling import SampleRequest


def select(events, where):
    sample = collider_observables(events)
    return Selection.parse(where, sample.axes).apply(sample)


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    sizes = {"FIRST_LEVEL_POINTS": 6000, "LEVEL_POINTS": 3000, "INTEGRATION_POINTS": 20_000}
    for name, size in sizes.items():
        monkeypatch.setattr(region_module, name, size)
    monkeypatch.setattr("surrogate_core.models.collider.latent.ACCEPTANCE_PROPOSALS", 10_000)
    monkeypatch.setattr("surrogate_core.models.collider.window.GRADIENT_POINTS", 1500)
    monkeypatch.setattr(latent_filter, "MIN_VALIDATION_POINTS", 200)
    monkeypatch.setattr(latent_filter, "SCHEDULE", latent_filter.SCHEDULE.model_copy(update={"steps": 150}))


@pytest.fixture(scope="module")
def mixed(synthetic):
    """Two flows, one with two arrangements, trained so little that the cuts reject unequal parts of their events."""
    parts = synthetic.z_and_jets(1500), synthetic.z_and_jets(1000, lepton=13, seed=1), synthetic.z_and_jets(2000, 2)
    events = replace(Events.concatenate(parts), metadata=Metadata(cross_section_pb=10.0))
    model = sc.fit(events, preset="smoke", steps=2, classifier_steps=1, cuts="ptj=25 ptl=20", progress=False)
    return events, model, model.sample(100_000, seed=0)


@pytest.mark.parametrize("where", [["pt_j1>110", "eta_j1>0"], ["50<pt_j1<50.5"]])
def test_a_region_agrees_with_inclusive_events_that_were_cut(mixed, where):
    _, model, inclusive = mixed
    result, events, expected = model.yields(where), model.sample(4000, seed=1, where=where), select(inclusive, where)
    assert result.fraction * len(inclusive) == pytest.approx(len(expected), abs=4 * len(expected) ** 0.5)
    assert result.cross_section_pb == pytest.approx(result.fraction * model.cross_section_pb)
    assert events.metadata.normalisation == Normalisation(result.cross_section_pb, result.error_pb)
    actual = select(events, where)
    assert len(actual) == len(np.unique(actual.values["ht"] + 1j * actual.values["y_all"])) == 4000
    assert (events.weight == 1).all()
    for name in ("pt_j1", "eta_j1", "phi_j1", "m_all", "multiplicity", "pt_mu-"):
        samples = (np.nan_to_num(sample.values[name]) for sample in (actual, expected))
        assert stats.ks_2samp(*samples).pvalue > 1e-3, name


def test_a_yield_stands_beside_the_training_events_which_a_saved_model_lacks(mixed, tmp_path):
    events, model, _ = mixed
    result, accepted = model.yields("pt_j1>110, eta_j1>0"), events[model.cuts.only("user").contains(events)]
    assert result.training.total_count == len(accepted)
    assert result.training.event_count == len(select(accepted, "pt_j1>110, eta_j1>0"))
    assert result.training.cross_section_pb == pytest.approx(10 * result.training.event_count / len(events))
    assert result.error_pb >= abs(result.cross_section_pb - result.training.cross_section_pb) / 2
    assert not result.extrapolates
    model.save(tmp_path / "model")
    saved = sc.load(tmp_path / "model").yields("eta_j1>0 and pt_j1>110")
    assert (saved.cross_section_pb, saved.training) == (result.cross_section_pb, None)
    assert saved.error_pb > result.training.error_pb / 2


class GaussianMomenta:
    """A latent map to the momenta of an electron and a muon. The electron's px has the mean `shift`."""

    dimension, acceptance = 6, Fraction(1.0, 0.0)

    def __init__(self, shift=0.0):
        self.shift = shift

    def generate(self, z):
        momenta = self.compute_momenta(z.numpy().reshape(-1, 2, 3).copy())
        four_momenta = np.concatenate([np.linalg.norm(momenta, axis=2, keepdims=True), momenta], 2)
        return Events.from_momenta([11, 13], four_momenta, 0.0), np.arange(len(z)), np.ones(len(z), bool)

    def compute_momenta(self, momenta):
        momenta[:, 0, 0] += self.shift
        return momenta


def sample_region(latent, where, count):
    """The region, the observables of its events, and the latent points that the draw evaluated for each event."""
    torch.manual_seed(0)
    region = region_module.LatentRegion(latent, Selection.parse(where, ["pt_e-", "pt_mu-", "dphi_e-_mu-"]))
    sizes, generate = [], latent.generate
    latent.generate = lambda z: (sizes.append(len(z)), generate(z))[1]
    values = collider_observables(region.draw(count, 0)).values
    assert len(np.unique(values["pt_mu-"] + 1j * values["eta_mu-"])) == count
    return region, values, sum(sizes) / count


@pytest.mark.parametrize("width", [2e-3, 5e-5])
def test_a_thin_curved_shell_follows_its_analytic_distribution_at_a_cost_independent_of_its_width(width):
    region, values, cost = sample_region(GaussianMomenta(shift=1.5), f"1<pt_e-<{1 + width}", 10_000)
    expected = np.diff(stats.rice(1.5).cdf([1, 1 + width]))[0]
    assert region.fraction.value == pytest.approx(expected, abs=4 * region.fraction.error)
    assert region.fraction.error < 0.04 * expected
    assert stats.kstest(values["phi_e-"], stats.vonmises(1.5).cdf).pvalue > 1e-3
    assert stats.kstest(values["pt_e-"], stats.uniform(1, width).cdf).pvalue > 1e-3
    assert stats.kstest(values["pt_mu-"], stats.rayleigh.cdf).pvalue > 1e-3
    assert cost < 25


def test_a_window_at_the_kink_of_an_absolute_value_has_both_sides():
    region, values, cost = sample_region(GaussianMomenta(), "dphi_e-_mu->3.139, pt_e->1, pt_mu->1", 4000)
    assert region.fraction.value == pytest.approx((1 - 3.139 / np.pi) / np.e, abs=4 * region.fraction.error)
    assert np.mean(np.sin(values["phi_e-"] - values["phi_mu-"]) > 0) == pytest.approx(0.5, abs=0.03)
    assert stats.kstest(values["pt_mu-"] ** 2, stats.expon(1, 2).cdf).pvalue > 1e-3
    assert cost < 0.05 / region.fraction.value


class MomentaWithSpike(GaussianMomenta):
    """The electron's pT is 1 wherever the muon's pz exceeds 2.5, so that no move can reach those events."""

    def compute_momenta(self, momenta):
        rows = momenta[:, 1, 2] > 2.5
        momenta[rows, 0] /= np.linalg.norm(momenta[rows, 0, :2], axis=1, keepdims=True)
        return momenta


def test_a_spike_inside_a_window_is_not_lost():
    region, values, _ = sample_region(MomentaWithSpike(), "0.997<pt_e-<1.003", 1000)
    spike, continuum = stats.norm.sf(2.5), stats.norm.cdf(2.5) * np.diff(stats.rayleigh.cdf([0.997, 1.003]))[0]
    assert region.fraction.value == pytest.approx(spike + continuum, abs=4 * region.fraction.error)
    is_spike = values["pt_mu-"] * np.sinh(values["eta_mu-"]) > 2.5
    assert is_spike.mean() == pytest.approx(spike / (spike + continuum), abs=0.05)


def test_a_part_of_the_region_that_the_mixture_and_the_filter_miss_is_not_lost(monkeypatch):
    """The region is a ring. The mixture covers px > 0 alone, and the filter rejects py < 0."""
    one_sided = GaussianMixture.fit(torch.randn(2000, 6) + 2 * torch.eye(6)[0], torch.ones(2000))
    monkeypatch.setattr(GaussianMixture, "fit", lambda *_: one_sided)
    monkeypatch.setattr(latent_filter, "PROBABILITY_QUANTILE", 0.9)
    monkeypatch.setattr(
        latent_filter.LatentClassifier, "predict_probabilities", lambda _, z: (z[:, [1, 1]] > 0).float()
    )
    region, values, _ = sample_region(GaussianMomenta(), "pt_e->2", 3000)
    assert region.fraction.value == pytest.approx(np.exp(-2), abs=4 * region.fraction.error)
    assert stats.kstest(values["phi_e-"], stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3


def test_the_commands_serve_a_format_1_run(surrogate, stored_runs, tmp_path):
    run, where = stored_runs / "fit", ["--where", "pt_W+>60"]
    result = json.loads(surrogate("yields", run, *where, "--json").out)
    assert 0 < result["training"]["event_count"] < result["training"]["total_count"]
    assert 0 < result["error_pb"] < result["cross_section_pb"] < sc.Run(run).get_cross_section()
    assert surrogate("sample", run, *where, "-n", 50, "--out", tmp_path / "tail.lhe").code == 0
    events = sc.read_events(tmp_path / "tail.lhe")
    assert len(select(events, where[1])) == 50
    assert events.metadata.cross_section_pb == pytest.approx(result["cross_section_pb"], rel=1e-6)
    assert "Region: pt_W+>60." in events.metadata.provenance


def test_each_shard_of_a_large_region_has_the_same_cross_section(stored_runs, tmp_path, monkeypatch):
    monkeypatch.setattr("surrogate_core.models.chunks.CHUNK_EVENTS", 40)
    monkeypatch.setattr("surrogate_core.models.base.Model.integration_event_count", 4000)
    request = SampleRequest.create(stored_runs / "fit", 80, 0, None, (), "cpu", "eta_j1>0")
    paths = [tmp_path / f"{index}.parquet" for index in range(2)]
    for path, chunk in zip(paths, request.plan_chunks(), strict=True):
        request.write(path, [chunk])
    first, second = map(sc.read_events, paths)
    assert first.metadata.cross_section_pb == second.metadata.cross_section_pb
    assert first.metadata.cross_section_pb == pytest.approx(sc.Run(request.run).get_cross_section() / 2, rel=0.07)
    assert len(select(sc.read_events(paths), "eta_j1>0")) == 80


@pytest.mark.parametrize(
    ("study", "where", "message"),
    [
        ("fit", "m_j1j2>100", "Did you mean 'm_j1_j2'?"),
        ("fit", "pt_j1>100, pt_j1<50", "is empty"),
        ("fit", "multiplicity>3", "is empty"),
        ("toys", "x>0", "collider events"),
    ],
)
def test_an_invalid_or_empty_region_is_refused(surrogate, stored_runs, study, where, message):
    assert message in surrogate("yields", stored_runs / study, "--where", where).refusal()


def create_sample(rng, count, scale=1.0):
    return Sample({f"x{index}": rng.normal(0, scale, count) for index in range(8)}, {}, np.ones(count))


@pytest.mark.parametrize("kept_count", [0, 1000, 4000])
def test_the_errors_cover_a_model_that_half_follows_its_events_and_has_a_bias(kept_count):
    rng, selection, pulls = np.random.default_rng(0), Selection.parse("x0>1.5", ["x0"]), []
    expected = stats.norm.sf(1.5)
    calibration = Calibration(event_count=4000, effective_count=4000, difference_ratios=[(0.1, 5.0)])
    for _ in range(200):
        training = Sample({"x0": rng.normal(size=4000)}, {}, np.ones(4000))
        value = (selection.contains(training).mean() + expected) / 2 + rng.normal(0, 2.1 * (expected / 4000) ** 0.5)
        kept = training[:kept_count] if kept_count else None
        result = estimate_yield(selection, Fraction(value, 0), Normalisation(2.0), calibration, kept)
        pulls.append((result.cross_section_pb - 2 * expected) / result.error_pb)
    assert np.sqrt(np.mean(np.square(pulls))) == pytest.approx(1, abs=0.25)


def test_the_typical_bias_is_that_of_a_sample_of_known_size():
    """A model that is worth 10,000 independent events differs from 10,000 others by twice their variance."""
    rng = np.random.default_rng(1)
    pool = create_sample(rng, 10_000)
    table = measure_difference_ratios(create_sample(rng, 10_000), pool[rng.integers(10_000, size=60_000)])
    assert np.mean(table["difference_ratio"]) == pytest.approx(2, abs=0.6)


def test_a_smooth_model_has_a_smaller_error_than_its_events_in_a_tail():
    arguments = Selection.parse("x>3", ["x"]), Fraction(1e-3, 0), Normalisation(100.0)
    fields = {"event_count": 50_000, "effective_count": 5e4, "difference_ratios": [(0.1, 1)]}
    rough, smooth = (estimate_yield(*arguments, Calibration(**fields, is_smooth=flag), None) for flag in (False, True))
    assert rough.error_pb == pytest.approx(0.1 / 50**0.5, rel=0.01)
    assert 0.6 < smooth.error_pb / rough.error_pb < 0.85


def test_a_yield_says_when_it_extrapolates_or_has_no_error():
    arguments = Selection.parse("x>9", ["x"]), Fraction(1e-5, 1e-7), Normalisation(100.0)
    result = estimate_yield(
        *arguments, Calibration(event_count=50_000, effective_count=5e4, difference_ratios=[(0.1, 1)]), None
    )
    assert result.extrapolates
    assert str(result).startswith("x>9: 0.0010 ± 0.0014 pb")
    assert estimate_yield(*arguments, None, None).error_pb is None
    assert estimate_yield(*arguments, None, None, is_exact=True).error_pb == pytest.approx(1e-5)


def test_a_count_is_no_window():
    values = {"multiplicity": np.tile([3.0, 4.0], 500), "ht": np.linspace(50, 150, 1000)}
    sample = Sample(values, {name: Axis(name) for name in values}, np.ones(1000))
    selection = Selection((Condition("multiplicity", "==", 4), Condition("ht", ">", 100), Condition("ht", "<", 101)))
    assert list(iter_windows(selection, sample)) == [Window("ht", 100, 101)]
