"""The model of reconstructed events on a GPU."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import surrogate_core as sc

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:A kernel runs as plain PyTorch")]


def test_a_fit_on_the_gpu_samples_alike_on_either_device(detector, tmp_path):
    events = sc.Events.from_awkward(detector.create_nano_array(5000))
    options = {"steps": 100, "hidden": 24, "scored_events": 500, "progress": False}
    model = sc.fit(events, preset="smoke", features="btag,qgl", device="cuda", **options)
    assert model.kinematics.standardiser.mean.is_cuda
    model.save(tmp_path / "model")
    on_gpu, on_cpu = model.sample(3000, seed=0), sc.load(tmp_path / "model").sample(3000, seed=1)
    np.testing.assert_array_equal(on_gpu.particles["pz"], model.sample(3000, seed=0).particles["pz"])
    for name in ("pz", "mass", "Jet_qgl"):
        samples = (np.nan_to_num(events.particles[name]) for events in (on_gpu, on_cpu))
        assert ks_2samp(*samples).pvalue > 1e-4, name
