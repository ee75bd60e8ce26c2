"""Every study and model on a GPU, from its notebook to sampled events."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import ks_2samp

import surrogate_core as sc
from surrogate_core.events import Events, bundled_sample, read_events
from surrogate_core.flows import training
from surrogate_core.runs import Run
from surrogate_core.studies.catalog import STUDIES, get_notebook_path
from surrogate_core.studies.sampling import sample, sample_to_file

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:A kernel runs as plain PyTorch")]
CPU_MODULES = {"_LowRankModel", "_Tagger"}
"""They prepare the hadronic model's channel shares and resonance tags."""


def sample_values(source, device, **options):
    """One number an event: a toy's x, or the pz of the last particle."""
    events = sample(source, 3000, seed=0, device=device, **options)
    return events.particles["pz"][events.offsets[1:] - 1] if isinstance(events, Events) else events["x"]


def assert_devices_agree(source, is_independent=True, **options):
    on_gpu = sample_values(source, "cuda", **options)
    assert np.array_equal(on_gpu, sample_values(source, "cuda", **options)), options
    assert not is_independent or ks_2samp(on_gpu, sample_values(source, "cpu", **options)).pvalue > 1e-4, options


@pytest.fixture
def training_devices(monkeypatch):
    """The device types of all examples and parameters that training uses."""
    devices, compute_losses = set(), training.Examples.losses

    def record_devices(examples, model, rows):
        if type(model).__name__ not in CPU_MODULES:
            devices.update(tensor.device.type for tensor in (*examples.columns, *model.parameters()))
        return compute_losses(examples, model, rows)

    monkeypatch.setattr(training.Examples, "losses", record_devices)
    return devices


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_trains_on_the_gpu_and_samples_alike_on_either_device(study, training_devices, tmp_path):
    names = {}
    for cell in json.loads(get_notebook_path(study).read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            names["show"] = lambda *_, **__: None
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= {"out": tmp_path / "run", "preset": "smoke", "device": "cuda"}
    names["study"].close()
    assert training_devices == {"cuda"}
    run = Run(tmp_path / "run")
    for variant, item in run.record.variants.items():
        if item.recipe is not None:
            options = {"variant": variant, "energies": [0.5] * (study == "hadronic")}
            assert_devices_agree(run, item.recipe.get("method") != "hmc", **options)


def test_the_nuclear_model_trains_on_the_gpu_and_samples_alike_on_either_device(training_devices, tmp_path):
    sc.fit(bundled_sample("pion_iron"), preset="smoke", device="cuda", progress=False).save(tmp_path / "model")
    assert training_devices == {"cuda"}
    assert_devices_agree(tmp_path / "model", energies=[5.0])


def test_the_command_runs_a_study_on_the_gpu(tmp_path):
    command = [sys.executable, "-m", "surrogate_core", "run", "toys", "--preset", "smoke", "-p", "device", "cuda"]
    result = subprocess.run([*command, "--out", tmp_path / "run"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert Run(tmp_path / "run").status == "finished"


@pytest.mark.parametrize("study", ["two_jet", "fit"])
def test_a_run_from_the_cpu_writes_les_houches_events_on_the_gpu(study, stored_runs, tmp_path):
    sample_to_file(stored_runs / study, 500, tmp_path / "events.lhe", device="cuda")
    assert len(read_events(tmp_path / "events.lhe")) == 500


def test_a_region_has_the_same_yield_on_either_device(stored_runs):
    on_cpu, on_gpu = (sc.load(stored_runs / "fit", device=device) for device in ("cpu", "cuda"))
    for where in ("pt_j1>40", "pt_j1>200"):
        assert on_gpu.yields(where).fraction == pytest.approx(on_cpu.yields(where).fraction, rel=0.1)
        assert len(on_gpu.sample(200, seed=0, where=where)) == 200
