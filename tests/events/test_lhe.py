import zlib
from dataclasses import replace

import numpy as np
import pylhe
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import read_events, write_events
from surrogate_core.events.metadata import GENERATOR


def edited(source, directory, old, new):
    text = source.read_text()
    assert old in text
    (directory / "edited.lhe").write_text(text.replace(old, new))
    return directory / "edited.lhe"


def test_the_habits_of_several_generators(quirks):
    assert quirks.counts.tolist() == [5, 5] and quirks.weight.tolist() == [20, -20]
    assert quirks.particles["py"][3:5].tolist() == [-36, 36] and quirks.particles["py"][7] == 1e-101
    expected = {
        "weight_up": [18.1234567, -19],
        "weight_down": [22, -21],
        "event_npNLO": [0, np.nan],
        "event_trials": [np.nan, 7],
        "scales_mur": [45, np.nan],
        "process_id": [1, 2],
        "alpha_s": [0.12, 0.14],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(quirks.columns[name], values)
    metadata = quirks.metadata
    assert (metadata.cross_section_pb, metadata.cross_section_error_pb, metadata.sqrt_s_gev) == (20, 0.5, 13000)
    assert (metadata.generator, metadata.pdf_ids) == ("Handmade 0.1", (260000, 260000))
    assert metadata.process == "p p > e+ e-; p p > e+ e- j @2"
    assert metadata.run_card == "20.0 = ptj ! jets have pT > 20"
    assert metadata.weight_labels == {"weight_up": "muR=2", "weight_down": "muR=0.5"}


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_other_line_endings(ending, quirks, quirks_file, tmp_path, assert_same):
    (tmp_path / "a.lhe").write_bytes(b"\xef\xbb\xbf" + quirks_file.read_bytes().replace(b"\n", ending.encode()))
    assert_same(quirks, read_events(tmp_path / "a.lhe"))
    assert read_events(tmp_path / "a.lhe").metadata == quirks.metadata


def test_without_a_stated_cross_section_the_weights_give_it(quirks_file, tmp_path):
    path = edited(quirks_file, tmp_path, "1.5E+01 3.0E-01 1.0E+00 1\n  5.0E+00", "-1 -1 1 1\n -1")
    assert read_events(edited(path, tmp_path, "-2.0E+01", "-4")).metadata.cross_section_pb == (20 - 4) / (1 + 7)


def test_the_energy_wins_over_a_mass_that_contradicts_it(quirks_file, tmp_path):
    assert read_events(edited(quirks_file, tmp_path, "90 90 0.", "90 80 0.")).particles["mass"][2] == 90


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" 5 2 -2.0", " 6 2 -2.0", "event 2 .* fewer particle lines"),
        (" 5 2 -2.0", " 4 2 -2.0", "event 2 .* more particle lines"),
        ("-30 -40", "-30 -4x0", "event 2 .* '-4x0' is not a number"),
        ("-30 -40", "-30", "event 2 .* 12 numbers"),
        ("-30 -40", "-30 NaN", "event 2 .* non-finite py"),
        ('<event trials="7">', "", "event 2 .* tag is missing"),
        ("</scales>\n</event>", "</scales>", "event 1 .* tag is missing"),
        ("</LesHouchesEvents>", "", "truncated.* after event 2"),
        ("-4 2\n", "\n", "<init>"),
    ],
)
def test_damage_is_located(old, new, message, quirks_file, tmp_path):
    with pytest.raises(SurrogateError, match=message):
        read_events(edited(quirks_file, tmp_path, old, new))


def test_a_break_in_a_compressed_file_is_located(jets, tmp_path):
    write_events(tmp_path / "whole.lhe", jets)
    packed = zlib.compress((tmp_path / "whole.lhe").read_bytes(), wbits=31)
    (tmp_path / "a.lhe.gz").write_bytes(cut := packed[: len(packed) // 2])
    whole = zlib.decompressobj(wbits=31).decompress(cut).count(b"</event>")
    assert whole > 100
    with pytest.raises(SurrogateError, match=f"after event {whole}\\."):
        read_events(tmp_path / "a.lhe.gz")


def test_joined_files_are_not_read_as_the_first_alone(quirks_file, tmp_path):
    (tmp_path / "a.lhe").write_text(quirks_file.read_text() * 2)
    with pytest.raises(SurrogateError, match="after its closing tag"):
        read_events(tmp_path / "a.lhe")


@pytest.mark.parametrize("name", ["a.lhe", "a.lhe.gz"])
def test_pylhe_reads_what_we_write(name, quirks, tmp_path):
    write_events(tmp_path / name, replace(quirks, metadata=replace(quirks.metadata, process='a <b> & "c"')))
    file = pylhe.LHEFile.fromfile(tmp_path / name, generator=False)
    assert (file.init.initInfo.energyA, file.init.initInfo.weightingStrategy) == (6500, -4)
    assert [(line.xSection, line.procId) for line in file.init.procInfo] == [(15, 1), (5, 2)]
    first, second = file.events
    assert first.weights == {"up": 18.1234567, "down": 22} and first.scales == {"muf": 90, "mur": 45}
    assert (second.eventinfo.weight, second.eventinfo.aqcd, second.attributes) == (-20, 0.14, {"trials": "7"})
    assert first.particles[3] == pylhe.LHEParticle(11, 1, 3, 3, 0, 0, 27, -36, 0, 45, 0, 0, -1)


def test_we_read_what_pylhe_writes(jets, tmp_path, assert_same):
    write_events(tmp_path / "a.lhe", jets)
    file = pylhe.LHEFile.fromfile(tmp_path / "a.lhe", generator=False)
    init = file.init
    assert (init.initInfo.beamA, init.initInfo.weightingStrategy, init.procInfo[0].xSection) == (2212, 3, 8795)
    assert [(p.mother1, p.mother2) for p in file.events[0].particles] == [(0, 0)] * 2 + [(1, 2)] * 3
    for name in ("b.lhe.gz", "b.hdf5"):
        file.tofile(tmp_path / name)
        back = read_events(tmp_path / name)
        assert_same(jets, back)
        assert (back.metadata.cross_section_pb, back.metadata.sqrt_s_gev) == (8795, 14000)


def test_bare_events_are_written_with_a_warning(jets, tmp_path, caplog):
    write_events(tmp_path / "a.lhe", replace(jets.outgoing(), columns={"luminosity": np.ones(len(jets))}))
    assert "cannot be showered" in caplog.text and "left out: luminosity" in caplog.text


def test_sampled_events_that_a_shower_cannot_take_are_refused(jets, tmp_path):
    sampled = replace(jets.outgoing(), metadata=jets.metadata.for_generated(GENERATOR))
    with pytest.raises(SurrogateError, match="sampled events cannot be showered"):
        write_events(tmp_path / "a.lhe", sampled)
    assert not list(tmp_path.iterdir())


def test_a_momentum_that_is_not_finite_is_refused(quirks, tmp_path):
    events = replace(quirks, particles=quirks.particles | {"px": quirks.particles["px"] * np.nan})
    with pytest.raises(SurrogateError, match="not finite"):
        write_events(tmp_path / "events.lhe", events)
    assert not list(tmp_path.iterdir())
