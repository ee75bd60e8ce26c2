import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock

# Before anything imports torch or NumPy, and for every child: the suite runs as one process a core.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
os.environ.update(JUPYTER_PREFER_ENV_PATH="1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not import_module("torch").cuda.is_available():
        pytest.skip("needs a GPU")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def refusal(self):
        """The one line of a command that failed."""
        assert self.code != 0, self.out
        assert len(self.err.splitlines()) == 1, self.err
        return self.err


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """`smoke_run(study)` is the path of its smoke run, made once a session by plain papermill. Do not change it."""
    from surrogate_core.studies.catalog import get_notebook_path

    base = tmp_path_factory.getbasetemp()
    runs = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "smoke-runs"

    def directory(study):
        run, log = runs / study, runs / f"{study}.log"
        with FileLock(runs / f".{study}.lock"):
            if not log.exists():
                run.mkdir()
                command = [sys.executable, "-m", "papermill", get_notebook_path(study), run / "notebook.ipynb"]
                command += ["--no-progress-bar", "-p", "preset", "smoke", "-p", "out", run]
                done = subprocess.run(command, cwd=runs, capture_output=True, text=True)
                log.write_text(done.stderr[-3000:] if done.returncode else "")
        assert not log.read_text(), log.read_text()
        return run

    return directory


@pytest.fixture(scope="session")
def iron_run(tmp_path_factory):
    """A small finished run of the hadronic study on a nucleus. Do not change it."""
    from surrogate_core.events import bundled_sample
    from surrogate_core.studies.hadronic.study import HadronicStudy

    settings = {"preset": "smoke", "nuclear_steps": 20, "scored_energies": 2}
    study = HadronicStudy(tmp_path_factory.mktemp("iron"), events=bundled_sample("pion_iron"), **settings)
    assert study.is_nuclear and (study.two_body, study.high, study.elastic) == (None, None, None)
    generator = study.train_whole_model()
    study.score_whole_events(generator)
    study.check_whole_model(generator)
    return study.finish()


@pytest.fixture
def surrogate(capsys, monkeypatch):
    """`surrogate("inspect", path)` runs the command in this process, and returns its exit code and what it printed."""
    from surrogate_core.cli import main

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("surrogate_core.progress.LOG_SECONDS", float("inf"))

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Result(ending.value.code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def chromium_path():
    """For Playwright's `executable_path`. None means its own Chromium."""
    return shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="session")
def stored_runs():
    """The directory of the small runs of format 1, one a study."""
    return Path(__file__).parent / "fixtures" / "format-1"


@pytest.fixture
def write_notebook(tmp_path):
    """`write_notebook(parameters cell, cell, ...)` writes a user's notebook, and returns its path."""
    import nbformat

    def write(parameters, *cells, study=None, name="mine.ipynb"):
        notebook = nbformat.v4.new_notebook(metadata={"surrogate": {"study": study}} if study else {})
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook.cells = [nbformat.v4.new_code_cell(source) for source in (parameters, *cells)]
        notebook.cells[0].metadata.tags = ["parameters"]
        nbformat.write(notebook, tmp_path / name)
        return tmp_path / name

    return write
