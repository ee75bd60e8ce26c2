"""Files that could pass for other events than they hold."""

import gzip
import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Layout, check_output, read_events, write_events
from surrogate_core.events.conversion import convert_events
from surrogate_core.physics.summary import summarise

ORDER = ("E", "px", "py", "pz")
PAIR = Layout(ORDER, (11, -12))
WIDE = "E1,px1,py1,pz1,E2,px2,py2,pz2\n"
ROW = "5,3,4,0,5,-3,-4,0\n"
LISTS = {"px": [[0.0, 3.0]], "py": [[0.0, 4.0]], "pz": [[9.0, 0.0]], "mass": [[0.0, 0.0]], "pdg_id": [[21, 21]]}


def saved(directory, text, name="a.csv"):
    (directory / name).write_text(text)
    return directory / name


def stored(directory, columns, name="a.parquet"):
    pq.write_table(pa.table(columns), directory / name)
    return directory / name


def test_the_columns_of_an_electron_are_not_energies(tmp_path):
    path = saved(tmp_path, "E_e,px_e,py_e,pz_e,E_nu,px_nu,py_nu,pz_nu\n" + ROW)
    assert read_events(path, Layout(pdg_ids=(11, -12))).particles["px"].tolist() == [3, -3]


def test_ids_must_number_as_the_groups_of_columns(tmp_path):
    with pytest.raises(SurrogateError, match="one id each"):
        read_events(saved(tmp_path, WIDE + ROW), Layout(pdg_ids=(24, 11, -12)))


@pytest.mark.parametrize("row", ["nan," * 7 + "nan\n", "#N/A," * 7 + "#N/A\n", "#VALUE!" + ROW[1:], "#####" + ROW[1:]])
def test_a_faulty_row_is_not_skipped(row, tmp_path):
    with pytest.raises(SurrogateError, match=r"event 2|line 3"):
        read_events(saved(tmp_path, WIDE + ROW + row + ROW), Layout(pdg_ids=(11, -12)))


@pytest.mark.parametrize("first", ["nan" + ROW[1:], "x" + ROW[1:]])
def test_a_faulty_first_row_is_no_title(first, tmp_path):
    with pytest.raises(SurrogateError, match=r"event 1|line 1"):
        read_events(saved(tmp_path, first + ROW), PAIR)


@pytest.mark.parametrize("opening", ["0,1,2,3,4,5,6,7\n", "# 1 2 3 4\n", "Run 7, 2 events\n"])
def test_a_numbered_header_is_no_event(opening, tmp_path):
    assert read_events(saved(tmp_path, opening + ROW), PAIR).particles["px"].tolist() == [3, -3]


def test_momenta_in_another_unit_than_energies_are_refused(tmp_path):
    with pytest.raises(SurrogateError, match="exceed its energies"):
        read_events(saved(tmp_path, "5,3000,4000,0,5,-3000,-4000,0\n"), PAIR)


@pytest.mark.parametrize("filler", [0, -1, -999, np.nan])
def test_padding_in_any_place_and_unit_keeps_the_ids(filler, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[[filler] * 4, [5e3, 3e3, 4e3, 0], [5e3, -3e3, -4e3, 0]]]))
    events = read_events(tmp_path / "a.npy", Layout(ORDER, (22, 11, -12), "MeV"))
    assert events.particles["pdg_id"].tolist() == [11, -12] and events.particles["px"].tolist() == [3, -3]


@pytest.mark.parametrize("suffix", ["parquet", "npz", "csv"])
def test_an_event_s_mass_or_energy_is_not_its_particles(suffix, tmp_path):
    wide = saved(tmp_path, WIDE.replace("\n", ",mass\n") + ROW.replace("\n", ",10\n"))
    listed = stored(tmp_path, LISTS | {"energy": [14.0]})
    for source, name, value in ((wide, "event_mass", 10), (listed, "event_energy", 14)):
        convert_events(source, tmp_path / f"b.{suffix}", layout=Layout(pdg_ids=(11, -12)), overwrite=True)
        back = read_events(tmp_path / f"b.{suffix}")
        assert back.particles["mass"].tolist() == [0, 0] and back.columns[name].tolist() == [value]


def test_a_plain_status_belongs_to_the_only_collection(tmp_path):
    columns = {f"particle_{name}": values for name, values in LISTS.items()} | {"status": [[-1, 1]]}
    assert read_events(stored(tmp_path, columns)).particles["status"].tolist() == [-1, 1]


def test_a_status_in_words_is_refused(tmp_path):
    with pytest.raises(SurrogateError, match="1 for outgoing"):
        read_events(stored(tmp_path, LISTS | {"status": [["in", "out"]]}))


def test_lists_of_scale_weights_come_through(tmp_path):
    events = read_events(stored(tmp_path, LISTS | {"genWeight": [2.0], "LHEScaleWeight": [[0.9, 1.0, 1.1]]}))
    assert events.weight.tolist() == [2] and events.columns["LHEScaleWeight_2"].tolist() == [1.1]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "hepmc"])
def test_a_further_weight_may_be_named_nominal(suffix, jets, tmp_path):
    write_events(
        tmp_path / f"a.{suffix}", replace(jets[:1], columns={"weight": np.r_[2.0], "weight_nominal": np.r_[3.0]})
    )
    back = read_events(tmp_path / f"a.{suffix}")
    assert (back.weight.tolist(), back.columns["weight_nominal"].tolist()) == ([2], [3])


def test_hepmc_s_nominal_weight_is_found_by_name(jets, tmp_path):
    write_events(tmp_path / "a.hepmc", replace(jets[:1], columns={"weight": np.r_[2.0], "weight_Weight": np.r_[3.0]}))
    back = read_events(saved(tmp_path, (tmp_path / "a.hepmc").read_text().replace("W Default", "W MUR2"), "b.hepmc"))
    assert (back.weight.tolist(), back.columns["weight_MUR2"].tolist()) == ([3], [2])


@pytest.mark.parametrize("suffix", ["parquet", "npz", "h5"])
def test_whole_weights_in_one_file_do_not_round_those_of_the_next(suffix, tmp_path):
    files = [stored(tmp_path, LISTS | {"weight": [weight]}, f"{weight}.parquet") for weight in (1, 0.95)]
    convert_events(files, tmp_path / f"b.{suffix}")
    assert read_events(tmp_path / f"b.{suffix}").weight.tolist() == [1, 0.95]
    with pytest.raises(SurrogateError, match="weight starts as int64"):
        write_events(tmp_path / f"c.{suffix}", list(map(read_events, files)))


@pytest.mark.parametrize(("suffix", "start"), [("lhe", b"\n<event"), ("hepmc", b"\nE ")])
@pytest.mark.parametrize("packed", [False, True])
def test_a_file_cut_between_two_events_is_refused(suffix, start, packed, jets, tmp_path):
    write_events(tmp_path / f"a.{suffix}", jets[:3])
    text = (tmp_path / f"a.{suffix}").read_bytes()
    path, cut = tmp_path / f"b.{suffix}{'.gz' * packed}", text[: text.rindex(start) + 1]
    path.write_bytes(gzip.compress(cut) if packed else cut)
    with pytest.raises(SurrogateError, match=r"truncated.* after event 2"):
        read_events(path)


def test_sherpa_s_placeholder_is_no_cross_section(jets, tmp_path):
    metadata = replace(jets.metadata, cross_section_pb=None, weighting=3, subprocesses=[(1, 1, 1, 1)])
    columns = {"weight": np.r_[600.0, 600.0], "event_trials": np.r_[1, 5]}
    write_events(tmp_path / "a.lhe", replace(jets[:2], columns=columns, metadata=metadata))
    actual = read_events(tmp_path / "a.lhe").metadata
    assert actual.cross_section_pb == summarise(tmp_path / "a.lhe")["cross_section_pb"] == 200
    assert actual.cross_section_error_pb == pytest.approx(np.hypot(400, 400) / 6)


def test_negative_weights_make_the_weighting_negative(quirks, tmp_path):
    write_events(tmp_path / "a.lhe", replace(quirks, metadata=replace(quirks.metadata, weighting=4)))
    assert read_events(tmp_path / "a.lhe").metadata.weighting == -4


def test_resonances_without_daughters_are_not_called_showerable(quirks, tmp_path, caplog):
    particles = {name: values for name, values in quirks.particles.items() if not name.startswith("mother")}
    write_events(tmp_path / "a.lhe", replace(quirks, particles=particles))
    assert "cannot be showered" in caplog.text


def test_an_unknown_block_in_an_event_is_reported(jets, tmp_path, caplog):
    write_events(tmp_path / "a.lhe", jets[:2])
    text = (tmp_path / "a.lhe").read_text()
    with caplog.at_level(logging.INFO, "surrogate_core.events"):
        read_events(tmp_path / "a.lhe")
        assert not caplog.text
        read_events(saved(tmp_path, text.replace("</event>", '<weight name="sqme">1</weight></event>'), "b.lhe"))
    assert "Not read" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"), [("a.csv/b.lhe", "not a writable directory"), ("b.hepmc2", "not written")]
)
def test_an_impossible_output_is_refused_before_any_work(name, message, tmp_path):
    saved(tmp_path, ROW)
    with pytest.raises(SurrogateError, match=message):
        check_output(tmp_path / name)


def test_a_library_s_refusal_to_write_is_one_line(quirks, tmp_path):
    orphans = quirks.particles | {"mother1": quirks.particles["mother1"] * 40}
    with pytest.raises(SurrogateError, match="Cannot write"):
        write_events(tmp_path / "a.hepmc", replace(quirks, particles=orphans))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["totalWeight", "weight_final", "LHEWeight_originalXWGTUP"])
def test_the_only_weight_column_is_the_nominal_one(name, tmp_path):
    path = stored(tmp_path, LISTS | {name: [2.5]})
    assert read_events(path).weight.tolist() == [2.5]
    assert read_events(path, Layout(weight="none")).weight.tolist() == [1]


def test_an_ambiguous_nominal_weight_must_be_named(quirks_file, tmp_path):
    path = stored(tmp_path, LISTS | {"totalWeight": [2.5], "puWeight": [0.9]})
    with pytest.raises(SurrogateError, match="totalWeight, puWeight is named as the nominal"):
        read_events(path)
    assert read_events(path, Layout(weight="totalWeight")).weight.tolist() == [2.5]
    with pytest.raises(SurrogateError, match="no event column 'total'"):
        read_events(path, Layout(weight="total"))
    with pytest.raises(SurrogateError, match="names its own nominal weight"):
        read_events(quirks_file, Layout(weight="weight_up"))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_variations_of_unweighted_events_are_read_back(suffix, jets, tmp_path):
    write_events(tmp_path / f"a.{suffix}", iter([replace(jets[:1], columns={"weight_up": np.r_[3.0]})]))
    back = read_events(tmp_path / f"a.{suffix}")
    assert (back.weight.tolist(), back.columns["weight_up"].tolist()) == ([1], [3])


def test_a_table_with_two_cross_sections_is_refused(tmp_path):
    text = "event,pdg_id,px,py,pz,mass,cross_section_pb\n0,21,1,2,3,0,900\n1,21,4,5,6,0,100\n"
    with pytest.raises(SurrogateError, match="cross_section_pb holds both 900 and 100"):
        read_events(saved(tmp_path, text))


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_rows_keep_the_les_houches_version(suffix, jets, tmp_path):
    write_events(tmp_path / f"a.{suffix}", replace(jets[:2], metadata=replace(jets.metadata, lhe_version=1)))
    convert_events(tmp_path / f"a.{suffix}", tmp_path / "a.lhe")
    assert (tmp_path / "a.lhe").read_text().startswith('<LesHouchesEvents version="1.0">')
