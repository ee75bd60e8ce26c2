"""The notebooks of 0.3.0, and the Python examples that its docs share with today's, keep working unchanged."""

import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch

import surrogate_core as sc
from surrogate_core import parametrizations, studies
from surrogate_core.events import bundled_sample
from surrogate_core.physics.observables import collider_observables
from surrogate_core.studies.catalog import STUDIES
from surrogate_core.studies.sampling import sample
from surrogate_core.studies.study import Study

ROOT = Path(__file__).parents[2]


def find_example(page, text):
    """The Python block of a docs page that contains `text`."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    return next(block for block in blocks if text in block)


@pytest.mark.parametrize("study", sorted(path.stem for path in ROOT.glob("tests/fixtures/notebooks-0.3.0/*.ipynb")))
def test_a_released_notebook_replays_todays_run(study, smoke_run):
    """Replaying makes every call of the notebook, and fails on a stage that today's notebook did not run."""
    parameters, *cells = nbformat.read(ROOT / "tests/fixtures/notebooks-0.3.0" / f"{study}.ipynb", 4).cells
    namespace = {}
    exec(parameters.source, namespace)
    namespace |= {"out": smoke_run(study), "preset": "smoke"}
    for cell in cells:
        exec(cell.source, namespace)
    assert namespace["study"].writer.record.summary == sc.Run(smoke_run(study)).record.summary


def test_the_examples_that_read_and_sample_runs(smoke_run, tmp_path, monkeypatch):
    for study, name in (("toys", "gaussians"), ("two_jet", "two_jet-quick"), ("hadronic", "pions")):
        shutil.copytree(smoke_run(study), tmp_path / "runs" / name)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(find_example("runs.md", "run.comparison()"), namespace)
    exec(find_example("commands.md", "sample_to_file").replace("1_000_000", "1_000"), namespace)
    exec(find_example("hadronic.md", "load_collision_model"), namespace)
    assert namespace["histogram"].sum(flow=True).value == namespace["scores"].events
    assert len(namespace["points"]["x"]) == 1000
    assert namespace["energy"].grad.isfinite().all()


def test_the_recipe_for_an_observable(tmp_path):
    class JetStudy(Study):
        name = "two_jet"
        observables = staticmethod(collider_observables)

    events, study = sc.read_events(bundled_sample("w2j"))[:400], JetStudy(tmp_path)
    study.compare(events[:200], events[200:], classifier_events=0)
    exec(find_example("architecture.md", "study.observe"), {"study": study})
    assert "pt_max" in study.run.comparison().record.variants["floor"].chi2


def test_the_recipe_for_a_parametrization():
    namespace = {}
    exec(find_example("architecture.md", "class Scaled"), namespace)
    exec(find_example("elsa.md", "Process("), namespace)
    scaled, momenta = namespace["Scaled"](namespace["process"]), namespace["momenta"]
    assert isinstance(scaled, type(parametrizations.parametrization("minrep", namespace["process"])))
    torch.testing.assert_close(scaled.encode(scaled.decode(scaled.encode(momenta))), scaled.encode(momenta))


def test_the_recipe_for_a_study(tmp_path, monkeypatch):
    (package := tmp_path / "resample").mkdir()
    for name in ("settings", "source", "study"):
        (package / f"{name}.py").write_text(find_example("architecture.md", f"# studies/resample/{name}.py"))
    monkeypatch.setattr(studies, "__path__", [*studies.__path__, str(tmp_path)])
    monkeypatch.setitem(STUDIES, "resample", ("resample.settings.ResampleSettings", "resample.source.Resampler"))
    parameters = dict.fromkeys(("seed", "device", "events", "count")) | {"out": tmp_path / "run", "preset": "smoke"}
    exec(find_example("architecture.md", "study.resample()"), parameters)
    events, pool = sample(tmp_path / "run", 30, seed=1), sc.read_events(tmp_path / "run" / "pool.parquet")
    assert len(events) == 30
    assert np.isin(events.particles["pz"], pool.particles["pz"]).all()
