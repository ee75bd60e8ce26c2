from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import vector
from particle import pdgid
from scipy.stats import mannwhitneyu

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import bundled_sample, read_events
from surrogate_core.flows.storage import load_model, save_model
from surrogate_core.models.nuclear import fitting
from surrogate_core.models.nuclear import generator as generator_module
from surrogate_core.models.nuclear.config import NuclearConfig
from surrogate_core.models.nuclear.emission import Emission
from surrogate_core.models.nuclear.examples import Sequences, encode_emissions, replay_states
from surrogate_core.models.nuclear.fitting import fit_nuclear, sample_examples
from surrogate_core.models.nuclear.generator import NuclearGenerator
from surrogate_core.models.nuclear.hyperparameters import NuclearHyperparameters
from surrogate_core.models.nuclear.imbalance import ZERO_SCALE, EnergyImbalance
from surrogate_core.models.nuclear.kinematics import Frame, TwoBodyDecay, compute_momentum
from surrogate_core.models.nuclear.refiner import (
    COUNT_OBSERVABLES,
    MAX_COUNTED_SPECIES,
    Refiner,
    RefinerSpec,
    compute_event_features,
)
from surrogate_core.models.nuclear.state import create_state
from surrogate_core.models.nuclear.strangeness import StrangenessLimits
from surrogate_core.models.stages import Stages
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.refine.classifier import Classifier, ClassifierConfig

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
HYPERPARAMETERS = NuclearHyperparameters(steps=200, batch=512, hidden=48, layers=2)
FLOAT32_TOLERANCE = 5e-6  # in GeV, for momenta up to 30 GeV
IRON_55, IRON_56 = 1000260550, 1000260560
IRON_55_THRESHOLD = 8.455  # its measured α separation energy in MeV


@pytest.fixture(scope="module")
def events():
    return read_events(bundled_sample("pion_iron"))


@pytest.fixture(scope="module")
def collisions(events):
    return Collisions.from_events(events)


@pytest.fixture(scope="module")
def generator(events, collisions):
    return fit_nuclear(Stages(0), "nuclear", collisions, Collisions.from_events(events[::20]), HYPERPARAMETERS)


@pytest.fixture(scope="module")
def separating_generator(events, collisions):
    """With the decision and the refiner that only light nuclei get by default."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "MAX_LIGHT_SYSTEM_BARYON_NUMBER", 56)
        hyperparameters = HYPERPARAMETERS.model_copy(update={"steps": 60})
        return fit_nuclear(Stages(0), "nuclear", collisions, Collisions.from_events(events[::20]), hyperparameters)


@pytest.fixture(scope="module")
def generated(generator):
    return generator.sample(np.geomspace(1, 30, 1500), seed=1)


def compute_imbalances(events):
    """(6, events): outgoing minus incoming four-momentum, charge and baryon number, independently of the product."""
    particles = events.particles
    momenta = vector.array({name: particles[name].astype(float) for name in ("px", "py", "pz", "mass")})
    ids, index = np.unique(particles["pdg_id"], return_inverse=True)
    charge = np.array([pdgid.charge(pdg_id) for pdg_id in ids.tolist()], float)
    baryon_number = np.sign(ids) * [pdgid.A(pdg_id) or pdgid.is_baryon(pdg_id) for pdg_id in ids.tolist()]
    columns = momenta.E, momenta.px, momenta.py, momenta.pz, charge[index], baryon_number[index]
    return np.array([np.bincount(events.event_index, particles["status"] * column) for column in columns])


def test_events_conserve_everything_up_to_the_simulators_energy_imbalance(events, generated):
    energy, *others = compute_imbalances(generated)
    simulated = compute_imbalances(events)[0]
    assert np.abs(others).max() < FLOAT32_TOLERANCE
    assert simulated.min() <= energy.min() < energy.max() <= simulated.max()
    assert np.median(energy[:300]) == pytest.approx(np.median(simulated[:300]), abs=1e-5)


def test_exact_energy_conserves_it_to_rounding(events):
    sample = Collisions.from_events(events[::10])
    hyperparameters = HYPERPARAMETERS.model_copy(update={"steps": 20, "exact_energy": True})
    generator = fit_nuclear(Stages(0), "nuclear", sample, sample, hyperparameters)
    assert np.abs(compute_imbalances(generator.sample(np.full(200, 7.0), seed=0))).max() < FLOAT32_TOLERANCE


def test_the_imbalance_is_limited_to_one_mev():
    imbalance = EnergyImbalance(energies=(1, 2), quantiles=((0, 0), (0.5, 0.5)))
    values = imbalance.sample(np.full(4000, 1.25), np.random.default_rng(0))
    assert set(values) == {0, 1e-3}
    assert np.mean(values > 0) == pytest.approx(0.25, abs=0.03)


def test_training_conditions_on_each_events_own_imbalance(generator, events, collisions):
    table, indices = generator.table, np.arange(0, len(events), 50)
    sequences = Sequences.from_collisions(table, collisions)
    state, rows, _ = replay_states(table, sequences, indices)
    is_first = state["position"] == 0
    imbalance = compute_imbalances(events)[0, collisions.event[rows[is_first]]]
    np.testing.assert_allclose(state["beam"][-3, is_first] * ZERO_SCALE, imbalance, atol=2e-5)


def test_strangeness_is_conserved_at_the_energies_where_the_simulator_conserves_it(collisions, generated):
    sampled = Collisions.from_events(generated)
    for sample in (collisions, sampled):
        is_violating = sample.violations()["strangeness"]
        assert is_violating[sample.nominal_energy < 12].any() and not is_violating[sample.nominal_energy >= 12].any()


@pytest.mark.parametrize(
    ("energy", "change", "mixture_count", "expected"),
    [(1, 1, 0, True), (1, -1, 0, False), (1, 0, 1, True), (1.5, 1, 0, True), (2, 0, 1, False), (2.5, -1, 1, True)],
)
def test_strangeness_limits_count_a_neutral_kaon_as_either_sign(energy, change, mixture_count, expected):
    limits = StrangenessLimits(energies=(1, 2, 3), ranges=((0, 1), (0, 0), (0, 0)))
    assert limits.allows(*np.array([[energy], [change], [mixture_count]])).tolist() == [expected]


def test_every_particle_is_a_simulated_species_with_its_mass(events, generated):
    def list_species(sample):
        return set(zip(sample.particles["pdg_id"].tolist(), sample.particles["mass"].tolist(), strict=True))

    assert list_species(generated) <= list_species(events)


def test_multiplicities_follow_the_simulators(generator, collisions):
    sampled = Collisions.from_events(generator.sample(collisions.energy[::3].clip(1, 30), seed=2))
    for pdg_id in (2112, 2212, 111, 22):
        expected = collisions.total(collisions.pdg_id == pdg_id).mean()
        assert sampled.total(sampled.pdg_id == pdg_id).mean() == pytest.approx(expected, rel=0.12)


def test_separation_energies_are_the_measured_ones(generator):
    table = generator.table
    cell = table.get_cell(np.searchsorted(table.pdg_id, IRON_56))
    np.testing.assert_allclose(table.cell_features[cell, :3], [11.197, 10.184, 7.613], atol=0.03)  # in MeV


@pytest.mark.parametrize("fixture_name", ["generator", "separating_generator"])
def test_every_simulated_emission_is_encoded_and_decoded(request, fixture_name, collisions):
    table = request.getfixturevalue(fixture_name).table
    sequences = Sequences.from_collisions(table, collisions)
    state, rows, is_last = replay_states(table, sequences, np.arange(0, len(sequences), 5))
    _, decisions, is_valid = encode_emissions(table, sequences, state, rows, is_last)
    assert is_valid.all()

    fractions = {name: decisions[name].value.double().sigmoid().numpy() for name in ("kinetic", "polar", "azimuth")}
    emission, expected = Emission(table, state), sequences.momenta[:, rows]
    emission.set_species(sequences.species[rows])
    emission.set_ending(decisions["ending"].value.numpy())
    if "breakup" in decisions:
        candidates = emission.get_allowed_breakups()[0]
        emission.set_breakup(candidates, decisions["breakup"].value.numpy()[candidates])
    emission.set_kinetic(emission.decode_kinetic(np.nan_to_num(fractions["kinetic"])))
    azimuth = np.copysign(np.pi * fractions["azimuth"], emission.encode_direction(expected)[1])
    actual = emission.decode_direction(emission.decode_versine(fractions["polar"]), azimuth)
    has_azimuth = state["position"] > 0
    np.testing.assert_allclose(actual[:, has_azimuth], expected[:, has_azimuth], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("breakup", [0, 1])
def test_a_breakup_decision_puts_the_daughter_on_its_side_of_the_threshold(separating_generator, breakup):
    table, rng, count = separating_generator.table, np.random.default_rng(0), 2000
    iron, neutron = np.searchsorted(table.pdg_id, [IRON_56, 2112])
    components = {name: rng.normal(0, 1.5, count) for name in ("px", "py", "pz")}
    system = vector.array(components | {"mass": table.mass[iron] + rng.uniform(0.012, 0.06, count)})
    state = create_state(table, np.full(count, 5.0), np.array([system.E, system.px, system.py, system.pz]))
    emission = Emission(table, state | {"cell": table.get_cell(np.full(count, iron))})
    emission.set_species(np.full(count, neutron))
    emission.set_ending(np.zeros(count, int))
    rows, allowed = emission.get_allowed_breakups()
    rows = rows[allowed[breakup]]
    emission.set_breakup(rows, np.full(len(rows), breakup))
    emission.set_kinetic(emission.decode_kinetic(rng.random(count)))
    px, py, pz = emission.decode_direction(emission.decode_versine(rng.random(count)), rng.uniform(-3, 3, count))
    daughter = (system - vector.array({"px": px, "py": py, "pz": pz, "mass": emission.mass}))[rows]
    excitation = 1e3 * (daughter.mass - table.mass[np.searchsorted(table.pdg_id, IRON_55)])
    assert len(rows) > count / 2
    if breakup:
        assert excitation.min() == pytest.approx(IRON_55_THRESHOLD, abs=0.1)
    else:
        np.testing.assert_allclose([excitation.min(), excitation.max()], [0, IRON_55_THRESHOLD], atol=0.1)


def test_a_model_that_separates_bound_daughters_conserves_everything(separating_generator):
    energy, *others = compute_imbalances(separating_generator.sample(np.geomspace(1, 30, 300), seed=0))
    assert np.abs(others).max() < FLOAT32_TOLERANCE and np.abs(energy).max() < 1e-3


def test_the_refiner_prefers_true_events_and_keeps_each_events_energy(separating_generator, collisions):
    proposer, energy = deepcopy(separating_generator), collisions.energy[::8].clip(1, 30)
    proposer.refiner = None
    refined, proposed = (
        Collisions.from_events(item.sample(energy, seed=0)) for item in (separating_generator, proposer)
    )
    np.testing.assert_allclose(refined.energy, energy, rtol=1e-5)
    log_weights = (
        separating_generator.refiner.classifier(compute_event_features(proposer.config, item))
        for item in (collisions, proposed)
    )
    assert mannwhitneyu(*log_weights, alternative="greater").pvalue < 1e-6


def test_rejection_follows_the_classifiers_weights(separating_generator):
    """A classifier whose weight is 1 for an event without a π⁰, and 0.25 otherwise."""
    config, generator = separating_generator.config, deepcopy(separating_generator)
    index = len(config.energies) + min(len(config.species), MAX_COUNTED_SPECIES) + 1 + len(COUNT_OBSERVABLES) + 3

    class Pi0Classifier(Classifier):
        def forward(self, features):
            return np.log(0.25) * (features[:, index] > 0)

    spec, samples = RefinerSpec(classifier="", log_caps=[0] * len(config.energies)), []
    for generator.refiner in (None, Refiner(config, spec, Pi0Classifier(ClassifierConfig(features=1)))):
        sample = Collisions.from_events(generator.sample(np.full(1500, 2.0), seed=1))
        samples.append(np.mean(sample.total(sample.pdg_id == 111) > 0))
    assert samples[1] == pytest.approx(samples[0] / (4 - 3 * samples[0]), abs=0.04)


def test_identical_residual_nuclei_come_in_random_order():
    count, alpha = 2000, 1000020040
    columns = {"pdg_id": [alpha, 2212, alpha, alpha], "status": [-1, 1, 1, 1], "pz": [0.0, 3, 2, 1]}
    columns |= {"px": [0.0, 6, 4, 2], "py": [0.0] * 4, "mass": [3.7, 0.9, 3.7, 3.7]}
    events = sc.Events(4 * np.arange(count + 1), {name: np.tile(values, count) for name, values in columns.items()})
    particles = generator_module._shuffle_residuals(events, np.random.default_rng(0)).particles
    pz = particles["pz"].reshape(count, 4)
    assert (pz[:, :2] == [0, 3]).all() and (pz.sum(1) == 6).all() and (particles["px"] == 2 * particles["pz"]).all()
    assert np.mean(pz[:, 2] == 2) == pytest.approx(0.5, abs=0.04)


def test_the_largest_angle_leaves_exactly_the_daughters_mass():
    rng = np.random.default_rng(0)
    system = vector.array(
        {"px": rng.normal(size=99), "py": rng.normal(size=99), "pz": rng.normal(size=99), "mass": np.full(99, 5.0)}
    )
    frame = Frame(np.array([system.E, system.px, system.py, system.pz]))
    decay = TwoBodyDecay.from_masses(frame, np.full(99, 0.9), np.full(99, 3.9))
    kinetic = rng.uniform(*decay.compute_kinetic_range())
    momentum = compute_momentum(kinetic, decay.mass)
    cosine = 1 - decay.compute_max_versine(kinetic, momentum)
    transverse = momentum * np.sqrt(1 - cosine**2)
    px, py, pz = frame.to_laboratory(momentum * cosine, 0.6 * transverse, 0.8 * transverse)
    np.testing.assert_allclose((system - vector.array({"px": px, "py": py, "pz": pz, "mass": decay.mass})).mass, 3.9)


def test_the_order_of_particles_in_the_file_is_irrelevant(generator, collisions):
    order = np.lexsort((np.random.default_rng(0).random(len(collisions.event)), collisions.event))
    columns = {name: getattr(collisions, name)[order] for name in ("pdg_id", "mass", "momenta")}
    expected = Sequences.from_collisions(generator.table, collisions)
    actual = Sequences.from_collisions(generator.table, replace(collisions, **columns))
    np.testing.assert_array_equal(actual.species, expected.species)
    np.testing.assert_array_equal(actual.momenta, expected.momenta)


def test_a_seed_gives_the_same_events_after_loading_and_on_two_threads(generator, tmp_path, monkeypatch):
    monkeypatch.setattr(generator_module, "EVENTS_PER_JOB", 50)
    save_model(tmp_path / "model", generator, generator.config)
    loaded, thread_count = load_model(tmp_path / "model", NuclearGenerator, NuclearConfig)[0], torch.get_num_threads()
    samples = []
    try:
        for model, count in ((generator, 1), (loaded, 2)):
            torch.set_num_threads(count)
            samples.append(model.sample(np.full(100, 2.0), seed=3))
    finally:
        torch.set_num_threads(thread_count)
    np.testing.assert_array_equal(samples[0].four_momenta(), samples[1].four_momenta())
    assert len(np.unique(Collisions.from_events(samples[0]).fingerprints)) == 100


@pytest.mark.parametrize(("energy", "message"), [([0.5], "outside the trained range"), ([], "is empty")])
def test_invalid_energies_are_refused(generator, energy, message):
    with pytest.raises(SurrogateError, match=message):
        generator.sample(energy, seed=0)


def test_events_without_their_residual_nucleus_are_refused(collisions):
    incomplete = replace(collisions, pdg_id=np.where(collisions.pdg_id > 1000100000, 2112, collisions.pdg_id))
    with pytest.raises(SurrogateError, match="violate charge or baryon number"):
        fit_nuclear(Stages(0), "nuclear", incomplete, collisions, HYPERPARAMETERS)


@pytest.mark.parametrize(("release", "expected_loss"), [("0.5.0", 6.8593), ("0.6.0", 6.8327)])
def test_a_saved_model_keeps_its_density(events, release, expected_loss):
    model = sc.load(Path(__file__).parents[1] / f"fixtures/saved-models/nuclear-{release}")
    sequences = Sequences.from_collisions(model.generator.table, Collisions.from_events(events[::28]))
    examples = sample_examples(model.generator, sequences, 10**6)
    assert model.generator.loss(*examples.columns).mean().item() == pytest.approx(expected_loss, abs=1e-3)
    assert np.abs(compute_imbalances(model.sample(100, energy=7, seed=0))).max() < 1e-3


def test_a_saved_model_of_a_light_target_keeps_its_networks_inputs(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures"
    model = sc.load(fixtures / "saved-models/nuclear-light-0.7.0")
    generator, truth = model.generator, Collisions.from_events(read_events(fixtures / "proton-carbon.parquet"))
    examples = sample_examples(generator, Sequences.from_collisions(generator.table, truth), 10**6)
    assert generator.loss(*examples.columns).mean().item() == pytest.approx(6.4127, abs=1e-3)
    log_weight = generator.refiner.classifier(compute_event_features(generator.config, truth))
    assert log_weight.mean().item() == pytest.approx(0.4860, abs=1e-3)
    model.save(tmp_path / "model")
    expected, actual = (item.sample(50, energy=7, seed=0) for item in (model, sc.load(tmp_path / "model")))
    np.testing.assert_equal(actual.particles, expected.particles)
    assert np.abs(compute_imbalances(actual)).max() < 1e-3


def test_a_neutral_kaon_as_projectile_passes_its_strangeness_on(generator):
    kaon_generator = deepcopy(generator)
    beam = generator.config.beam._replace(projectile=130)
    limits = StrangenessLimits(energies=(1, 30), ranges=((0, 0), (0, 0)))
    kaon_generator.config = generator.config.model_copy(update={"beam": beam, "strangeness_limits": limits})
    outgoing = kaon_generator.sample(np.full(5, 25.0), seed=0).outgoing()
    is_strange = [
        pdgid.has_strange(pdg_id) and pdg_id not in (221, 331) for pdg_id in outgoing.particles["pdg_id"].tolist()
    ]
    assert np.bincount(outgoing.event_index, is_strange).all()
