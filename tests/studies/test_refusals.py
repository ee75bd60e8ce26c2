"""What needs no training to refuse is refused before a kernel starts, and leaves nothing."""

import gzip
from contextlib import closing

import pytest

from surrogate_core.events import bundled_sample, iter_events, write_events
from surrogate_core.runs.writer import RunWriter
from surrogate_core.studies import launcher, request


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory, events = tmp_path_factory.mktemp("files"), next(iter_events(bundled_sample("w2j"), size=3000))[:3000]
    write_events(directory / "few.lhe", events[:100])
    write_events(directory / "whole.lhe", events)
    text = (directory / "whole.lhe").read_bytes()
    (directory / "whole.lhe.gz").write_bytes(packed := gzip.compress(text, 1))
    (directory / "cut.lhe.gz").write_bytes(packed[:-9000])
    return directory


@pytest.mark.parametrize(
    ("study", "name", "value", "message"),
    [
        ("fit", "events", "few.lhe", "100 events, too few to fit"),
        ("two_jet", "events", "few.lhe", "needs at least 1,000"),
        ("toys", "device", "cuda:99", "no such GPU"),
    ],
)
def test_a_refusal_starts_no_kernel(surrogate, files, tmp_path, monkeypatch, study, name, value, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launcher, "NVIDIA_DRIVER", tmp_path / "absent")
    result = surrogate("run", study, "-p", name, files / value if name == "events" else value)
    assert message in result.refusal()
    assert (result.out, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize("name", ["whole.lhe", "whole.lhe.gz"])
def test_only_the_head_of_a_sound_file_is_read_beforehand(files, monkeypatch, name):
    read = []
    monkeypatch.setattr(
        request, "iter_events", lambda *a, **k: (read.append(len(c)) or c for c in iter_events(*a, **k))
    )
    request.make_request("fit", {"events": files / name}).check_inputs()
    assert 1000 <= sum(read) < 1500


def test_a_refusal_by_the_study_leaves_only_what_was_there(surrogate, files, tmp_path):
    (tmp_path / ".mine").touch()
    result = surrogate("run", "fit", "-p", "events", files / "cut.lhe.gz", "--out", tmp_path)
    assert "it breaks off after event 2," in result.refusal()
    assert [path.name for path in tmp_path.iterdir()] == [".mine"]


def test_a_second_writer_is_only_refused(surrogate, write_notebook, tmp_path):
    with closing(RunWriter(tmp_path / "run", "mine", {})) as first:
        first.report("train", 0, 1)
        result = surrogate("run", write_notebook("a = 0"), "--out", tmp_path / "run")
    assert "Another process is writing" in result.refusal()
    assert result.out == ""
