import dataclasses

import numpy as np
import pytest
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, bundled_sample, read_events, write_events
from surrogate_core.models.elsa import model as elsa_model
from surrogate_core.models.elsa.final_state import get_final_state
from surrogate_core.physics.kinematics import transverse_momentum
from surrogate_core.physics.observables import collider_observables
from surrogate_core.runs import Run
from surrogate_core.studies.catalog import get_settings_type
from surrogate_core.studies.jets.study import ThreeJetStudy
from surrogate_core.studies.loading import load_model
from surrogate_core.studies.sampling import sample_to_file
from surrogate_core.studies.toys.study import ToyStudy

VARIANTS = {
    "toys": "baseline augmented dctr laser laser_hmc laser_refiner",
    "two_jet": "baseline augmented dctr laser 4mom minrep precisesiast mahambo mahambo_dctr mahambo_rejection",
    "three_jet": "minrep precisesiast mahambo mahambo_dctr_mahambo mahambo_dctr_precisesiast mahambo_dctr "
    "elfs elfs_dctr elfs_laser mahambo_laser mahambo_pullback mahambo_rejection mahambo_refiner",
}


@pytest.fixture(scope="module")
def events():
    return read_events(bundled_sample("w2j"))[:2000]


@pytest.mark.parametrize("study", VARIANTS)
def test_the_best_variant_is_the_best_on_validation_events(smoke_run, study):
    run = Run(smoke_run(study))
    assert list(run.record.variants) == VARIANTS[study].split()
    assert set(run.comparison().record.variants) == {"truth", "floor", *run.record.variants}
    judged = {name: item.diagnostics.get("validation_score") for name, item in run.record.variants.items()}
    physical = [name for name in judged if study == "toys" or name.startswith(("minrep", "mahambo"))]
    assert run.record.best == min((name for name in physical if judged[name] is not None), key=judged.get)
    assert not any(judged.get(name) for name in ("dctr", "laser_hmc", "mahambo_dctr", "mahambo_laser"))


@pytest.mark.parametrize("variant", VARIANTS["toys"].split())
def test_toy_variants_sample_by_their_seed(smoke_run, variant):
    model = load_model(smoke_run("toys"), variant)
    first, again, other = (model.draw(37, seed) for seed in (1, 1, 2))
    assert list(first) == ["x", "y", "weight"][: 3 if variant == "dctr" else 2]
    assert len(first["x"]) == 37
    np.testing.assert_array_equal(first["x"], again["x"])
    assert not np.isin(first["x"], other["x"]).any()


@pytest.mark.parametrize(("study", "variant"), [(s, v) for s in ("two_jet", "three_jet") for v in VARIANTS[s].split()])
def test_jet_variants_sample_inside_the_cuts(smoke_run, study, variant):
    model = load_model(smoke_run(study), variant)
    drawn = model.draw(200, 0)
    values, momenta = collider_observables(drawn).values, drawn.dense(drawn.four_momenta())
    assert len(drawn) == 200
    assert values["pt_j2"].min() > 20 and values["dr_j1_j2"].min() > 0.4 and np.abs(values["eta_j1"]).max() < 6
    assert list(drawn.columns) == ["weight"] * ("dctr" in variant)
    coordinates = model.spec.parametrization
    assert (transverse_momentum(momenta.sum(1)).max() < 1e-2) == (coordinates in ("minrep", "mahambo"))
    assert (drawn.particles["mass"].min() < 0) == (coordinates == "4mom")


def test_the_weight_is_differentiable_through_generate_decode_and_encode(smoke_run):
    model = load_model(smoke_run("three_jet"), "mahambo_laser")
    assert (model.spec.parametrization, model.spec.classifier_parametrization) == ("mahambo", "elfs")
    model.generator.double(), model.classifier.double()
    z = torch.randn(12, 10, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    z = z[model.compute_log_weight(z).isfinite()][:3].requires_grad_()
    assert torch.autograd.grad(model.compute_log_weight(z).sum(), z)[0].abs().min() > 0
    assert torch.autograd.gradcheck(model.compute_log_weight, z, atol=1e-7)


def test_laser_makes_unweighted_points_with_the_density_of_dctr(tmp_path):
    sizes = {"classifier_steps": 600, "classifier_hidden": 32, "generated_events": 10_000, "flow_steps": 80}
    study = ToyStudy(tmp_path / "run", preset="smoke", toy="gaussians", **sizes)
    study.flow("baseline")
    study.dctr("dctr", "baseline")
    study.laser("laser", "dctr", "rejection")
    points = {name: load_model(study.run, name).draw(20_000, 0) for name in ("baseline", "dctr", "laser")}
    inner = {name: np.average(np.hypot(p["x"], p["y"]) < 2, weights=p.get("weight")) for name, p in points.items()}
    assert inner["laser"] == pytest.approx(inner["dctr"], abs=0.015)
    assert inner["laser"] < inner["baseline"] - 0.1
    with pytest.raises(SurrogateError, match="made by `dctr`"):
        study.laser("other", "baseline")
    with pytest.raises(SurrogateError, match="no variant 'typo'"):
        study.dctr("other", "typo")

    study.flow("baseline", extra_dimensions=1)  # an edited cell: the weights belonged to the old flow
    assert list(study.run.record.variants) == ["baseline"]
    assert set(study.run.comparison().record.variants) == {"truth", "floor", "baseline"}


def test_weighted_events_of_unknown_beams_with_the_papers_methods(tmp_path, events):
    weighted = dataclasses.replace(events, columns={"weight": np.linspace(1, 3, len(events))}, metadata=Metadata())
    write_events(tmp_path / "bare.parquet", weighted)
    study = ThreeJetStudy(tmp_path / "run", preset="smoke", events=tmp_path / "bare.parquet", methods="paper")
    study.flow("mahambo", "mahambo")
    study.dctr("weighted", "mahambo", "minrep")
    run = study.finish()
    assert run.record.best == "mahambo"
    assert any("beam energies are unknown" in line for line in run.record.summary)
    assert study.trainer.training.weight.std() > 0.5


def test_events_that_the_parametrizations_cannot_describe_are_refused(events):
    mass, px = events.particles["mass"], events.particles["px"]
    errors = {
        "different final states": Events.concatenate([events, read_events(bundled_sample("w3j"))[:10]]),
        "masses that vary": dataclasses.replace(events, particles=events.particles | {"mass": mass * (1 + (px > 0))}),
        "do not balance": dataclasses.replace(events, particles=events.particles | {"px": px + 5}),
        "not positive": dataclasses.replace(events, columns={"weight": np.linspace(-1, 9, len(events))}),
    }
    for words, faulty in errors.items():
        with pytest.raises(SurrogateError, match=f"{words}.*`fit`"):
            get_final_state(faulty)


@pytest.mark.parametrize("typed", ["MinRep, 4-Mom", "minrep 4mom", "[minrep,4mom,minrep]", ["minrep", "4mom"]])
def test_parametrizations_may_be_named_as_the_paper_writes_them(typed):
    assert get_settings_type("two_jet").resolve(generators=typed).generators == ["minrep", "4mom"]


def test_an_unknown_parametrization_is_refused_with_the_choices():
    with pytest.raises(SurrogateError, match=r"classifier.*mahambo, elfs"):
        get_settings_type("three_jet").resolve(classifier="elves")


@pytest.mark.parametrize("study", VARIANTS)
def test_only_the_paper_preset_announces_its_time(study):
    assert "hours" in get_settings_type(study).resolve(preset="paper").forecast()
    assert get_settings_type(study).resolve(preset="standard").forecast() is None


@pytest.mark.parametrize(("study", "variant"), [(s, v) for s in VARIANTS for v in VARIANTS[s].split()])
def test_a_format_1_variant_is_saved_and_loaded(stored_runs, tmp_path, study, variant):
    model = load_model(stored_runs / study, variant)
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    first, second = (source.sample(20, seed=1) for source in (model, loaded))
    np.testing.assert_equal(*(sample if study == "toys" else sample.particles for sample in (first, second)))
    assert (loaded.cuts, loaded.cross_section_pb) == (model.cuts, model.cross_section_pb)
    if study != "toys":
        assert loaded.cuts.min_pt(21) == 20
        is_balanced = model.spec.parametrization in ("minrep", "mahambo")
        assert (first.incoming().counts == 2 * is_balanced).all()


@pytest.mark.parametrize(("variant", "chunk_events"), [("mahambo_dctr", 40), ("mahambo_laser", 70)])
def test_weights_and_chains_carry_the_files_cross_section(stored_runs, tmp_path, monkeypatch, variant, chunk_events):
    monkeypatch.setattr("surrogate_core.models.chunks.CHUNK_EVENTS", chunk_events)
    run, is_weighted = Run(stored_runs / "three_jet"), variant == "mahambo_dctr"
    expected = pytest.approx(run.record.data["events"].metadata.cross_section_pb, rel=1e-5)
    events = load_model(run, variant).sample(70, seed=1)
    assert events.metadata.cross_section_pb == expected
    assert (np.ptp(events.weight) > 0) == is_weighted
    for suffix in ("parquet", "hepmc", "lhe"):
        out = tmp_path / f"events.{suffix}"
        sample_to_file(run, 70, out, seed=1, variant=variant) if is_weighted else write_events(out, events)
        written = read_events(out)
        assert written.metadata.cross_section_pb == expected
        np.testing.assert_allclose(written.weight / written.weight.sum(), events.weight / events.weight.sum(), 1e-5)

    # A shower takes the mean weight where IDWTUP is 4, and the header's XSECUP where it is 3.
    text = out.read_text()
    beams, process = (line.split() for line in text.split("<init>\n")[1].splitlines()[:2])
    assert float(process[0]) == expected
    assert beams[8] == ("4" if is_weighted else "3")
    if is_weighted:
        assert np.mean([float(block.split()[2]) for block in text.split("<event>")[1:]]) == expected


def test_a_random_subset_keeps_the_cross_section_and_passes_the_cuts(smoke_run):
    model, events = load_model(smoke_run("two_jet")), read_events(bundled_sample("w2j"))
    assert model.cross_section_pb == events.metadata.cross_section_pb
    assert model.cuts.contains(events).all()


def test_chains_that_fail_the_mixing_test_are_thinned_further_or_refused(stored_runs, monkeypatch):
    model, sample_chains, thinnings = load_model(stored_runs / "toys", "laser_hmc"), elsa_model.sample_chains, []

    def fail_below_min_thinning(target, count, settings, rng, thin, progress):
        thinnings.append(thin)
        chains = sample_chains(target, count, settings.model_copy(update={"fresh_proposals": 0}), rng)
        return chains._replace(failure="The chains have not mixed." if thin < min_thinning else None)

    monkeypatch.setattr(elsa_model, "sample_chains", fail_below_min_thinning)
    min_thinning = model.spec.thin + 1
    assert len(model.sample(10, seed=0)["x"]) == 10
    assert thinnings == [model.spec.thin, 8 * model.spec.thin]
    min_thinning = 1000
    with pytest.raises(SurrogateError, match=r"not mixed.*rejection"):
        model.sample(10, seed=0)
