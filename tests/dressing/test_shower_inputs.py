"""What a shower reads beside momenta, flavours and colours comes through `convert` and through a fit."""

import itertools
import json
import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pylhe
import pytest
from safetensors.torch import load_file, save_file
from scipy import stats

import surrogate_core as sc
from surrogate_core.dressing import Dresser, why_not_dressable
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, iter_events, read_events, write_events
from surrogate_core.simulators.installation import build_environment, find_program

PROCESS_CARD = "import model sm\ngenerate p p > z j QED<=1\noutput zj"
MUONS = [{"id": 13}, {"id": -13}]


def fit_dresser(events, steps=5):
    validation_count = len(events) // 5
    return Dresser.fit(events[validation_count:], events[:validation_count], steps=steps)


def redress(path, steps=5, repeat_count=1):
    """The file's outgoing momenta, completed by a dresser that was trained on it, stored and loaded."""
    events = read_events(path)
    fit_dresser(events, steps).save(path.with_name("dresser.safetensors"))
    momenta = events.outgoing().subsample(np.tile(np.arange(len(events)), repeat_count))
    bare = {name: momenta.particles[name] for name in ("pdg_id", "status", "px", "py", "pz", "mass")}
    dressed = Dresser.load(path.with_name("dresser.safetensors")).dress(Events(momenta.offsets, bare))
    write_events(path.with_name("dressed.lhe"), dressed)
    return path.with_name("dressed.lhe")


def parse_particles(path, pdg_id):
    """The 13 numbers of each such particle's line."""
    return np.loadtxt(re.findall(rf"(?m)^{pdg_id}(?: \S+){{12}}$", path.read_text()), ndmin=2)


def parse_jet_scales(path):
    """For each event: its scale, and the pT and clustering scale of each gluon."""
    for text in re.findall(r"(?s)<event[ >].*?</event>", path.read_text()):
        rows = [line.split() for line in text.splitlines()[1:]]
        scales = dict(re.findall(r'pt_clust_(\d+)="(.*?)"', text))
        jets = [(index, row) for index, row in enumerate(rows) if len(row) == 13 and row[:2] == ["21", "1"]]
        pt = np.array([np.hypot(float(row[6]), float(row[7])) for _, row in jets])
        yield float(rows[0][3]), pt, np.array([float(scales[str(index)]) for index, _ in jets])


@pytest.mark.parametrize("count", [150, 400])  # a table, and a network
def test_lifetimes_are_exponential_beyond_the_longest_training_value(lhe_factory, count):
    lifetimes = lhe_factory.random.exponential(100, count)
    path = lhe_factory.write(lhe_factory.format_decay({"id": 35, "lifetime": value}, MUONS) for value in lifetimes)
    dressed = redress(path, repeat_count=15)
    actual = parse_particles(dressed, 35)[:, 11]
    assert stats.kstest(actual, "expon", (0, lifetimes.mean())).pvalue > 1e-3 and actual.max() > lifetimes.max()
    assert not parse_particles(dressed, 13)[:, 11].any()


@pytest.mark.parametrize(
    "distribution",
    [
        lambda random: np.full(500, 3.0),
        lambda random: random.uniform(0, 50, 500),
        lambda random: (values := random.exponential(10, 500)) * (values > 5),
        lambda random: random.exponential(random.choice([1, 1000], 500)),
    ],
    ids=["constant", "uniform", "threshold", "mixture"],
)
def test_other_lifetime_distributions(lhe_factory, distribution):
    expected = distribution(lhe_factory.random)
    events = (lhe_factory.format_decay({"id": 25}, [{"id": 13, "lifetime": x}, {"id": -11}]) for x in expected)
    actual = parse_particles(redress(lhe_factory.write(events), repeat_count=2), 13)[:, 11]
    assert stats.ks_2samp(actual, expected).pvalue > 1e-3


@pytest.mark.parametrize("count", [150, 600])
def test_a_resonance_keeps_its_spin_and_its_correlation_with_the_taus(lhe_factory, count):
    events = []
    for spin in lhe_factory.random.choice([-1, 0, 1], count, p=[0.2, 0.5, 0.3]):
        taus = [{"id": 15, "spin": spin or 1}, {"id": -15, "spin": -spin or 1}]
        events.append(lhe_factory.format_decay({"id": 23, "spin": spin}, taus))
    path = lhe_factory.write(events)
    dressed = redress(path, repeat_count=4)
    boson, tau, antitau = (parse_particles(dressed, pdg_id)[:, 12] for pdg_id in (23, 15, -15))
    np.testing.assert_array_equal(boson, (tau - antitau) / 2)
    assert (boson == 0).mean() == pytest.approx((parse_particles(path, 23)[:, 12] == 0).mean(), abs=0.07)


def test_a_partial_tau_polarisation_keeps_its_mean(lhe_factory):
    events = [lhe_factory.format_decay({"id": 24}, [{"id": -15, "spin": 0.4}, {"id": 16}]) for _ in range(1000)]
    assert parse_particles(redress(lhe_factory.write(events)), -15)[:, 12].mean() == pytest.approx(0.4, abs=0.13)


@pytest.mark.parametrize("count", [150, 600])
def test_fxfx_partons_are_marked_as_pythia_tests_them(lhe_factory, count):
    path = lhe_factory.write_fxfx(count, unmatched_fraction=0.25)
    dressed = redress(path, repeat_count=4)
    expected, actual = (np.array([(scale, jets[0]) for scale, _, jets in parse_jet_scales(p)]) for p in (path, dressed))
    assert set((actual[:, 0] - actual[:, 1]).round(9)) == {0, 0.001}
    expected_fraction, fraction = ((np.ptp(np.trunc(1000 * pairs), axis=1) > 0).mean() for pairs in (expected, actual))
    assert fraction == pytest.approx(expected_fraction, abs=0.06)
    assert dressed.read_text().count('<event npLO="-1" npNLO="1">') == 4 * count


@pytest.mark.parametrize("version", ["1.0", "3.0"])
def test_mlm_scales_follow_their_jets(lhe_factory, version):
    dressed = redress(lhe_factory.write_mlm([0, 1, 2, 2, 2] * 300, version), steps=200)
    assert f'version="{version}"' in dressed.read_text()[:40]
    events = [(pt, scales) for _, pt, scales in parse_jet_scales(dressed) if len(pt)]
    np.testing.assert_allclose([scales[-1] / pt[-1] for pt, scales in events], 1, rtol=1e-6)
    pt, scales = np.array([(pt[0], scales[0]) for pt, scales in events if len(pt) == 2]).T
    assert ((scales == 13000) == (pt > 80)).mean() > 0.85
    ratios = (scales / pt)[scales < 13000]
    assert np.quantile(ratios, [0.25, 0.75]) == pytest.approx([1.1, 1.2], abs=0.03)


@pytest.mark.parametrize("suffix", ["lhe", "parquet", "h5", "hepmc"])
def test_convert_keeps_the_scale_comments_of_version_1(lhe_factory, surrogate, tmp_path, suffix):
    path = lhe_factory.write_mlm([0, 1, 2], "1.0")
    assert surrogate("convert", path, tmp_path / f"between.{suffix}").code == 0
    assert surrogate("convert", tmp_path / f"between.{suffix}", tmp_path / "output.lhe").code == 0
    expected, actual = (
        [list(map(float, line.split())) for line in re.findall(r"(?m)^# (.*)", file.read_text())]
        for file in (path, tmp_path / "output.lhe")
    )
    assert actual == expected and (tmp_path / "output.lhe").read_text().startswith('<LesHouchesEvents version="1.0">')
    assert len(list(pylhe.LHEFile.fromfile(tmp_path / "output.lhe").events)) == 3


@pytest.mark.parametrize("comment", ["# 1 2 3", "# seed 12", "#pdf 1 2"])
def test_other_comments_are_no_scales(lhe_factory, comment):
    incoming, particles, _ = lhe_factory.draw_z_and_jets(1)
    path = lhe_factory.write([lhe_factory.format_event(incoming, particles, 91, trailer=comment)], version="1.0")
    assert not [name for name in read_events(path).columns if name.startswith("scales")]


def test_a_multiplicity_that_first_appears_late_keeps_its_scales(lhe_factory):
    path = lhe_factory.write_mlm([0] * 400 + [3], "1.0")
    path.write_text(path.read_text().replace("-4 1\n", "3 1\n").replace(" 1 100 9.", " 1 1 9."))
    assert list(iter_events(path, size=100))[-1].columns["scales_pt_clust_6"][-1] > 30


def test_sampled_files_keep_the_cards_and_the_scales(lhe_factory, tmp_path):
    path = lhe_factory.write_fxfx(1200)
    cards = f"<MG5ProcCard>\n<![CDATA[\n{PROCESS_CARD}\n]]>\n</MG5ProcCard>\n<madspin>\ndecay z > e+ e-\n</madspin>\n"
    path.write_text(path.read_text().replace("<MGRunCard>", f"{cards}<MGRunCard>\n average = event_norm"))
    write_events(tmp_path / "sampled.lhe", sc.fit(path, preset="smoke").sample(200, seed=0))
    text = (tmp_path / "sampled.lhe").read_text()
    assert PROCESS_CARD in text.partition("<MG5ProcCard>")[2] and "decay z > e+ e-" in text.partition("<madspin>")[2]
    weights = {event.eventinfo.weight for event in pylhe.LHEFile.fromfile(tmp_path / "sampled.lhe").events}
    assert "average = event_norm" in text and list(weights) == pytest.approx([100])
    assert all(scale == jets[0] for scale, _, jets in parse_jet_scales(tmp_path / "sampled.lhe"))


def test_markup_in_a_process_card_stays_text(lhe_factory, tmp_path):
    events, card = read_events(lhe_factory.write_fxfx(2)), "generate p p > z # ]]></MG5ProcCard></init> & <event>"
    write_events(tmp_path / "output.lhe", replace(events, metadata=replace(events.metadata, process_card=card)))
    assert read_events(tmp_path / "output.lhe").metadata.process_card == card


def test_dipole_scales_are_refused(lhe_factory):
    path = lhe_factory.write_fxfx(50)
    path.write_text(path.read_text().replace("pt_clust_4", "scalup_1_4"))
    with pytest.raises(SurrogateError, match="scalup_1_4"):
        fit_dresser(read_events(path))


def test_a_merged_sample_with_a_negative_region_is_refused(lhe_factory):
    events = read_events(lhe_factory.write_fxfx(800))
    is_soft = np.hypot(events.particles["px"], events.particles["py"])[3::4] < 32
    scattered, localised = (
        replace(events, columns=events.columns | {"weight": np.where(mask, -1.0, 1.0)})
        for mask in (np.roll(is_soft, 1), is_soft)
    )
    assert why_not_dressable(scattered) is None
    assert "net negative weight" in why_not_dressable(localised)


def test_a_format_1_dresser_of_a_merged_sample_is_refused(stored_runs):
    stored = Dresser.load(stored_runs / "fit" / "models" / "dressing.safetensors")
    metadata = stored.config.metadata | {"run_card": "1 = ickkw"}
    assert stored.refusal is None
    with pytest.raises(SurrogateError, match="clustering scales"):
        Dresser(stored.config.model_copy(update={"metadata": metadata})).dress(Events(np.zeros(1, int), {}))


def test_dressing_keeps_weights_and_cross_section(lhe_factory):
    events = read_events(lhe_factory.write_fxfx(100))
    dresser = fit_dresser(events)
    given = events.outgoing().scale_weights(np.linspace(0.5, 2, 100)).with_cross_section(7.0)
    dressed = dresser.dress(given)
    np.testing.assert_array_equal(dressed.weight, given.weight)
    assert dressed.metadata.normalisation == given.metadata.normalisation
    with pytest.raises(SurrogateError, match="sqrt_s_gev = 14000"):
        dresser.dress(replace(given, metadata=Metadata(sqrt_s_gev=14000)))


def test_a_rare_final_state_pairs_the_particles_of_a_resonance(lhe_factory):
    events = []
    for _ in range(100):
        text = lhe_factory.format_decay({"id": 25}, [{"id": 22}, {"id": 22}], lhe_factory.random.normal(125, 0.1))
        rows = np.loadtxt(text.splitlines()[4:7])
        particles = [{"id": 25, "status": 2, "mass": rows[0, 10]}, *[{"id": 22, "mother": 3}] * 2]
        particles = [item | {"momentum": row[[9, 6, 7, 8]]} for item, row in zip(particles, rows, strict=True)]
        px = lhe_factory.random.uniform(20, 70)
        particles += [{"id": 22, "momentum": lhe_factory.draw_momentum(sign * px, 0)} for sign in (1, -1)]
        events.append(lhe_factory.format_event([(21, 501, 502), (21, 502, 501)], particles, 125))
    assert (np.abs(parse_particles(redress(lhe_factory.write(events)), 25)[:, 10] - 125) < 1).mean() > 0.9


def test_many_final_states_cost_little_and_store_no_momenta(lhe_factory, tmp_path):
    pairs = itertools.islice(itertools.combinations(range(1000, 1100), 2), 1100)
    events = read_events(lhe_factory.write(lhe_factory.format_decay({"id": 25}, [{"id": i} for i in p]) for p in pairs))
    start = time.process_time()
    fit_dresser(events, steps=2000).save(tmp_path / "dresser.safetensors")
    dressed = Dresser.load(tmp_path / "dresser.safetensors").dress(events)
    assert time.process_time() - start < 8
    np.testing.assert_array_equal(dressed.particles["pdg_id"], events.particles["pdg_id"])
    tensors = load_file(tmp_path / "dresser.safetensors").values()
    assert {value for tensor in tensors if tensor.is_floating_point() for value in tensor.tolist()} == {1}


@pytest.mark.parametrize("field", ["record_count", "nodes", "hidden"])
def test_a_header_with_a_huge_size_is_refused(lhe_factory, tmp_path, field):
    dresser = fit_dresser(read_events(lhe_factory.write_mlm([1] * 250 + [2], "3.0")), steps=1)
    header = re.sub(rf'"{field}":\d+', f'"{field}":{10**11}', dresser.config.model_dump_json())
    assert json.loads(header) != dresser.config.model_dump(mode="json")
    tensors = {name: tensor.contiguous() for name, tensor in dresser.state_dict().items()}
    save_file(tensors, tmp_path / "dresser.safetensors", {"shape": header})
    with pytest.raises(SurrogateError, match="damaged"):
        Dresser.load(tmp_path / "dresser.safetensors")


@pytest.fixture(scope="module")
def measure_matched_cross_section(tmp_path_factory):
    prefix, program = find_program("pythia"), tmp_path_factory.mktemp("pythia") / "jet_matching"
    libraries = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lpythia8", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(["c++", Path(__file__).with_name("jet_matching.cc"), "-o", program, *libraries], check=True)

    def measure(path, *settings):
        command = [program, path, "JetMatching:qCut = 45", "JetMatching:nJetMax = 2", *settings]
        output = subprocess.run(
            command, env=build_environment(prefix), capture_output=True, text=True, check=True
        ).stdout
        return tuple(map(float, re.search(r"(?m)^matched (\S+) (\S+)", output).groups()))

    return measure


@pytest.mark.simulator
@pytest.mark.parametrize("scheme", ["FxFx", "FxFx without scales", "MLM 1.0", "MLM 3.0"])
def test_pythia_matches_dressed_events_like_their_file(lhe_factory, measure_matched_cross_section, tmp_path, scheme):
    is_fxfx = scheme.startswith("FxFx")
    path = lhe_factory.write_fxfx(2000, 0.2) if is_fxfx else lhe_factory.write_mlm([0, 1, 2] * 700, scheme[-3:])
    if scheme == "FxFx without scales":
        path.write_text(re.sub(r"<scales.*\n", "", path.read_text()).replace('"3.0"', '"1.0"'))
    write_events(tmp_path / "converted.lhe", read_events(path))
    (expected, expected_error), (converted, _), (dressed, error) = (
        measure_matched_cross_section(file, f"JetMatching:doFxFx = {is_fxfx}")
        for file in (path, tmp_path / "converted.lhe", redress(path, steps=200))
    )
    assert 5 < expected < 90
    assert converted == pytest.approx(expected, abs=expected_error)
    assert dressed == pytest.approx(expected, abs=3 * np.hypot(expected_error, error))
