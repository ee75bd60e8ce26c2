import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from surrogate_core.events import read_events
from surrogate_core.runs import Run
from surrogate_core.studies import sampling
from surrogate_core.studies.loading import load_model


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("surrogate_core.models.chunks.CHUNK_EVENTS", 300)


def test_a_moved_run_gives_exactly_n_events_fixed_by_the_seed(smoke_run, surrogate, tmp_path):
    run = shutil.copytree(smoke_run("two_jet"), tmp_path / "moved")
    for seed in (1, 2):
        assert surrogate("sample", run, "-n", "1e3", "--seed", seed, "--out", tmp_path / f"{seed}.parquet").code == 0
    first, second = (read_events(tmp_path / f"{seed}.parquet") for seed in (1, 2))
    assert len(first) == len(second) == 1000
    np.testing.assert_equal(first.particles, load_model(smoke_run("two_jet")).sample(1000, seed=1).particles)
    # Neither two seeds nor two chunks share an event.
    assert (
        len(np.unique(np.concatenate([part.dense(part.particles["pz"]) for part in (first, second)]), axis=0)) == 2000
    )


def test_every_format_gets_complete_events_unless_dressing_is_off(smoke_run, surrogate, tmp_path):
    def sample_file(name, *options):
        assert (
            surrogate("sample", smoke_run("fit"), "-n", 400, "--seed", 1, "--out", tmp_path / name, *options).code == 0
        )
        return read_events(tmp_path / name)

    expected = sample_file("a.lhe.gz")
    assert len(np.unique(expected.particles["color"])) > 2
    for name in ("a.parquet", "a.hepmc.gz", "a.root"):
        actual = sample_file(name)
        for column in ("pdg_id", "status", "color", "anticolor", "pz"):
            np.testing.assert_allclose(actual.particles[column], expected.particles[column], rtol=1e-12, err_msg=name)
    bare = sample_file("bare.parquet", "--no-dress")
    np.testing.assert_equal(bare.particles, sampling.sample(smoke_run("fit"), 400, seed=1).particles)
    refused = surrogate("sample", smoke_run("fit"), "-n", 5, "--no-dress", "--out", tmp_path / "b.lhe")
    assert "--no-dress" in refused.refusal()


def test_toy_points_have_their_columns(smoke_run, surrogate, tmp_path):
    for variant, name in (("baseline", "a.csv"), ("dctr", "b.parquet")):
        assert (
            surrogate("sample", smoke_run("toys"), "-n", 700, "--variant", variant, "--out", tmp_path / name).code == 0
        )
    assert np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1).shape == (700, 5)
    assert (tmp_path / "a.csv").read_text().startswith('"x","y","sampling_seed","preset_smoke","verdict_')
    table = pq.read_table(tmp_path / "b.parquet")
    assert (table.column_names, len(table)) == (["x", "y", "weight"], 700)


def test_there_are_n_events_at_each_energy(smoke_run):
    events = sampling.sample(smoke_run("hadronic"), 350, energies=[2, 5])
    beam = events.incoming()
    kinetic = beam.dense(beam.four_momenta()[:, 0] - beam.particles["mass"]).sum(1)
    np.testing.assert_allclose(kinetic, np.repeat([2, 5], 350), atol=1e-4)


def test_an_output_is_replaced_only_when_asked(smoke_run, surrogate, tmp_path):
    out = tmp_path / "a.parquet"
    out.write_text("precious")
    assert "--overwrite" in surrogate("sample", smoke_run("toys"), "-n", 5, "--out", out).refusal()
    assert out.read_text() == "precious"
    assert surrogate("sample", smoke_run("toys"), "-n", 5, "--out", out, "--overwrite").code == 0
    assert len(pq.read_table(out)) == 5


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ("toys", ["-n", "0"], "Ask for 1 to"),
        ("toys", ["-n", "1e15"], "Ask for 1 to"),
        ("toys", ["-n", "1.5"], "not a whole number"),
        ("toys", ["--variant", "lazer"], "laser"),
        ("fit", ["--energy", "3"], "--energy"),
        ("toys", ["--out", "a.lhe"], ".parquet or .csv"),
        ("two_jet", ["--out", "a.xyz"], "names no event format"),
        ("two_jet", ["--device", "cuda:99"], "no such GPU"),
        ("hadronic", [], "--energy"),
        ("hadronic", ["--energy", "2", "--energy", "1e4"], "GeV"),
        ("hadronic", ["--energy", "nan"], "positive"),
        ("hadronic", ["--energy", "2", "--out", "a.lhe"], "no partons"),
    ],
)
def test_a_bad_request_is_one_line_and_no_file(smoke_run, surrogate, tmp_path, monkeypatch, study, options, message):
    monkeypatch.chdir(tmp_path)
    assert message in surrogate("sample", smoke_run(study), "-n", 10, "--out", "a.parquet", *options).refusal()
    assert not list(tmp_path.iterdir())


def test_a_truncated_model_is_named(smoke_run, surrogate, tmp_path):
    run = shutil.copytree(smoke_run("toys"), tmp_path / "run")
    for model in run.glob("models/*"):
        model.write_bytes(model.read_bytes()[:-100])
    assert Run(run).status == "finished"
    assert "damaged" in surrogate("sample", run, "-n", 10, "--out", tmp_path / "a.parquet").refusal()
