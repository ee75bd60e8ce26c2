from dataclasses import replace

import numpy as np
import pytest

from surrogate_core.dressing import Dresser, why_not_dressable
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, bundled_sample, iter_events, read_events, split_events, write_events
from surrogate_core.physics.kinematics import boost, invariant_mass, on_shell, transverse_momentum
from surrogate_core.physics.species import get_kind, iter_final_states

THIRDS_OF_CHARGE = {1: -1, 2: 2, 3: -1, 4: 2, 5: -1, 6: 2, 11: -3, 13: -3, 15: -3, 24: 3}
LEPTON_BEAMS = Metadata(beam_ids=(11, -11), beam_energies_gev=(250, 250), cross_section_pb=2.0)


def bare(events):
    outgoing = events.outgoing()
    particles = {name: outgoing.particles[name] for name in ("status", "px", "py", "pz", "mass")}
    return Events(outgoing.offsets, particles | {"pdg_id": get_kind(outgoing.particles["pdg_id"])})


def assert_physical(events):
    """At each vertex of each event: momentum, charge and colour, checked with plain loops."""
    momenta = events.four_momenta()
    for start, stop in zip(events.offsets[:-1], events.offsets[1:], strict=True):
        ids, status, mother, color, anticolor = (
            events.particles[name][start:stop].tolist()
            for name in ("pdg_id", "status", "mother1", "color", "anticolor")
        )
        assert status[:2] == [-1, -1] and momenta[start, 3] > 0 > momenta[start + 1, 3]
        for kind, tags in zip(ids, zip(color, anticolor, strict=True), strict=True):
            assert [tag > 0 for tag in tags] == [kind == 21 or 0 < kind <= 6, kind == 21 or -6 <= kind < 0]
            assert tags[0] != tags[1] or kind != 21
        for parents in [[0, 1]] + [[index] for index, code in enumerate(status) if code == 2]:
            children = [index for index, number in enumerate(mother) if number == parents[0] + 1]
            assert min(children) > max(parents)
            np.testing.assert_allclose(*(momenta[start:stop][rows].sum(0) for rows in (parents, children)), atol=2e-3)
            charges = [np.sign(kind) * THIRDS_OF_CHARGE.get(abs(kind), 0) for kind in ids]
            assert sum(charges[i] for i in parents) == sum(charges[i] for i in children)
            starts = [color[i] for i in children] + [anticolor[i] for i in parents]
            ends = [anticolor[i] for i in children] + [color[i] for i in parents]
            assert sorted(filter(None, starts)) == sorted(filter(None, ends)) == sorted(set(starts) - {0})


def decay(parent, masses, random):
    mass = invariant_mass(parent)
    size = np.sqrt((mass**2 - (masses[0] + masses[1]) ** 2) * (mass**2 - (masses[0] - masses[1]) ** 2)) / (2 * mass)
    direction = random.normal(size=(3, len(parent)))
    direction *= size / np.linalg.norm(direction, axis=0)
    return [boost(on_shell(*(sign * direction), own), parent, mass) for sign, own in zip((1, -1), masses, strict=True)]


def create_synthetic_events(ids, mothers, colors, momenta, masses, columns):
    status = [-1, -1] + [2 if index + 3 in mothers else 1 for index in range(len(ids) - 2)]
    count = len(momenta[0])
    momenta = np.stack([np.tile([250.0, 0, 0, 250], (count, 1)), np.tile([250.0, 0, 0, -250], (count, 1)), *momenta], 1)
    masses = np.where(np.equal(status, 2), invariant_mass(momenta), masses)
    events = Events.from_momenta(ids, momenta, masses, status, columns, LEPTON_BEAMS)
    extra = {"mother1": mothers, "color": np.maximum(colors, 0), "anticolor": np.maximum(np.negative(colors), 0)}
    return replace(events, particles=events.particles | {name: np.tile(v, count) for name, v in extra.items()})


def top_pairs(count, random):
    """Made up: e⁺e⁻ → t t̄ with t → b W⁺ → b u d̄, and a scale of half the sum of pT."""
    top, antitop = decay(np.tile([500.0, 0, 0, 0], (count, 1)), (random.normal(173, 1, count), 173), random)
    w, bottom = decay(top, (random.normal(80, 1, count), 4.7), random)
    up, down = decay(w, (0, 0), random)
    scale = sum(map(transverse_momentum, (antitop, bottom, up, down))) / 2
    return create_synthetic_events(
        [11, -11, 6, -6, 24, 5, 2, -1],
        [0, 0, 1, 1, 3, 3, 5, 5],
        [0, 0, 501, -501, 0, 501, 502, -502],
        [top, antitop, w, bottom, up, down],
        [0, 0, 0, 173, 0, 4.7, 0, 0],
        {"scale": scale, "alpha_s": 1 / (2.5 + 1.3 * np.log(scale)), "process_id": np.full(count, 1)},
    )


def z_pairs(count, random, first=(4, 1.5)):
    """Made up: e⁺e⁻ → Z Z → four jets, of which only the masses tell the pairs."""
    bosons = decay(np.tile([500.0, 0, 0, 0], (count, 1)), random.normal(91, 1, (2, count)), random)
    quarks = decay(bosons[0], (first[1],) * 2, random) + decay(bosons[1], (0, 0), random)
    scale = sum(map(transverse_momentum, quarks)) / 2
    return create_synthetic_events(
        [11, -11, 23, 23, first[0], -first[0], 1, -1],
        [0, 0, 1, 1, 3, 3, 4, 4],
        [0, 0, 0, 0, 501, -501, 502, -502],
        bosons + quarks,
        [0, 0, 0, 0, first[1], first[1], 0, 0],
        {"scale": scale, "alpha_s": 1 / (2.5 + 1.3 * np.log(scale)), "process_id": np.full(count, 2)},
    )


@pytest.fixture(scope="module")
def jets():
    split = split_events(next(iter_events(bundled_sample("w2j"), size=30_000)), 0, test=0.33)
    return split, Dresser.fit(split.training, split.validation, steps=200)


@pytest.fixture(scope="module")
def mixed():
    random = np.random.default_rng(0)
    split = split_events(Events.concatenate([top_pairs(1000, random), z_pairs(3000, random)]), 0)
    dresser = Dresser.fit(split.training, split.validation, steps=120)
    return split.test, dresser.dress(bare(split.test))


def test_dressed_jets_are_physical_and_keep_their_momenta(jets):
    split, dresser = jets
    dressed = dresser.dress(bare(split.test[:500]))
    assert_physical(dressed)
    for name in ("px", "py", "pz"):
        before, after = (np.sort(e.outgoing().particles[name].reshape(-1, 3)) for e in (split.test[:500], dressed))
        np.testing.assert_array_equal(before, after)


def test_flavours_and_scale_follow_the_kinematics(jets):
    split, dresser = jets

    def measure(events):
        first = events.dense(events.particles["pdg_id"])[:, 0]
        forward = events.dense(events.particles["pz"])[:, :2].sum(1) > 300
        hardness = np.log(events.dense(transverse_momentum(events.four_momenta())).sum(1))
        scale = np.log(events.columns["scale"])
        return [first[forward] == 2, first[~forward] == 2, first == 21, scale[hardness > 5.5], scale[hardness < 4.7]]

    truth, dressed = measure(split.test), measure(dresser.dress(bare(split.test)))
    assert truth[0].mean() > 2 * truth[1].mean()  # valence quarks are fast
    for expected, actual in zip(truth, dressed, strict=True):
        assert abs(expected.mean() - actual.mean()) < 4 * expected.std() * (2 / len(expected)) ** 0.5


def test_a_stored_dresser_gives_the_same_events_under_a_right_init_block(jets, tmp_path):
    split, dresser = jets
    dresser.save(tmp_path / "dresser.safetensors")
    events = bare(split.test[:200])
    write_events(tmp_path / "a.lhe", dresser.dress(events, seed=1))
    write_events(tmp_path / "b.lhe", Dresser.load(tmp_path / "dresser.safetensors").dress(events, seed=1))
    write_events(tmp_path / "c.lhe", dresser.dress(events, seed=2))
    a, b, c = ((tmp_path / name).read_text() for name in ("a.lhe", "b.lhe", "c.lhe"))
    assert a == b != c and "<init>\n2212 2212 7000.0 7000.0 -1 -1 -1 -1 3 1\n8795.0 " in a


def test_varying_weights_average_to_the_cross_section(jets, tmp_path):
    split, dresser = jets
    events = replace(bare(split.test[:100]), columns={"weight": np.linspace(0.5, 2, 100)})
    write_events(tmp_path / "a.lhe", dresser.dress(events))
    back = read_events(tmp_path / "a.lhe")
    assert back.metadata.weighting == 4 and back.weight.mean() == pytest.approx(8795)


def test_nested_resonances_in_mixed_final_states(mixed):
    truth, dressed = mixed
    assert_physical(dressed)
    np.testing.assert_array_equal(dressed.columns["process_id"], truth.columns["process_id"])
    ids, masses = dressed.particles["pdg_id"], dressed.particles["mass"]
    assert (ids == 24).sum() == (ids == 6).sum() == (truth.columns["process_id"] == 1).sum()
    assert (ids[dressed.offsets[dressed.event_index] + dressed.particles["mother1"] - 1][ids == 24] == 6).all()
    assert (np.abs(masses[ids == 23] - 91) < 5).mean() > 0.97  # the right jets are paired


def test_jets_get_their_flavour_s_mass_and_the_beams_keep_their_energy(mixed):
    _, dressed = mixed
    ids, masses = np.abs(dressed.particles["pdg_id"]), dressed.particles["mass"]
    assert set(masses[ids == 4]) == {1.5} and set(masses[ids == 1]) == {0}
    assert set(np.abs(dressed.incoming().particles["pz"])) == {250}


def test_a_scale_with_a_closed_form_is_exact(mixed):
    truth, dressed = mixed
    np.testing.assert_allclose(dressed.columns["scale"], truth.columns["scale"], rtol=1e-6)
    np.testing.assert_allclose(dressed.columns["alpha_s"], truth.columns["alpha_s"], rtol=1e-3)


def test_identical_particles_stay_in_the_order_given():
    random = np.random.default_rng(2)
    z, photon = decay(np.tile([500.0, 0, 0, 0], (600, 1)), (91.0, 0.0), random)
    momenta = [z, *decay(z, (0.0, 0.0), random), photon]
    events = create_synthetic_events([11, -11, 23, 22, 22, 22], [0, 0, 1, 3, 3, 1], [0] * 6, momenta, 0.0, {})
    dressed = Dresser.fit(events[:500], events[500:], steps=5).dress(bare(events))
    assert_physical(dressed)
    np.testing.assert_allclose(dressed.outgoing().four_momenta(), events.outgoing().four_momenta(), atol=1e-3)


def test_negative_weights_count_against_a_flavour():
    random = np.random.default_rng(1)
    events = Events.concatenate([z_pairs(4000, random, (2, 0)), z_pairs(4000, random, (3, 0))])
    weight = np.where(np.arange(8000) < 6500, 1.0, -1.0)
    split = split_events(replace(events, columns={"weight": weight}), 0, test=0)
    dressed = Dresser.fit(split.training, split.validation, steps=5).dress(bare(events))
    assert (dressed.particles["pdg_id"] == 3).sum() / 8000 == pytest.approx(1000 / 5000, abs=0.04)


def test_what_cannot_be_showered_is_refused(jets):
    split, dresser = jets
    events = split.test[:50]
    assert why_not_dressable(events) is None
    assert "incoming" in why_not_dressable(events.outgoing())
    assert "beams" in why_not_dressable(replace(events, metadata=Metadata()))
    colourless = replace(events, particles={k: v for k, v in events.particles.items() if "color" not in k})
    with pytest.raises(SurrogateError, match="colour tags"):
        Dresser.fit(colourless, colourless)
    with pytest.raises(SurrogateError, match="balance"):
        dresser.dress(replace(events, particles=events.particles | {"px": events.particles["px"] + 1}))
    with pytest.raises(SurrogateError, match="W⁺ j j j"):
        dresser.dress(next(iter_events(bundled_sample("w3j"), size=5)))


def test_the_scale_is_as_often_a_transverse_mass_of_the_w_and_a_jet(jets):
    split, dresser = jets

    def share(events):
        momenta = next(iter_final_states(events)).momenta
        pairs = momenta[:, :1] + momenta[:, 1:]
        masses = np.sqrt(pairs[..., 0] ** 2 - pairs[..., 3] ** 2)
        return np.isclose(masses, events.columns["scale"][:, None], rtol=1e-4).any(1).mean()

    assert share(split.test) > 0.3
    assert share(dresser.dress(bare(split.test))) == pytest.approx(share(split.test), abs=0.03)
