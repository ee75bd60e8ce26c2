"""Cross-section tables, measurement files, elastic events and their mixture with inelastic ones."""

import numpy as np
import pytest
from scipy.stats import binomtest, ks_2samp, kstest

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, bundled_sample, read_events, write_events
from surrogate_core.flows.schedule import Schedule
from surrogate_core.models.hadronic.diagnostics import check_gradient
from surrogate_core.models.hadronic.regimes import tag_continuous_ranges
from surrogate_core.models.hadronic.training import fit_collisions
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable
from surrogate_core.physics.hadron_measurements import read_measurements
from surrogate_core.physics.hadron_observables import get_leading_momenta, measure_momentum_transfer
from surrogate_core.studies.hadronic.study import HadronicStudy

# Invented values in the PDG's layout.
ROWS = (
    " 1 0.50000 0.49 0.51 20.000 3.0E+00 3.0 20.0 20.0 AUTHOR 01 PR 1, 2\n 2 5.0 5.0 5.0 10.0 0.4 0.6 0 0 AUTHOR 02\n"
)
HEADER = "FORMAT(I5,1X,4F11.5,2F8.4,1X,2F6.1,A)\nPI- P --> P PI-\n0.139570 0.938270 0. 2\n2\n"


@pytest.fixture(scope="module")
def elastic():
    return read_events(bundled_sample("pion_proton_elastic"))


def compute_transfer(events):
    return measure_momentum_transfer(Collisions.from_events(events)).values["t"]


def test_a_compressed_table_reproduces_a_peak_and_a_step():
    energy = np.geomspace(0.03, 100, 4000)
    peak, step = 5 + 1 / ((energy - 0.2) ** 2 + 0.003), np.where(energy > 1, 20.0, 0)
    table = CrossSectionTable.from_dense_grid(energy, peak, step)
    values = table.interpolate(energy)
    assert len(table.energies_gev) < 150
    np.testing.assert_allclose(values.elastic, peak, rtol=3e-3)
    np.testing.assert_allclose(values.total, peak + step, rtol=3e-3)
    with pytest.raises(SurrogateError, match=r"No cross-section at 200 GeV: the table covers 0\.03 to 100"):
        table.interpolate([1, 200])


@pytest.mark.parametrize("text", ["{", '{"energies_gev": [2, 1], "elastic_mb": [1, 1], "inelastic_mb": [1, 1]}'])
def test_an_invalid_table_is_rejected(text):
    with pytest.raises(SurrogateError, match="Invalid metadata item 'cross_section_table'"):
        CrossSectionTable.from_metadata(Metadata(cross_section_table=text))


@pytest.mark.parametrize(
    "text", [ROWS, HEADER + ROWS, "# 1 2 3 4 5\n" + ROWS + "\n", "\ufeff" + ROWS.replace("\n", "\r\n")]
)
def test_measurements_are_read_with_or_without_a_header(text, tmp_path):
    (tmp_path / "a.dat").write_bytes(text.encode())
    np.testing.assert_allclose(read_measurements(tmp_path / "a.dat"), [[0.5, 5], [20, 10], [5, 0.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS.replace("20.000", "20,000"), "Invalid number '20,000' in column 'cross-section' at line 1"),
        (ROWS + "3 6.0 6.0", "Missing column 'maximum momentum' at line 3"),
        (HEADER, "has no data line"),
    ],
)
def test_invalid_measurements_are_rejected(text, message, tmp_path):
    (tmp_path / "a.dat").write_text(text)
    with pytest.raises(SurrogateError, match=message):
        read_measurements(tmp_path / "a.dat")


def test_the_momentum_transfer_is_twice_the_target_mass_times_its_recoil_energy(elastic):
    collisions = Collisions.from_events(elastic[::20])
    recoil = (collisions.momenta[:, 0] - collisions.mass)[collisions.pdg_id == 2212]
    np.testing.assert_allclose(compute_transfer(elastic[::20]), 2 * 0.938272 * recoil, rtol=1e-3, atol=1e-6)


def test_the_elastic_model_follows_a_discontinuity_at_unseen_energies(elastic):
    energy = Collisions.from_events(elastic).nominal_energy
    training = Collisions.from_events(elastic[np.isin(energy, (0.285, 0.4, 0.401, 0.5, 0.7, 0.701))])
    schedule = Schedule(steps=120, batch=512, learning_rate=0.015, rounds=1)
    model = fit_collisions(training, schedule, hidden=(16, 16), layers=1, handover=None)
    assert [regime.energies for regime in model.config.regimes] == [(0.285, 0.4), (0.401, 0.5, 0.7, 0.701)]
    for unseen in (0.34, 0.6):
        generated = model.sample(np.full(800, unseen), seed=0)
        assert ks_2samp(compute_transfer(generated), compute_transfer(elastic[energy == unseen])).pvalue > 1e-3


def test_the_end_of_a_rare_backward_peak_is_a_discontinuity(elastic):
    energy = Collisions.from_events(elastic).nominal_energy
    pair = Events.concatenate([elastic[energy == value] for value in (3.162, 3.163) for _ in range(5)])
    is_backward = compute_transfer(pair) > 3
    assert 0.005 < is_backward.mean() < 0.02
    assert not tag_continuous_ranges(Collisions.from_events(pair)).any()
    cut = Collisions.from_events(pair[~is_backward | (np.arange(len(pair)) < len(pair) // 2)])
    np.testing.assert_array_equal(tag_continuous_ranges(cut), cut.nominal_energy == 3.163)


def test_the_elastic_model_stays_within_the_momentum_transfers_of_its_training_events(elastic):
    events = elastic[-1600:]
    model = fit_collisions(Collisions.from_events(events), Schedule(steps=1), hidden=(8, 8), layers=1, handover=None)
    generated = compute_transfer(model.sample(np.full(2000, 27), seed=0))
    assert 0.3 < generated.max() < 1.2 * compute_transfer(events).max() < 3
    (row,) = check_gradient(model, [27], 16, seed=0)
    assert row["autograd"] == pytest.approx(row["finite difference"], rel=1e-4)


def test_random_directions_are_isotropic_and_lead_by_pt(elastic):
    collisions = Collisions.from_events(elastic[-800:])
    momenta = get_leading_momenta(collisions, direction_seed=0)
    assert kstest(momenta[:, 3] / np.linalg.norm(momenta[:, 1:], axis=1), "uniform", (-1, 2)).pvalue > 1e-3
    # At 0.1 GeV the proton has the higher energy in every event, but either particle can have the larger pT.
    slow = Collisions.from_events(elastic[:800])
    assert (get_leading_momenta(slow)[:, 0] > 0.9).all()
    assert 0.2 < (get_leading_momenta(slow, direction_seed=0)[:, 0] > 0.9).mean() < 0.8


def test_the_mixed_variant_follows_the_cross_sections(smoke_run, elastic, tmp_path):
    sc.load(smoke_run("hadronic"), "mixed").save(tmp_path / "model")
    model = sc.load(tmp_path / "model")
    for energy in (0.19, 20):
        expected = CrossSectionTable.from_metadata(elastic.metadata).interpolate(energy)
        assert model.get_cross_sections(energy) == expected
        collisions = Collisions.from_events(model.sample(2000, energy=energy, seed=1))
        is_elastic = (collisions.counts == 2) & (collisions.total(collisions.pdg_id == 2212) == 1)
        assert binomtest(is_elastic[:1000].sum(), 1000, expected.elastic / expected.total).pvalue > 1e-3
        assert not np.any(list(collisions.violations().values()))
    events = model.generator.sample([0.5, 25, 3] * 10, direction=[1, 0, 0], seed=1)
    assert Collisions.from_events(events).nominal_energy.tolist() == [0.5, 25, 3] * 10
    assert np.abs(events.incoming().particles["pz"]).max() < 1e-5
    assert [len(model.generator.sample([0.2], seed=seed)) for seed in range(6)] == [1] * 6


def test_a_model_without_a_table_refuses_to_state_cross_sections(stored_runs):
    with pytest.raises(SurrogateError, match="training events record none"):
        sc.load(stored_runs / "hadronic").get_cross_sections(1)


def test_elastic_and_inelastic_inputs_cannot_be_confused(geant4, elastic, tmp_path):
    write_events(inelastic_path := tmp_path / "inelastic.parquet", geant4(0.5))
    write_events(elastic_path := tmp_path / "elastic.parquet", elastic[:2000])
    with pytest.raises(SurrogateError, match="2,500 events of `elastic_events` are not elastic"):
        HadronicStudy(tmp_path / "a", preset="smoke", events=elastic_path, elastic_events=inelastic_path)
    with pytest.raises(SurrogateError, match="count that process twice"):
        HadronicStudy(tmp_path / "b", preset="smoke", events=elastic_path, elastic_events=elastic_path)


def test_fit_refuses_measurement_files(elastic):
    with pytest.raises(SurrogateError, match="`total_measurements` is a setting of `surrogate run hadronic` only"):
        sc.fit(elastic, total_measurements="total.dat", progress=False)


def test_measurements_are_stored_against_kinetic_energy(geant4, tmp_path):
    (tmp_path / "total.dat").write_text(ROWS)
    write_events(path := tmp_path / "events.parquet", geant4(0.5)[:500])
    run = HadronicStudy(tmp_path / "run", preset="smoke", events=path, total_measurements=tmp_path / "total.dat").run
    np.testing.assert_allclose(run.table("measurements")["energy"], [0.37954, 4.86238], rtol=1e-4)
    assert run.record.settings["total_measurements"] == "total.dat"
