from dataclasses import replace

import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, read_events, write_events
from surrogate_core.events.conversion import convert_events
from surrogate_core.events.duplicates import compute_fingerprints, find_overlap
from surrogate_core.events.support import Support

CARDS = """<MG5ProcCard>
import model sm
generate p p > z j
output job_1
</MG5ProcCard>
<MGRunCard>
  tag_1 = run_tag
  1000 = nevents ! Number of events
  21 = iseed ! rnd seed (0=assigned automatically=default))
  20.0 = ptj ! minimum pt for the jets
  False = cut_decays
  {} = pt_min_pdg
# 5 = xqcut
</MGRunCard>
<slha>
Block MASS # masses
   25 1.250000e+02 # MH
DECAY 25 6.382339e-03
   1.0 2 5 -5
</slha>
<initrwgt><weight id='up'>muR=2</weight></initrwgt>"""


def write_pair(write_lhe, directory, old, new):
    assert old in CARDS
    headers = (CARDS, CARDS.replace(old, new))
    return [write_lhe(directory / f"{i}.lhe", [100] * 9, -4, [(100, 1)], seed=i, header=headers[i]) for i in (0, 1)]


def generate_events(kind, count, seed, dtype=np.float64):
    """Made-up events with 0, 1, 3 or more degrees of freedom."""
    random = np.random.default_rng(seed)
    momenta = np.zeros((count, {"at rest": 1, "2 to 1": 1, "ee 2 to 2": 2, "pp 2 to 2": 2, "2 to 3": 3}[kind], 4))
    if kind == "2 to 1":
        momenta[:, 0, 3] = 125 * np.sinh(random.normal(size=count))
    elif kind != "at rest":
        momenta[..., 1:] = random.normal(0, 40, momenta[..., 1:].shape)
        momenta[:, -1, 1:3] = -momenta[:, :-1, 1:3].sum(1)
    if kind == "ee 2 to 2":
        momenta[:, 0] *= 45 / np.linalg.norm(momenta[:, 0], axis=1, keepdims=True)
        momenta[:, 1] = -momenta[:, 0]
    return Events.from_momenta(22, momenta.astype(dtype), mass=0)


def transform_events(events, dtype):
    """Rotated about the beam, reflected along it, and with the particles in reverse order."""
    momenta = events.dense(events.four_momenta())[:, ::-1]
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, (len(events), 1))
    transverse = (momenta[..., 1] - 1j * momenta[..., 2]) * np.exp(1j * angle)
    momenta = np.stack([momenta[..., 0], transverse.real, transverse.imag, -momenta[..., 3]], -1)
    return Events.from_momenta(22, momenta.astype(dtype), mass=0)


@pytest.mark.parametrize(
    "files",
    [
        [([100] * 20, -4), ([5] * 20, 3)],
        [([0.5] * 200, 3), ([100 / 1800] * 1800, 3)],
        [([1] * 10, 3), ([100] * 30, 4), ([0.1] * 5, 2)],
    ],
)
def test_unweighted_files_get_equal_weights(files, write_lhe, parse_lhe, tmp_path):
    paths = [write_lhe(tmp_path / f"{i}.lhe", *file, [(100, 1)], seed=i) for i, file in enumerate(files)]
    convert_events(paths, tmp_path / "merged.lhe")
    _, header_value, weights = parse_lhe(tmp_path / "merged.lhe")
    assert header_value == pytest.approx(100) and weights == pytest.approx(100)
    for events in (read_events(paths), Events.concatenate([read_events(path) for path in paths])):
        assert events.weight == pytest.approx(100) and events.columns["weight_up"] == pytest.approx(200)


def test_jobs_count_in_proportion_to_their_events(write_lhe, tmp_path):
    write_lhe(tmp_path / "1.lhe", [99] * 10, -4, [(99, 2)], seed=1)
    write_lhe(tmp_path / "2.lhe", [103] * 30, -4, [(103, 1)], seed=2)
    events = read_events(tmp_path / "*.lhe")
    assert events.metadata.cross_section_pb == pytest.approx(102) and events.weight == pytest.approx(102)
    assert events.metadata.cross_section_error_pb == pytest.approx(np.hypot(2 / 4, 3 / 4))


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("1.250000e+02", "1.28e+02", r"parameter card: MASS 25 is 1.250000E\+02 and 1.28E\+02"),
        ("6.382339e-03", "1", "parameter card: DECAY 25"),
        ("2 5 -5", "2 22 22", "parameter card: DECAY 25 -> -5 5"),
        ("20.0 = ptj", "21 = ptj", "run card: ptj is 20.0 and 21"),
        ("{} =", "{6: 100} =", "run card: pt_min_pdg"),
        ("# 5", "5", "run card: xqcut is absent and 5"),
        ("z j", "z j j", "process"),
        ("muR=2", "muR=4", "further weights: weight_up"),
    ],
)
def test_different_physics_is_refused_by_name(old, new, difference, write_lhe, tmp_path):
    with pytest.raises(SurrogateError, match=rf"0\.lhe and .*1\.lhe differ in their {difference}"):
        convert_events(write_pair(write_lhe, tmp_path, old, new), tmp_path / "merged.parquet")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("21 = iseed", "33 = iseed"),
        ("1000 =", "5 ="),
        ("tag_1", "tag_2"),
        ("job_1", "job_2"),
        ("20.0 = ptj ! minimum", "2d1=PTJ ! least"),
        ("False", ".false."),
        ("# 5", "0.0"),
        ("1.250000e+02 # MH", "125"),
    ],
)
def test_technical_settings_and_spelling_may_differ(old, new, write_lhe, tmp_path):
    assert len(read_events(write_pair(write_lhe, tmp_path, old, new))) == 18


def test_a_file_without_cards_does_not_hide_a_difference(write_lhe, tmp_path):
    bare = write_lhe(tmp_path / "bare.lhe", [100] * 9, -4, [(100, 1)], seed=2)
    with pytest.raises(SurrogateError, match="ptj"):
        read_events([bare, *write_pair(write_lhe, tmp_path, "20.0", "21.0")])


def test_slices_without_a_header_value_are_refused(write_lhe, tmp_path):
    paths = [write_lhe(tmp_path / f"{value}.lhe", [value] * 9, -4, [(-1, -1)], seed=value) for value in (900, 100)]
    with pytest.raises(SurrogateError, match="cross-sections: 900 and 100 pb"):
        convert_events(paths, tmp_path / "merged.lhe")


def test_weights_in_unknown_and_different_units_are_refused(tmp_path):
    for value in (1, 5):
        events = generate_events("2 to 3", 9, value)
        write_events(tmp_path / f"{value}.npz", replace(events, columns={"weight": np.full(9, value)}))
    with pytest.raises(SurrogateError, match="mean weights: 1 and 5"):
        read_events(tmp_path / "*.npz")


def test_columns_of_later_files_are_kept(jets, tmp_path):
    write_events(tmp_path / "1.parquet", jets[:2])
    write_events(tmp_path / "2.parquet", replace(jets[2:3], columns={"scales_pt_clust_5": np.r_[7.0]}))
    np.testing.assert_array_equal(read_events(tmp_path / "*.parquet").columns["scales_pt_clust_5"], [np.nan, np.nan, 7])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "shared_count"), [("2 to 1", 200), ("ee 2 to 2", 200), ("pp 2 to 2", 8), ("2 to 3", 4)]
)
def test_shared_events_are_refused_at_any_position_and_orientation(kind, shared_count, dtype, tmp_path):
    first, second, third = (generate_events(kind, 2000, seed) for seed in range(3))
    copies = transform_events(first[700 : 700 + shared_count], dtype)
    for name, events in (
        ("1.npz", first),
        ("2.npz", second),
        ("3.npz", Events.concatenate([third, copies, third[:0]])),
    ):
        write_events(tmp_path / name, events)
    assert len(read_events(tmp_path / "[12].npz")) == 4000
    with pytest.raises(SurrogateError, match=r"1\.npz and .*3\.npz share events"):
        convert_events(tmp_path / "*.npz", tmp_path / "merged.parquet")
    assert not (tmp_path / "merged.parquet").exists()


def test_one_shared_many_body_event_is_beyond_chance():
    first, second = (generate_events("2 to 3", 2000, seed) for seed in range(2))
    second = Events.concatenate([second, first[50:51]])
    assert find_overlap([compute_fingerprints(first), compute_fingerprints(second)]) == (0, 1, 1)


@pytest.mark.parametrize("kind", ["2 to 1", "pp 2 to 2"])
def test_many_jobs_with_one_seed_are_refused(kind):
    assert find_overlap([compute_fingerprints(generate_events(kind, 20, 0))] * 50) == (0, 1, 20)


def test_a_file_named_twice_is_refused(jets, tmp_path):
    write_events(tmp_path / "a.npz", jets[:1])
    with pytest.raises(SurrogateError, match="same file"):
        read_events([tmp_path / "a.npz", tmp_path / "*.npz"])


@pytest.mark.parametrize("kind", ["2 to 1", "ee 2 to 2"])
def test_a_million_independent_events_with_one_degree_of_freedom_do_not_overlap(kind):
    assert (
        find_overlap([compute_fingerprints(generate_events(kind, 10**6, seed, np.float32)) for seed in (1, 2)]) is None
    )


@pytest.mark.parametrize("kind", ["at rest", "2 to 1", "ee 2 to 2", "pp 2 to 2", "2 to 3"])
@pytest.mark.parametrize("counts", [(1, 1), (5, 5), (300, 300), (30, 9000), (500,) * 12])
def test_independent_files_with_rounded_momenta_do_not_overlap(kind, counts):
    parts = [generate_events(kind, count, seed) for seed, count in enumerate(counts)]
    parts = [replace(part, particles={k: v.round(2) for k, v in part.particles.items()}) for part in parts]
    assert find_overlap([compute_fingerprints(part) for part in parts]) is None


@pytest.mark.parametrize("counts", [(4, 4), (300, 300), (2,) * 40])
def test_events_without_particles_are_not_shared_events(counts):
    parts = [generate_events("pp 2 to 2", count, seed) for seed, count in enumerate(counts)]
    assert (
        find_overlap([compute_fingerprints(part.keep_particles(part.event_index % 2 == 0)) for part in parts]) is None
    )


@pytest.mark.parametrize(("weight", "idwtup", "process"), [(900, 3, (-1, -1)), (-30, -4, (-30, 1)), (-1, -3, (0, 0))])
def test_a_file_without_a_cross_section_does_not_take_any(weight, idwtup, process, write_lhe, tmp_path):
    known = write_lhe(tmp_path / "a.lhe", [100] * 20, 4, [(100, 1)])
    other = write_lhe(tmp_path / "b.lhe", [weight] * 20, idwtup, [process], seed=1)
    with pytest.raises(SurrogateError, match=f"mean weights: 100 and {weight}"):
        read_events([other, known])
    assert Events.concatenate([read_events(known), read_events(other)]).metadata.cross_section_pb is None


def test_disjoint_files_with_equal_cross_sections_are_refused(write_lhe, tmp_path):
    paths = [write_lhe(tmp_path / f"{seed}.lhe", [100] * 100, 4, [(100, 1)], seed=seed) for seed in (0, 1)]
    events = read_events(paths)
    paths[1].write_text(paths[1].read_text().replace("\n23 1 ", "\n25 1 "))
    with pytest.raises(SurrogateError, match="no final state in common"):
        read_events(paths)
    is_hard = events.columns["scale"] > np.median(events.columns["scale"])
    write_events(tmp_path / "hard.parquet", events[is_hard])
    write_events(tmp_path / "soft.parquet", events[~is_hard])
    with pytest.raises(SurrogateError, match="the sum of pT is below"):
        read_events(tmp_path / "*.parquet")


def fill_support(events, weight=None):
    support = Support()
    support.add(events if weight is None else replace(events, columns={"weight": weight}))
    return support


@pytest.mark.parametrize("is_weighted", [False, True])
def test_files_with_different_distributions_are_refused(is_weighted, tmp_path):
    events = generate_events("2 to 3", 1000, 0).with_cross_section(100)
    if is_weighted:
        events = replace(events, columns={"weight": np.random.default_rng(0).uniform(0.5, 1.5, 1000)})
    is_forward = events.dense(events.four_momenta())[..., 3].sum(1) > 0
    for name, mask in (("forward", is_forward), ("backward", ~is_forward)):
        write_events(tmp_path / f"{name}.parquet", events[mask].with_cross_section(50))
    with pytest.raises(SurrogateError, match="distributions of the total pz"):
        read_events(tmp_path / "*.parquet")


@pytest.mark.parametrize("kind", ["at rest", "2 to 1", "ee 2 to 2", "2 to 3"])
def test_independent_files_of_one_process_have_equal_distributions(kind):
    random, reference = np.random.default_rng(0), fill_support(generate_events(kind, 100_000, 0))
    for seed, count in enumerate([100_000, *[30, 100, 1000] * 15], 1):
        events = generate_events(kind, count, seed, np.float32)
        heavy_tailed = random.pareto(1, count) * random.choice([1, 1, -1], count)
        for weight in (None, heavy_tailed):
            assert reference.find_difference(fill_support(events, weight)) is None


def test_a_biased_sample_has_the_distributions_of_an_unweighted_one():
    events = generate_events("2 to 3", 40_000, 1)
    probability = np.where(events.dense(events.four_momenta())[..., 3].sum(1) > 0, 1, 0.1)
    mask = np.random.default_rng(0).random(len(events)) < probability
    reference = fill_support(generate_events("2 to 3", 20_000, 0))
    assert reference.find_difference(fill_support(events[mask], 1 / probability[mask])) is None
    assert "total pz" in reference.find_difference(fill_support(events[mask]))
