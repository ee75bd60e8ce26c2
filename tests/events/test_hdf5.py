"""HDF5 files as Sherpa, Pepper, pylhe and pandas write them."""

import pickle
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pylhe
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, iter_events, read_events, write_events
from surrogate_core.events.conversion import convert_events

INIT = "beamA beamB energyA energyB PDFgroupA PDFgroupB PDFsetA PDFsetB weightingStrategy numProcesses"
EVENT = "pid nparticles start trials scale fscale rscale aqed aqcd"
PARTICLE = "id status mother1 mother2 color1 color2 px py pz e m lifetime spin"
PARTICLES = [
    [2, -1, 0, 0, 501, 0, 0, 0, 80, 80, 0, 0, 9],
    [-2, -1, 0, 0, 0, 501, 0, 0, -20, 20, 0, 0, 9],
    [11, 1, 1, 2, 0, 0, 40, 0, 30, 50, 0, 0, 9],
    [-11, 1, 1, 2, 0, 0, -40, 0, 30, 50, 0, 0, 9],
]
MOMENTA = [[5.0, 3, 4, 0, 13, -3, -4, 12], [10.0, 6, 8, 0, 10, -6, -8, 0]]
NAMES = [f"{name}_{index}" for index in (0, 1) for name in ("E", "PX", "PY", "PZ")]


def write_lheh5(path, weights, trials, version="2.0", stride=4):
    """An event of weight 0 is blank. The header's cross-section of 100 pb is what the weights should give."""
    count = len(weights)
    particles = np.zeros((count, stride, 13))
    particles[np.array(weights) != 0, :4] = PARTICLES
    events = np.array([[1, 4, stride * i, trials[i], 91, 80, 70, 0.0078, 0.118] for i in range(count)])
    tables = {
        "init": (INIT, np.array([2212, 2212, 6500, 6500, 0, 0, 13000, 13000, 1, 1.0])),
        "procInfo": ("procId npLO npNLO xSection error unitWeight", np.array([[1, 4, -1, 100, 1, 400.0]])),
        "particles": (PARTICLE, particles.reshape(-1, 13)),
        "events": (f"{EVENT} NOMINAL MUR=2", np.c_[events, weights, np.multiply(weights, 0.5)]),
    }
    with h5py.File(path, "w") as file:
        for key, (names, values) in tables.items():
            if version.startswith("2"):
                file[key] = values
                if version == "2.0":
                    file[key].attrs[key] = np.array(names.split(), "S")
                continue
            for name, column in zip(names.split(), values.T, strict=True):
                if name not in ("NOMINAL", "MUR=2"):
                    file[f"{key.removesuffix('s')}/{name}"] = column
        if version == "1.0":
            file["event/weight"] = tables["events"][1][:, -2:]
            file["event/weight"].attrs["names"] = ["NOMINAL", "MUR=2"]
        elif version.startswith("0"):
            file["event/weight"] = weights
        if version == "0.1":
            file["index/end"] = file["event/start"][()] + 4
            file.move("event/start", "index/start")
            file["event/npLO"], file["event/npNLO"] = np.full(count, 4), np.full(count, -1)
            del file["procInfo/npLO"], file["procInfo/npNLO"]
    return path


@pytest.mark.parametrize("version", ["0.1", "0.2", "1.0", "2.0", "2.0 without names"])
@pytest.mark.parametrize("stride", [4, 6])
def test_every_version_of_lheh5_is_read(version, stride, tmp_path):
    events = read_events(write_lheh5(tmp_path / "a.hdf5", [400.0] * 3, [4] * 3, version, stride))
    assert events.four_momenta().tolist() == [[row[9], *row[6:9]] for row in PARTICLES] * 3
    assert events.metadata.cross_section_pb == 100 and events.metadata.beams() == ((2212, 2212), (6500, 6500))
    expected = {"event_npLO": 4, "event_npNLO": -1, "scale": 91, "scales_muf": 80, "scales_mur": 70, "alpha_s": 0.118}
    assert {name: events.columns[name][2] for name in expected} == expected
    if version in ("1.0", "2.0"):
        assert (events.columns["weight_MUR=2"] / events.weight).tolist() == [0.5] * 3


@pytest.mark.parametrize("size", [1, 2, 100])
def test_blank_lheh5_events_count_as_trials(size, tmp_path):
    path = write_lheh5(tmp_path / "a.hdf5", [0, 0, 300.0, 0, 300, 300, 0, 0], [1, 1, 1, 1, 2, 1, 1, 1])
    events = Events.concatenate(list(iter_events(path, size=size)))
    assert events.columns["event_trials"].tolist() == [3, 3, 3] and events.metadata.cross_section_pb == 100


def test_lheh5_becomes_les_houches_with_its_cross_section(tmp_path):
    convert_events(write_lheh5(tmp_path / "a.hdf5", [400.0] * 5, [4] * 5), tmp_path / "a.lhe")
    file = pylhe.LHEFile.fromfile(tmp_path / "a.lhe", generator=False)
    assert file.init.procInfo[0].xSection == pytest.approx(100)
    assert np.mean([event.eventinfo.weight for event in file.events]) == pytest.approx(100)
    assert (file.events[0].attributes["npLO"], file.events[0].attributes["npNLO"]) == ("4", "-1")


def test_an_lheh5_event_outside_the_particles_is_corrupt(tmp_path):
    with h5py.File(write_lheh5(tmp_path / "a.hdf5", [400.0] * 2, [4] * 2), "a") as file:
        file["events"][1, 2] = 7
    with pytest.raises(SurrogateError, match="corrupt"):
        read_events(tmp_path / "a.hdf5")


def write_frame(path, kind, names, **compression):
    """As `DataFrame.to_hdf` lays out `MOMENTA` and, in a block of its own, an integer weight."""
    with h5py.File(path, "w") as file:
        frame = file.create_group("df")
        if kind == "fixed":
            frame.attrs.update(pandas_type=np.bytes_("frame"), nblocks=2)
            labels = np.array(["weight", *names], "S")
            arrays = {"axis0": labels, "axis1": [0, 1], "block0_items": labels[1:], "block0_values": MOMENTA}
            for name, values in (arrays | {"block1_items": labels[:1], "block1_values": [[3], [4]]}).items():
                frame.create_dataset(name, data=values, **compression)
            return path

        def dump(value):
            return np.bytes_(pickle.dumps(value, 0))

        frame.attrs.update(
            pandas_type=np.bytes_("frame_table"), non_index_axes=dump([(1, ["weight", *names])]), info=dump({})
        )
        dtype = [("index", int), ("values_block_0", float, 8), ("values_block_1", int, (1,))]
        records = np.array([(0, MOMENTA[0], [3]), (1, MOMENTA[1], [4])], dtype)
        table = frame.create_dataset("table", data=records, **compression)
        table.attrs.update(values_block_0_kind=dump(names), values_block_1_kind=dump(["weight"]))
        frame["_i_table/index/bounds"] = np.zeros((2, 127))
    return path


@pytest.mark.parametrize("kind", ["fixed", "table"])
@pytest.mark.parametrize("compression", [{}, hdf5plugin.Blosc()], ids=["plain", "blosc"])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_data_frame_of_pandas_is_read(kind, compression, is_named, tmp_path, monkeypatch):
    path = write_frame(tmp_path / "a.h5", kind, NAMES if is_named else list(range(8)), **compression)
    monkeypatch.delattr(pickle, "loads")
    events = read_events(path, Layout(() if is_named else ("weight", "E", "px", "py", "pz"), (11, -11)))
    assert events.four_momenta().reshape(2, 8).tolist() == MOMENTA and events.weight.tolist() == [3, 4]


def test_an_unknown_compression_is_named_and_not_called_corrupt(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("px", (4,), float, compression=305, allow_unknown_filter=True)
    with pytest.raises(SurrogateError, match="compressed with the filter"):
        read_events(tmp_path / "a.h5")


@pytest.mark.parametrize("shape", [(1, 10**9), (10**12, 4)])
def test_a_huge_dataset_in_a_small_file_is_refused_unread(shape, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("momenta", shape, float, chunks=(1, 4))
    with pytest.raises(SurrogateError, match="has the shape"):
        read_events(tmp_path / "a.h5", Layout(("E", "px", "py", "pz"), (21,)))


def test_pylhe_s_lheh5_keeps_the_cards(quirks, tmp_path):
    write_events(tmp_path / "a.lhe", quirks)
    file = pylhe.LHEFile.fromfile(tmp_path / "a.lhe", generator=False)
    file.tofile(tmp_path / "a.hdf5", pylhe.LHEHDF5Format())
    events = read_events(tmp_path / "a.hdf5")
    assert events.metadata.process == quirks.metadata.process and events.metadata.run_card is not None


def test_blosc_is_read_by_a_process_that_has_not_loaded_its_filter(tmp_path):
    path = write_frame(tmp_path / "a.h5", "fixed", NAMES, **hdf5plugin.Blosc())
    code = "import sys, surrogate_core.events as e; print(len(e.read_events(sys.argv[1], e.Layout(pdg_ids=(11, -11)))))"
    assert subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True).stdout == "2\n"
