"""Processes whose cross-sections are known without the exact model."""

from dataclasses import replace

import numpy as np
import pytest

from surrogate_core.models.exact import model
from surrogate_core.models.exact.channel import Recorder, create_channels
from surrogate_core.models.exact.config import ExactConfig
from surrogate_core.models.exact.fitting import ExactFit
from surrogate_core.models.exact.spec import ExactSpec
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.stages import Stages
from surrogate_core.simulators.leading_order.analytic import METADATA


@pytest.fixture(scope="session")
def fit_exact_model():
    def fit(source, metadata, events, prepare=None, **config):
        """`prepare(fit)` replaces the training on true weights."""
        stages = Stages(0)
        fit = ExactFit(create_channels(model.load_theory(source, metadata)), events, ExactConfig(**config), stages)
        fit.start()
        (prepare or ExactFit.train)(fit)
        spec = ExactSpec(source=source, metadata=metadata, has_t_channel_widths=False, channels=fit.calibrate())
        return model.ExactModel(
            ModelRecord(kind="exact", variant="exact", spec=spec.model_dump(), metadata=metadata), stages.modules
        )

    return fit


@pytest.fixture(scope="session")
def three_jet_metadata():
    """The analytic process with the single cut m(j, j)² > 0.04·s."""
    return replace(METADATA, run_card=METADATA.run_card.replace("20 = ptj\n", ""))


@pytest.fixture(scope="session")
def integrate_broadly():
    def integrate(channels, count=40_000):
        """The cross-section and its error from the charts' own densities."""
        rng, total, variance = np.random.default_rng(0), 0, 0
        for channel in channels:
            source = Recorder(rng.standard_normal((len(channel.context_sizes), count)))
            _, points, measure = channel.build_points(source, count)
            weights = measure * channel.integrand.sum_terms(points) / count
            total, variance = total + weights.sum(), variance + weights @ weights - weights.sum() ** 2 / count
        return total, variance**0.5

    return integrate
