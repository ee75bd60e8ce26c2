import os
import subprocess
import sys
import time

import pytest

from surrogate_core.atomic import open_output
from surrogate_core.errors import SurrogateError
from surrogate_core.events import read_events, write_events


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_writer_is_refused_before_its_work(overwrite, jets, tmp_path):
    def generate_chunks():
        yield jets
        with pytest.raises(SurrogateError, match="Another process is writing"):
            write_events(tmp_path / "a.parquet", iter(pytest.fail, None), overwrite)
        yield jets

    write_events(tmp_path / "a.parquet", generate_chunks())
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"] and len(
        read_events(tmp_path / "a.parquet")
    ) == 600


def test_a_file_that_appears_meanwhile_is_kept_with_the_output(jets, tmp_path):
    def generate_chunks():
        yield jets
        (tmp_path / "a.parquet").write_text("from another node")

    with pytest.raises(SurrogateError, match=r"output is in .*conflict-"):
        write_events(tmp_path / "a.parquet", generate_chunks())
    assert (tmp_path / "a.parquet").read_text() == "from another node"
    assert len(read_events(tmp_path / "conflict-*.parquet")) == len(jets)


def test_a_killed_writer_s_partial_file_is_removed_by_the_next(jets, tmp_path):
    script = (
        "import os, pathlib, sys; from surrogate_core.atomic import open_output\n"
        "with open_output(pathlib.Path(sys.argv[1])) as partial: partial.write_text('half'); os.kill(os.getpid(), 9)"
    )
    path = tmp_path / "a[1].lhe"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert any(file.name.endswith(".lhe") for file in tmp_path.iterdir())
    with open_output(tmp_path / "b.lhe") as unrelated:
        unrelated.touch()
        write_events(path, jets)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a[1].lhe", "b.lhe"]


def test_a_file_system_without_locks_or_hard_links_is_written_to(jets, tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    monkeypatch.setattr("pathlib.Path.hardlink_to", raise_unsupported)
    assert write_events(tmp_path / "a.npz", jets) == len(read_events(tmp_path / "a.npz"))


@pytest.mark.parametrize("suffix", ["parquet", "lhe.gz", "hepmc", "root", "h5", "npz", "npy", "csv"])
def test_outputs_follow_the_umask(suffix, jets, tmp_path):
    tmp_path.chmod(0o2775)
    previous = os.umask(0o002)
    try:
        write_events(path := tmp_path / f"{'long' * 60}.{suffix}", jets[:3])
    finally:
        os.umask(previous)
    assert (path.stat().st_mode & 0o777, tmp_path.stat().st_mode & 0o7777) == (0o664, 0o2775)


def test_with_one_thread_a_chunk_is_written_before_the_next_is_requested(jets, tmp_path, monkeypatch):
    written_counts, observed_counts = [], []

    def write_slowly(path, chunks):
        path.touch()
        for chunk in chunks:
            time.sleep(0.02)
            written_counts.append(len(chunk))

    def iter_chunks():
        for start in range(0, 9, 3):
            observed_counts.append(sum(written_counts))
            yield jets[start : start + 3]

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("surrogate_core.events.parquet.write_chunks", write_slowly)
    assert write_events(tmp_path / "events.parquet", iter_chunks()) == 9
    assert observed_counts == [0, 3, 6]
