from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, bundled_sample, iter_events, read_events, write_events
from surrogate_core.events.table import compute_offsets

WHOLE = ["parquet", "lhe", "lhe.gz", "hepmc", "hepmc.gz", "root", "h5", "npz"]
SUFFIXES = [*WHOLE, "npy", "csv", "csv.gz", "tsv"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_everything_comes_back(suffix, quirks, tmp_path, assert_same, caplog):
    write_events(tmp_path / f"a.{suffix}", quirks)
    back = read_events(tmp_path / f"a.{suffix}")
    assert_same(quirks, back)
    if suffix in WHOLE:
        assert back.metadata == quirks.metadata
        assert not caplog.text
    else:
        assert "cannot hold" in caplog.text and "run_card" in caplog.text
    if suffix != "npy":
        assert back.metadata.cross_section_pb == 20 and back.metadata.beams() == ((2212, 2212), (6500, 6500))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_chunks_join_up(suffix, tmp_path, assert_same):
    events = read_events(bundled_sample("pion_proton"))[::40]
    path = tmp_path / f"a.{suffix}"
    assert write_events(path, (events[start : start + 700] for start in range(0, len(events), 700))) == len(events)
    chunks = list(iter_events(path, size=300))
    assert len(chunks) > 1
    assert_same(events, Events.concatenate(chunks))
    assert (Events.concatenate(chunks).weight == 1).all()


@pytest.mark.parametrize("suffix", ["parquet", "lhe", "hepmc", "npz", "csv"])
@settings(max_examples=15, derandomize=True, deadline=None)
@given(counts=st.lists(st.integers(1, 5), min_size=1, max_size=6), seed=st.integers(0, 999), size=st.floats(-6, 6))
def test_any_events_come_back_exactly(suffix, counts, seed, size, tmp_path_factory):
    random, total = np.random.default_rng(seed), sum(counts)
    particles = {name: random.normal(size=total) * 10**size for name in ("px", "py", "pz")}
    particles |= {"mass": random.random(total) * 10**size, "status": np.ones(total, np.int8)}
    particles["pdg_id"] = random.choice(np.int32([21, -11, 1000010020]), total)
    events = Events(compute_offsets(np.array(counts)), particles, {"weight": random.normal(size=len(counts))})
    path = tmp_path_factory.mktemp("any") / f"a.{suffix}"
    write_events(path, events)
    back = read_events(path)
    assert back.counts.tolist() == counts and np.array_equal(back.weight, events.weight)
    assert all(np.array_equal(back.particles[name], values) for name, values in particles.items())


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 0.37, 0.93])
def test_a_truncated_file_is_refused(suffix, kept, jets, tmp_path):
    path = tmp_path / f"a.{suffix}"
    write_events(path, jets)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(SurrogateError, match="truncated" if kept else "no events") as refusal:
        read_events(path)
    assert path.name in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_another_kind_of_file_is_refused(suffix, tmp_path):
    (tmp_path / f"a.{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(SurrogateError, match=f"a.{suffix}"):
        read_events(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["parquet", "root", "h5", "npz", "lhe.gz"])
def test_a_flipped_byte_is_noticed(suffix, jets, tmp_path):
    path = tmp_path / f"a.{suffix}"
    write_events(path, jets)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if suffix in ("root", "lhe.gz") else data.index(jets.particles["pz"][300:302].tobytes())] ^= 16
    path.write_bytes(data)
    with pytest.raises(SurrogateError, match="corrupt"):
        read_events(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("good_chunks", [0, 2])
def test_a_failure_leaves_the_old_file_and_nothing_else(suffix, good_chunks, jets, tmp_path):
    def chunks():
        yield from [jets] * good_chunks
        raise KeyboardInterrupt

    path = tmp_path / f"a.{suffix}"
    path.write_text("old")
    with pytest.raises(SurrogateError, match="--overwrite"):
        write_events(path, jets)
    with pytest.raises(KeyboardInterrupt):
        write_events(path, chunks(), overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_writer_s_failure_reaches_the_caller(jets, tmp_path, monkeypatch):
    def full_disk(path, chunks):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("surrogate_core.events.parquet.write_chunks", full_disk)
    with pytest.raises(SurrogateError, match="No space left"):
        write_events(tmp_path / "a.parquet", [jets] * 20)
    assert not list(tmp_path.iterdir())


def test_files_of_one_process_are_read_together(jets, tmp_path, assert_same):
    for name, part, size in (("1.lhe", jets[:100], 8790), ("2.lhe", jets[100:], 8810)):
        write_events(tmp_path / name, replace(part, metadata=replace(part.metadata, cross_section_pb=size)))
    both = read_events(tmp_path / "*.lhe")
    assert_same(jets, both)
    assert both.metadata.cross_section_pb == pytest.approx((100 * 8790 + 200 * 8810) / 300)


@pytest.mark.parametrize("name", ["part-00000.parquet", "run_01/unweighted_events.lhe.gz"])
def test_the_pattern_offered_for_a_directory_reads_it(name, jets, tmp_path):
    write_events(tmp_path / name, jets)
    (tmp_path / "banner.txt").touch()
    with pytest.raises(SurrogateError, match="is a directory") as refusal:
        read_events(tmp_path)
    assert len(read_events(str(refusal.value).split("'")[1])) == len(jets)


def test_unit_weights_go_with_no_weights(jets, tmp_path):
    write_events(tmp_path / "a.lhe", jets[:100])
    write_events(tmp_path / "a.parquet", jets[100:])
    for names in (["a.lhe", "a.parquet"], ["a.parquet", "a.lhe"]):
        assert read_events([tmp_path / name for name in names]).weight.tolist() == [1] * 300


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sqrt_s_gev": 13000}, "beam energies"),
        ({"process": "p p > t t~"}, "process"),
        ({"cross_section_pb": 5}, "cross"),
    ],
)
def test_files_of_different_processes_are_refused(change, message, jets, tmp_path):
    write_events(tmp_path / "1.parquet", jets)
    write_events(tmp_path / "2.parquet", replace(jets, metadata=replace(jets.metadata, **change)))
    with pytest.raises(SurrogateError, match=message):
        read_events(tmp_path / "*.parquet")


@pytest.mark.parametrize("text", ["[11, -11]", "11 -11", "11,-11", "(11, -11)", "[11.0 -11.0]"])
def test_spellings_of_a_pair(text):
    metadata = Metadata.from_text({"beam_ids": text, "beam_energies_gev": "125", "cross_section_pb": "0.2 pb"})
    assert (metadata.beams(), metadata.sqrt_s_gev, metadata.cross_section_pb) == (((11, -11), (125, 125)), 250, 0.2)


def test_unreadable_metadata_is_named():
    with pytest.raises(SurrogateError, match="sqrt_s_gev = '13 TeV'"):
        Metadata.from_text({"sqrt_s_gev": "13 TeV"})


@pytest.mark.parametrize("suffix", ["hepmc", "h5", "npz", "csv"])
def test_a_file_that_cannot_grow_is_named_in_one_line(suffix, jets, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(SurrogateError, match=rf"a\.{suffix}: File too large\. Free space"):
            write_events(tmp_path / f"a.{suffix}", [jets[np.arange(3000) % len(jets)]] * 4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
