from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm, wasserstein_distance

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, bundled_sample, read_events, write_events
from surrogate_core.figures import hadronic as figures
from surrogate_core.flows.autoregressive import AutoregressiveConfig, AutoregressiveFlow
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples
from surrogate_core.metrics.memorization import check_memorization
from surrogate_core.models.hadronic import split as splitting
from surrogate_core.models.hadronic import training as training_module
from surrogate_core.models.hadronic.hyperparameters import HadronicConfig
from surrogate_core.models.hadronic.paper_flow import build_paper_examples, compute_validation_loss
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_observables import compute_leading_observables, get_leading_momenta
from surrogate_core.runs import Run
from surrogate_core.studies.hadronic import leading
from surrogate_core.studies.hadronic.settings import HadronicSettings
from surrogate_core.studies.hadronic.source import load_collision_model
from surrogate_core.studies.hadronic.study import HadronicStudy
from surrogate_core.studies.loading import load_model
from surrogate_core.studies.resuming import check_same_request


def fingerprints(events):
    return set(map(tuple, events.four_momenta()[events.offsets[1:] - 1]))


def split_events(events, test=None, unseen=False):
    return splitting.split_by_energy(events, test, HadronicConfig(test_share=0.2, scored_energies=3), 0, unseen)


def test_held_out_events_never_train_and_none_is_lost(geant4):
    events = geant4()[::20]
    division = split_events(events, unseen=True)
    parts = [fingerprints(part) for part in (division.training, *division.held_out.values())]
    assert sum(map(len, parts)) == len(set().union(*parts)) == len(events)
    for part in (division, splitting.select_high_energies(division, 9, unseen=True)):
        assert part.trained == part.held_out.keys() & set(splitting.get_beam_energies(part.training))
    assert len(division.held_out) == 2 * len(division.trained) == 6


def test_copies_of_an_event_stay_on_one_side(geant4):
    events = geant4(0.3, 8)[::30]
    division = split_events(events[np.arange(3 * len(events)) % len(events)])
    assert [len(part) for part in division.held_out.values()] == [3 * 17, 3 * 17]
    for part in division.held_out.values():
        assert not fingerprints(part) & fingerprints(division.training)
        assert len(fingerprints(part[:25]) & fingerprints(part[25:])) == 1  # the truth and the floor


def test_copies_of_a_validation_event_do_not_train(geant4, monkeypatch):
    events = geant4(0.3)[np.arange(600) % 200]
    sides = build_paper_examples(AutoregressiveFlow(AutoregressiveConfig(blocks=1, hidden=4)), events)
    assert [len(side.columns[0].unique(dim=0)) for side in sides] == [190, 10]

    build_split_examples, seen = training_module.build_split_examples, []
    monkeypatch.setattr(
        training_module, "build_split_examples", lambda *given: seen.extend(given[4]) or build_split_examples(*given)
    )
    training_module.fit_collisions(Collisions.from_events(events), Schedule(steps=1, rounds=1), hidden=(4, 4), layers=1)
    assert [len(set(rows % 200)) for rows in seen] == [10, 190]


def test_one_outlier_does_not_dominate_the_paper_flows_validation_loss():
    flow = AutoregressiveFlow(AutoregressiveConfig(blocks=1, hidden=4))  # the identity after its atanh
    latent = torch.randn(4000, 4, generator=torch.Generator().manual_seed(0))
    momenta, energy = latent.tanh(), torch.zeros(4000, 1)
    expected = -(norm.logpdf(latent) - np.log1p(-(momenta.numpy() ** 2))).sum(1).mean()
    momenta[0] = 2  # outside the support
    assert compute_validation_loss(flow, Examples(momenta, energy)) == pytest.approx(expected, abs=0.01)


def test_a_test_files_copies_of_training_events_are_not_scored(geant4, caplog):
    events = geant4(0.3)
    division = split_events(events[:2000], events[1996:])
    assert fingerprints(division.held_out[0.3]) == fingerprints(events[2000:])
    assert "4 test events are copies of training events" in caplog.text
    with pytest.raises(SurrogateError, match="500 of the 1,000 test events are also training events"):
        split_events(events[:2000], events[1500:2500])


def test_a_test_file_is_scored_inside_the_trained_range_only(geant4, caplog):
    division = split_events(geant4(0.3, 0.7)[::2], geant4(0.5, 0.7, 0.9)[1::2])
    assert list(division.held_out) == [0.3, 0.5, 0.7]
    assert division.trained == {0.3, 0.7}
    assert "1,250 test events lie outside" in caplog.text


def test_a_few_broken_events_are_reported_and_many_refused(geant4, caplog):
    events = geant4(0.1)
    pz = events.particles["pz"].copy()
    pz[3] += 0.05
    assert len(splitting.select_usable(replace(events, particles=events.particles | {"pz": pz}), "events")) == 2499
    assert "1 of the 2,500 events of `events` do not conserve" in caplog.text
    with pytest.raises(SurrogateError, match="List every outgoing particle"):
        splitting.select_usable(events.keep_particles(events.particles["pdg_id"] != 111), "events")
    with pytest.raises(SurrogateError, match="weighted"):
        splitting.select_usable(replace(events, columns={"weight": np.arange(2500.0)}), "events")


def test_distances_are_scipys_and_the_floor_is_that_of_two_samples(geant4):
    momenta = get_leading_momenta(Collisions.from_events(geant4(0.1)))
    parts = [compute_leading_observables(part) for part in np.split(momenta, 10)]
    assert leading.compute_distances(*parts[:2])["pz"] == pytest.approx(
        wasserstein_distance(momenta[:250, 3], momenta[250:500, 3]), rel=1e-4
    )
    between = np.mean([leading.compute_distances(a, b)["px"] for i, a in enumerate(parts) for b in parts[:i]])
    assert leading.compute_floor_distances(parts[0], 50, seed=0)["px"] == pytest.approx(between, rel=0.25)


def test_the_closeness_check_catches_a_replay_and_clears_the_model(geant4, model, training):
    copies = geant4(8)[:500]
    turned = replace(copies, particles=copies.particles | {"px": -copies.particles["py"], "py": copies.particles["px"]})
    replay = check_memorization(training, geant4(7.4), turned)
    assert replay.is_copying and np.median(replay.distances[1]) < 1e-5
    truth, generated = check_memorization(training, geant4(7.4), model.sample(np.full(2500, 7.4), seed=0)).distances
    assert np.median(generated) > 0.95 * np.median(truth) > 0.01


def test_the_four_files_go_to_their_parts(geant4, tmp_path):
    files = {
        "events": geant4(0.1, 0.5, 14)[::10],
        "test": geant4(0.3, 12)[::10],
        "two_body_events": splitting.select_two_body(geant4(0.3, 0.7)),
        "two_body_test": splitting.select_two_body(geant4(0.5)),
    }
    for name, events in files.items():
        write_events(tmp_path / f"{name}.parquet", events)
    study = HadronicStudy(tmp_path / "run", preset="smoke", **{n: str(tmp_path / f"{n}.parquet") for n in files})
    assert study.whole.held_out.keys() - study.whole.trained == {0.3, 12}
    assert len(study.two_body.held_out[0.5]) == len(files["two_body_test"])
    assert not fingerprints(study.whole.training) & fingerprints(Events.concatenate([*study.whole.held_out.values()]))


def test_the_training_file_is_refused_as_a_test_file(geant4, tmp_path):
    write_events(file := str(tmp_path / "events.parquet"), geant4(0.1))
    with pytest.raises(SurrogateError, match="training events would be scored"):
        HadronicStudy(tmp_path / "run", preset="smoke", events=file, test=file)


def test_a_run_samples_whole_events_at_any_energy_in_its_range(smoke_run, surrogate, tmp_path):
    run, out = smoke_run("hadronic"), tmp_path / "events.parquet"
    assert surrogate("sample", run, "-n", 300, "--energy", 1.65, "--energy", 24, "--out", out).code == 0
    collisions = Collisions.from_events(read_events(out))
    assert collisions.nominal_energy.tolist() == [1.65] * 300 + [24] * 300
    assert not np.any(list(collisions.violations().values()))

    pairs = tmp_path / "pairs.parquet"
    assert surrogate("sample", run, "-n", 50, "--energy", 1, "--variant", "kinematic", "--out", pairs).code == 0
    assert (read_events(pairs).counts == 4).all()
    for energy in ((), ("--energy", 31)):
        assert "0.1 to 30 GeV" in surrogate("sample", run, "-n", 5, *energy, "--out", tmp_path / "x.parquet").refusal()


def test_a_run_holds_every_figure_and_a_true_gradient(smoke_run):
    run = Run(smoke_run("hadronic"))
    nuclear_figures = {figures.plot_energy_shares, figures.plot_residual_nuclei}
    for draw in {*figures.FIGURES.values(), figures.channels, figures.distributions} - nuclear_figures:
        assert draw(run) is not None
    gradient = run.table("gradient")
    np.testing.assert_allclose(gradient["autograd"], gradient["finite difference"], rtol=1e-4)
    ensemble = run.comparison(f"two-body, {figures.ensemble_energies(run)[0]:g} GeV")
    assert len(ensemble.replicas("paper", "E")) == 10


def test_a_fit_in_memory_gives_the_events_and_verdict_of_the_study(smoke_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = sc.fit(read_events(bundled_sample("pion_proton")), preset="smoke", seed=0, progress=False)
    stored = load_model(smoke_run("hadronic"))
    assert not list(tmp_path.iterdir())
    first, second = (model.sample(200, seed=1, energy=[2, 20]) for model in (fitted, stored))
    np.testing.assert_array_equal(first.four_momenta(), second.four_momenta())
    assert fitted.verdict == stored.verdict
    assert "Interpolation between the trained energies is not tested" in str(fitted.verdict)
    assert fitted.cross_section_pb is None


@pytest.mark.parametrize("variant", ["whole", "kinematic", "paper"])
def test_a_format_1_variant_is_saved_and_loaded(stored_runs, tmp_path, variant):
    model = load_model(stored_runs / "hadronic", variant)
    model.save(tmp_path / "model")
    first, second = (source.sample(20, seed=1, energy=1) for source in (model, load_model(tmp_path / "model")))
    assert len(first) == 20
    np.testing.assert_array_equal(first.four_momenta(), second.four_momenta())
    with pytest.raises(SurrogateError, match=r"31 GeV is outside.*0\.1 to"):
        model.sample(1, seed=1, energy=31)


def test_the_papers_variant_samples_the_flow_of_each_energy_range(smoke_run, tmp_path):
    events = load_model(smoke_run("hadronic"), "paper").sample(200, seed=1, energy=[1, 20])
    write_events(tmp_path / "leading.parquet", events)
    events = read_events(tmp_path / "leading.parquet")
    assert events.columns["beam_energy"].tolist() == [1] * 200 + [20] * 200
    low, high = np.split(events.particles["pz"], 2)
    assert low.max() < 12 < high.max()
    with pytest.raises(SurrogateError, match="no whole collisions"):
        load_collision_model(smoke_run("hadronic"), "paper")


def test_a_run_from_before_the_nuclear_settings_is_replayed_but_not_resumed(stored_runs):
    record = Run(path := stored_runs / "hadronic").record
    settings = HadronicSettings.resolve(**record.settings).stored()
    check_same_request(path, record, "hadronic", settings, {})
    with pytest.raises(SurrogateError, match="Finish it with that release"):
        check_same_request(path, record.model_copy(update={"status": "interrupted"}), "hadronic", settings, {})
