import resource
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from surrogate_core.cli import COMMANDS
from surrogate_core.events import bundled_sample
from surrogate_core.studies.catalog import STUDIES


@pytest.fixture(scope="module")
def bad_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bad")
    (directory / "empty.lhe").touch()
    (directory / "cut.parquet").write_bytes(bundled_sample("w2j").read_bytes()[:50_000])
    (directory / "cut.ipynb").write_text('{"cells": [')
    table = pq.read_table(bundled_sample("w2j")).slice(0, 5)
    corrupted = pa.array([[np.nan] * len(row) for row in table["px"].to_pylist()])
    pq.write_table(table.set_column(table.column_names.index("px"), "px", corrupted), directory / "nan.parquet")
    return directory


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(surrogate, command):
    result = surrogate(command, "--help")
    assert (result.code, f"Usage: surrogate {command}" in result.out) == (0, True)


def test_the_help_of_run_lists_every_study(surrogate):
    help_text = surrogate("run", "--help").out
    assert [study for study in STUDIES if f"{study}," not in help_text] == []


def test_help_loads_no_numerical_library_and_no_check_of_a_request_loads_torch():
    script = """
import contextlib, sys
from surrogate_core.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert not {"numpy", "pyarrow"} & sys.modules.keys()
from surrogate_core.studies import catalog, compare, launcher, request, sampling, shards, sweep
for study in catalog.STUDIES:
    request.make_request(study, {"preset": "paper"}).settings.forecast()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rnu"], "Did you mean 'run'?"),
        (["fit", "empty.lhe"], "use `surrogate run fit`"),
        (["run"], "surrogate run --help"),
        (["run", "empty.lhe"], "`surrogate run fit -p events empty.lhe`"),
        (["run", "two_jets"], "Did you mean 'two_jet'?"),
        (["run", "toys", "-p", "seed"], "requires 2 arguments"),
        (["run", "toys", "--seed", "1"], "--seed. Give a study's parameters as `-p seed 1`"),
        (["run", "fit", "-p", "events", "1.lhe", "2.lhe"], "a pattern in quotes"),
        (["convert", "empty.lhe", "a.csv", "--limit", "0"], "1 or more"),
        (["run", "toys", "-p", "sed", "1"], "Did you mean 'seed'?"),
        (["run", "toys", "-p", "toy", "moons"], "'circles' or 'gaussians'"),
        (["run", "toys", "-p", "training_points", "1e12"], "less than or equal to"),
        (["run", "toys", "--preset", "fast"], "'smoke', 'quick'"),
        (["run", "toys", "--out", "."], "not a run"),
        (["run", "toys", "--out", "empty.lhe/run"], "Cannot use"),
        (["run", "none.ipynb"], "no notebook"),
        (["run", "cut.ipynb"], "is truncated"),
        (["run", "two_jet", "-p", "events", "none.lhe"], "no event file"),
        (["run", "two_jet", "-p", "events", "empty.lhe"], "holds no events"),
        (["run", "two_jet", "-p", "events", "cut.parquet"], "truncated"),
        (["run", "two_jet", "-p", "events", "nan.parquet"], "non-finite px"),
        (["run", "two_jet", "-p", "events", bundled_sample("pion_proton")], "hadronic"),
        (["run", "fit", "-p", "events", bundled_sample("pion_proton")], "hadronic"),
        (["run", "hadronic", "-p", "events", bundled_sample("w2j")], "`fit`"),
        (["sample", ".", "-n", "1", "--out", "a.parquet"], "is not a run"),
        (["sweep", "none.yaml"], "no sweep file"),
    ],
)
def test_a_mistake_is_one_line_with_the_remedy_and_starts_no_run(surrogate, bad_files, monkeypatch, arguments, message):
    monkeypatch.chdir(bad_files)
    before = set(bad_files.iterdir())
    assert message in surrogate(*arguments).refusal()
    assert set(bad_files.iterdir()) == before


def test_a_limit_may_be_written_as_a_power_of_ten(surrogate, tmp_path):
    assert "Wrote 100 events" in surrogate("convert", bundled_sample("w2j"), tmp_path / "a.npz", "--limit", "1e2").out


def test_an_absurd_size_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    rows = 2_000_000
    offsets = pa.array(np.arange(rows + 1, dtype=np.int32))
    ones = pa.ListArray.from_arrays(offsets, pa.array(np.ones(rows, np.int32)))
    pq.write_table(pa.table({"pdg_id": ones}), tmp_path / "0.parquet")
    for number in range(1, 30):
        (tmp_path / f"{number}.parquet").hardlink_to(tmp_path / "0.parquet")
    command = [sys.executable, "-m", "surrogate_core", "run", "fit", "-p", "events", "*.parquet"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=cap)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "At most 50,000,000 events" in done.stderr
