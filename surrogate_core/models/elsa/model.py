"""One ELSA variant as a model. A run scores the same code that samples it."""

import logging
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.base import Model
from surrogate_core.models.chunks import Points
from surrogate_core.models.elsa.generator import GeneratorConfig, StandardisedFlow
from surrogate_core.models.elsa.spaces import Plane
from surrogate_core.models.elsa.spec import VariantSpec
from surrogate_core.models.modules import ModuleStore
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.seeding import create_generator, seed_sampling
from surrogate_core.models.stages import Progress
from surrogate_core.physics.cuts import Cuts
from surrogate_core.refine.chains import sample_chains
from surrogate_core.refine.classifier import Classifier, ClassifierConfig
from surrogate_core.refine.hmc_settings import HmcSettings
from surrogate_core.refine.latent import BATCH, WeightedLatent
from surrogate_core.refine.rejection import sample_by_rejection
from surrogate_core.seeds import derive_seed

DENSITY_INPUT_SCALE = 20.0
RETRY_THINNING = 8

logger = logging.getLogger(__name__)


@dataclass
class LatentSample:
    """The generator's latent points `z`, and the `data` that they decode to."""

    z: Tensor
    data: Tensor
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None


class ElsaModel(Model):
    def __init__(self, record: ModelRecord, modules: ModuleStore) -> None:
        super().__init__(record, modules)
        spec = self.spec = VariantSpec.model_validate(record.spec)
        self.space = spec.space or Plane()
        self.generator = self.load_module(spec.generator, StandardisedFlow, GeneratorConfig)
        self.latent = WeightedLatent(self.compute_log_weight, self.generator.latent_features, modules.device)
        if spec.method == "refiner":
            self.refiner = self.load_module(str(spec.latent_model), StandardisedFlow, GeneratorConfig)
        elif spec.method != "flow":
            self.classifier = self.load_module(str(spec.latent_model or spec.classifier), Classifier, ClassifierConfig)

    @cached_property
    def cuts(self) -> Cuts:
        return self.spec.space.cuts if self.spec.space else Cuts()

    @property
    def dressing_refusal(self) -> str | None:
        if self.spec.space and not self.spec.space.get_parametrization(self.spec.parametrization).balanced:
            return f"events generated in {self.spec.parametrization} do not balance in pT"
        return super().dressing_refusal

    def draw(self, count: int, seed: int, energy: float | None = None) -> Events | Points:
        """States of Markov chains are thinned, and thinned further if they fail the mixing test."""
        sample = self.sample_latent(count, seed, thin=self.spec.thin)
        if sample.failure:
            sample = self.sample_latent(count, seed, thin=RETRY_THINNING * self.spec.thin)
        if sample.failure:
            raise SurrogateError(f"{sample.failure} Choose a variant that is sampled by rejection.")
        if sample.columns.pop("chain", None) is not None:
            size = sample.diagnostics["effective_events"]
            logger.warning(
                f"These {count:,} states of Markov chains are correlated. Effective sample size: {size:,.0f}."
            )
        return self.export(sample)

    def export(self, sample: LatentSample) -> Any:
        return self.space.export(sample.data, self.spec.parametrization, sample.columns, self.metadata)

    def generate(self, z: Tensor) -> Tensor:
        return self.space.decode(self.generator.generate(z), self.spec.parametrization)

    def compute_classifier_inputs(self, data: Tensor) -> Tensor:
        features = self.space.encode(data, self.spec.classifier_parametrization, for_classifier=True)
        if not self.spec.density_input:
            return features
        loss = self.generator.loss(self.space.encode(data, self.spec.parametrization).float())
        # Far in the tails the log-density is huge, and would dominate the standardisation.
        return torch.cat([features, DENSITY_INPUT_SCALE * (loss[:, None] / DENSITY_INPUT_SCALE).asinh()], dim=1)

    def classify(self, data: Tensor) -> Tensor:
        """The classifier's log-weight, before it is clamped."""
        return self.classifier(self.compute_classifier_inputs(data))

    def compute_log_weight(self, z: Tensor, data: Tensor | None = None) -> Tensor:
        """log w(z), differentiable through generate, decode and encode, and −∞ outside the cuts."""
        data = self.generate(z) if data is None else data
        if self.spec.method == "pullback":
            log_weight = self.classifier(z)
        else:
            log_weight = self.classify(data).clamp(max=self.spec.log_limit).nan_to_num(-math.inf)
        # Added and not selected, so that a trajectory keeps its gradient while it crosses a cut.
        return log_weight + self._compute_log_mask(data)

    @torch.no_grad()
    def sample_latent(self, count: int, seed: int, progress: Progress | None = None, thin: int = 1) -> LatentSample:
        """Exactly `count` events inside the cuts."""
        rng = create_generator(derive_seed(seed, "latent"))
        with seed_sampling(seed):
            if self.spec.method != "hmc":
                return self._sample_independent(count, rng, progress)
            chains = sample_chains(self.latent, count, self.spec.hmc or HmcSettings(), rng, thin, progress)
            z, chain = chains.points(count)
            data = torch.cat([self.generate(batch) for batch in z.split(BATCH)])
            return LatentSample(z, data, {"chain": chain}, chains.diagnostics, chains.failure)

    def _sample_independent(self, count: int, rng: torch.Generator, progress: Progress | None) -> LatentSample:
        method, width = self.spec.method, self.latent.features
        rejects = method in ("rejection", "pullback")
        log_cap = self.spec.log_cap if rejects else 0.0
        expected, shape = 0.0, torch.Size()

        def propose(size: int) -> tuple[Tensor, Tensor]:
            nonlocal expected, shape
            z = self.latent.normal(size, rng)
            z = self.refiner.generate(z) if method == "refiner" else z
            data = self.generate(z)
            log_weight = self.compute_log_weight(z, data) if rejects else self._compute_log_mask(data)
            expected, shape = expected + (log_weight - log_cap).clamp(max=0).exp().sum().item(), data.shape[1:]
            if progress is not None:
                progress(min(int(expected), count - 1), count)
            return torch.cat([z.to(data.dtype), data.flatten(1)], dim=1), log_weight

        rows, efficiency = sample_by_rejection(propose, count, log_cap)
        z, data, columns = rows[:, :width].float(), rows[:, width:].unflatten(1, shape), {}
        if method == "dctr":
            log_weight = torch.cat([*map(self.compute_log_weight, z.split(BATCH), data.split(BATCH))])
            columns["weight"] = log_weight.double().exp().cpu().numpy()
        return LatentSample(z, data, columns, {"efficiency": efficiency})

    def _compute_log_mask(self, data: Tensor) -> Tensor:
        return torch.where(self.space.contains(data.detach()), 0.0, -math.inf)
