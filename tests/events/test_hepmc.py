from dataclasses import replace

import numpy as np
import pyhepmc
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import read_events, write_events


def write_showered(path, form="hepmc3"):
    """Made-up events in MeV: two beams, their partons, a Z that decays, and remnants."""
    energy = np.array([100, 100, 45, 45, 90, 45, 45, 55, 55]) * 1e3
    px = np.array([0, 0, 0, 0, 0, 45, -45, 0, 0]) * 1e3
    pz = np.array([100, -100, 45, -45, 0, 0, 0, 55, -55]) * 1e3
    ids, status = [2212, 2212, 2, -2, 23, 13, -13, 2212, 2212], [4, 4, 21, 21, 62, 1, 1, 1, 1]
    parents = np.int32([[0, 0], [0, 0], [1, 1], [2, 2], [3, 4], [5, 5], [5, 5], [1, 1], [2, 2]])
    run = pyhepmc.GenRunInfo()
    run.weight_names, run.tools = ["Default", "muR2"], [("Handmade", "0.1", "")]
    with pyhepmc.open(path, "w", format=form) as file:
        for number in range(3):
            event = pyhepmc.GenEvent(run, pyhepmc.Units.MEV)
            event.from_hepevt(number, px, 0 * px, pz, energy, 9e4 * np.equal(ids, 23), ids, status, parents)
            event.weights = [1.0 - number, 5.0]
            event.cross_section = pyhepmc.GenCrossSection()
            event.cross_section.set_cross_section(10.0 + number, 1.0)
            file.write(event)


@pytest.mark.parametrize("form", ["hepmc3", "hepmc2"])
def test_a_showered_file_in_mev(form, tmp_path):
    write_showered(tmp_path / "a.hepmc", form)
    assert "U MEV" in (tmp_path / "a.hepmc").read_text()
    events = read_events(tmp_path / "a.hepmc")
    assert events.incoming().counts.tolist() == [2] * 3 and events.counts.tolist() == [6] * 3
    assert sorted(events[:1].outgoing().four_momenta()[:, 0]) == [45, 45, 55, 55]
    assert events.weight.tolist() == [1, 0, -1] and events.columns["weight_muR2"].tolist() == [5] * 3
    assert events.metadata.cross_section_pb == 12  # the last estimate
    assert events.metadata.beams() == ((2212, 2212), (100, 100))


def test_pyhepmc_finds_the_hard_process(quirks, tmp_path):
    write_events(tmp_path / "a.hepmc", quirks)
    with pyhepmc.open(tmp_path / "a.hepmc") as file:
        first, second = file
    assert [(p.pid, p.status) for p in first.particles] == [
        (2212, 4), (2212, 4), (2, 21), (-2, 21), (23, 22), (11, 1), (-11, 1),
    ]  # fmt: skip
    assert [parent.pid for parent in first.particles[5].parents] == [23]
    assert (first.cross_section.xsec(), second.weight(), second.weight("down")) == (20, -20, -21)


@pytest.mark.parametrize("damage", [lambda line: "", lambda line: line[:30], lambda line: line.replace("e+", "x", 1)])
def test_damage_inside_is_located(damage, jets, tmp_path):
    write_events(tmp_path / "a.hepmc", jets[:5])
    lines = (tmp_path / "a.hepmc").read_text().split("\n")
    place = [index for index, line in enumerate(lines) if line.startswith("P 6 ")][2]
    lines[place] = damage(lines[place])
    (tmp_path / "a.hepmc").write_text("\n".join(lines))
    with pytest.raises(SurrogateError, match=r"event 3 .*corrupt"):
        read_events(tmp_path / "a.hepmc")


@pytest.mark.parametrize("suffix", ["hepmc", "hepmc.gz"])
def test_events_that_share_a_skeleton_keep_their_own_values(suffix, jets, tmp_path):
    random = np.random.default_rng(0)
    events = jets.keep_particles((jets.particles["pdg_id"] != 21) | (jets.particles["status"] < 0))
    scale = np.where(random.random(len(events)) < 0.3, np.nan, random.random(len(events)))
    weights = random.normal(size=(len(events), 2))
    events = replace(events, columns={"weight": weights[:, 0], "weight_up": weights[:, 1], "scale": scale})
    assert len(set(events.counts)) > 1
    write_events(tmp_path / f"a.{suffix}", [events[:100], events[100:]])
    with pyhepmc.open(tmp_path / f"a.{suffix}") as file:
        records = list(file)
    assert [record.event_number for record in records] == list(range(len(events)))
    assert [list(record.weights) for record in records] == weights.tolist()
    for index, record in enumerate(records):
        event, members = events[index : index + 1], record.particles[2:]
        assert [[p.momentum.e, *list(p.momentum)[:3]] for p in members] == event.four_momenta().tolist()
        assert [p.generated_mass for p in members] == event.particles["mass"].tolist()
        assert [p.pid for p in members] == event.particles["pdg_id"].tolist()
        assert all([parent.id for parent in p.parents] == [3, 4] for p in members[2:])
        for name, key in (("color", "flow1"), ("anticolor", "flow2")):
            actual = [p.attributes[key].astype(int) if key in p.attributes else 0 for p in members]
            assert actual == event.particles[name].tolist()
        actual = record.attributes["event_scale"].astype(float) if "event_scale" in record.attributes else np.nan
        np.testing.assert_equal(actual, scale[index])
        assert record.cross_section.xsec("up") == events.metadata.cross_section_pb


def test_a_missing_further_weight_leaves_the_file_readable(quirks, tmp_path, caplog):
    write_events(tmp_path / "a.hepmc", replace(quirks, columns=quirks.columns | {"weight_up": np.array([3, np.nan])}))
    assert "the nominal is written: 1" in caplog.text
    assert read_events(tmp_path / "a.hepmc").columns["weight_up"].tolist() == [3, quirks.weight[1]]


def write_hepmc2(path, names, weights):
    quoted_names = " ".join(f'"{name}"' for name in names)
    path.write_text(
        "HepMC::Version 2.06.09\nHepMC::IO_GenEvent-START_EVENT_LISTING\n"
        f"E 0 -1 -1 -1 -1 0 -1 1 1 2 0 {len(weights)} {' '.join(map(str, weights))}\nN {len(names)} {quoted_names}\n"
        "U GEV MM\nC 60.0 1.0\nV -1 0 0 0 0 0 2 1 0\nP 1 11 0 0 45 45 0 4 0 0 -1 0\nP 2 -11 0 0 -45 45 0 4 0 0 -1 0\n"
        "P 3 23 0 0 0 90 90 1 0 0 0 0\nHepMC::IO_GenEvent-END_EVENT_LISTING\n"
    )
    return path


@pytest.mark.parametrize(
    "names",
    [
        ["MUF=0.5_MUR=0.5_MERGING=0.000", "MUF=2.0_MUR=2.0_MERGING=0.000", "Weight_MERGING=0.000"],
        ["EXTRA__MEWeight", "MUR=1__MUF=1__LHAPDF=13000", "Weight"],
        ["MUF=0.5_MUR=1.0", "MUF=1.0_MUR=0.5", "MUF=1.0_MUR=1.0"],
        ["muR=0.20000E+01", "fsr:muRfac=0.5", "muR=0.10000E+01"],
    ],
)
def test_the_nominal_weight_is_found_among_variations(names, tmp_path):
    events = read_events(write_hepmc2(tmp_path / "a.hepmc", names, [13, 7, 10]))
    assert events.weight.tolist() == [10] and events.columns[f"weight_{names[0]}"].tolist() == [13]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["set_a_1\nset_b_2", "Weight"], "'set_a_1' contains a line break"),
        (["MUR=0.5", "MUR=2"], "named as variations"),
    ],
)
def test_unusable_weight_names_are_named_as_the_cause(names, cause, tmp_path):
    with pytest.raises(SurrogateError, match=cause):
        read_events(write_hepmc2(tmp_path / "a.hepmc", names, [13, 10]))


def test_the_cross_section_is_that_of_the_nominal_weight(tmp_path):
    (tmp_path / "a.hepmc").write_text(
        "HepMC::Version 3.02.05\nHepMC::Asciiv3-START_EVENT_LISTING\nW MUR=2\\|Weight\nE 0 1 3\nU GEV MM\nW 13 10\n"
        "A 0 GenCrossSection 78 2 -1 -1 60 1\nP 1 0 11 0 0 45 45 0 4\nP 2 0 -11 0 0 -45 45 0 4\nV -1 0 [1,2]\n"
        "P 3 -1 23 0 0 0 90 90 1\nHepMC::Asciiv3-END_EVENT_LISTING\n"
    )
    metadata = read_events(tmp_path / "a.hepmc").metadata
    assert (metadata.cross_section_pb, metadata.cross_section_error_pb) == (60, 1)


def test_a_cross_section_that_another_program_changed_is_taken(jets, tmp_path):
    write_events(path := tmp_path / "a.hepmc", jets[:2])
    path.write_text(path.read_text().replace("GenCrossSection 8.795", "GenCrossSection 4.000"))
    assert read_events(path).metadata.cross_section_pb == 4000


def test_lines_that_end_in_cr_are_named_as_the_cause(tmp_path):
    path = write_hepmc2(tmp_path / "a.hepmc", ["Weight"], [1])
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(SurrogateError, match="CR alone"):
        read_events(path)
