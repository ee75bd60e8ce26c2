"""The steps that the ELSA studies share. Each trains one variant, scores it, and records its spec."""

import math
import time
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.models.elsa.generator import GeneratorConfig
from surrogate_core.models.elsa.model import LatentSample
from surrogate_core.models.elsa.spec import LatentSampler, VariantSpec
from surrogate_core.models.elsa.training import ElsaTrainer
from surrogate_core.models.scoring import StagedComparison
from surrogate_core.models.stages import Stage
from surrogate_core.refine.refiner import compute_refined_sample_size
from surrogate_core.runs import Scores, Variant
from surrogate_core.studies.elsa.settings import ElsaSettings
from surrogate_core.studies.study import Study

MAX_THINNING = 4
SAMPLER_DESCRIPTIONS = {
    "rejection": "LASER by rejection",
    "hmc": "LASER by HMC",
    "refiner": "LASER by a refiner flow",
    "pullback": "LASER by rejection on OmniFold's pulled-back weights",
}


class ElsaStudy[StudySettings: ElsaSettings](Study[StudySettings]):
    """A subclass sets the attributes below, and defines `inspect_variant`."""

    trainer: ElsaTrainer
    comparing: StagedComparison

    def inspect_variant(self, name: str, spec: VariantSpec, sample: LatentSample, events: Any, seed: int) -> dict:
        """Write the study's own tables of a variant and return its own diagnostics.

        Those hold `validation_score`, where lower is better, if the variant may be the run's best.
        """
        raise NotImplementedError

    def count_broken_constraints(self, spec: VariantSpec) -> int:
        return 0

    def dctr(
        self, name: str, generator: str, parametrization: str | None = None, density_input: bool = False
    ) -> Scores:
        """Train a classifier between truth and the variant `generator`, and score the weighted events.

        With `density_input` the flow's log-density is a further input, which resolves the flow's fine structure.
        """
        base = self._get_spec(generator)
        self._discard_dependants(name)
        description = f"{generator}, weighted by a classifier{f' in {parametrization}' if parametrization else ''}"
        trained = self.trainer.train_dctr(name, base, parametrization, density_input)
        return self._score(name, f"{description} (DCTR)", *trained)

    def laser(self, name: str, weighted: str, sampler: LatentSampler = "hmc") -> Scores:
        """Make unweighted events from the weights of the DCTR variant `weighted`, by changing the latent density."""
        spec, diagnostics = self.trainer.train_laser(name, self._get_spec(weighted), sampler)
        if spec.latent_model:
            fraction = float(self.writer.record.variants[weighted].diagnostics["effective_share"] or 0)
            training_size = fraction * self.settings.generated_events
            diagnostics["effective_events"] = compute_refined_sample_size(self.settings.scored_events, training_size)
        description = f"{spec.generator}, with the weights of {weighted}: {SAMPLER_DESCRIPTIONS[sampler]}"
        return self._score(name, description, spec, diagnostics)

    def find_best_variant(self) -> str:
        """Of those that break the fewest constraints, by the score on validation events."""
        variants = {
            name: item for name, item in self.writer.record.variants.items() if item.recipe and not item.failure
        }
        if not variants:
            raise SurrogateError("The run has no variant yet. Train a generator before finishing it.")

        def get_rank(name: str) -> tuple[bool, int, float]:
            score = variants[name].diagnostics.get("validation_score")
            return score is None, self.count_broken_constraints(self._get_spec(name)), float(score or 0)

        return min(variants, key=get_rank)

    @staticmethod
    def format_variant(variant: str) -> str:
        """Its label in figures and tables, followed by its name for `--variant` where that differs."""
        from surrogate_core.figures.style import label  # HoloViews takes seconds to import

        return label(variant) + f" ({variant})" * (label(variant).lower() != variant.lower())

    def list_failures(self) -> list[str]:
        variants = self.writer.record.variants
        return [f"{self.format_variant(name)}: {item.failure}" for name, item in variants.items() if item.failure]

    def _train_flow(self, name: str, config: GeneratorConfig, parametrization: str | None = None) -> Scores:
        self._discard_dependants(name)
        description = f"{config.flow.kind} flow" + (f" in {parametrization}" if parametrization else "")
        description += f", augmented by {config.extra_dimensions} dimensions" if config.extra_dimensions else ""
        return self._score(name, description, *self.trainer.train_flow(name, config, parametrization))

    def _get_spec(self, name: str) -> VariantSpec:
        variants = self.writer.record.variants
        if name not in variants or variants[name].recipe is None:
            raise SurrogateError(
                f"There is no variant '{name}' yet. Train it first, or choose from: {', '.join(variants)}."
            )
        return VariantSpec.model_validate(variants[name].recipe)

    def _discard_dependants(self, module: str) -> None:
        """When an edited cell trains `module` again, the variants built on its old weights no longer exist."""
        record = self.writer.record
        if f"train {module}" not in self.cache.entered or self.writer.frozen:
            return
        for name, item in list(record.variants.items()):
            if name != module and module in map((item.recipe or {}).get, ("generator", "classifier")):
                del record.variants[name]
                self.comparing.remove(name)
                for stage in ("train", "weigh", "cap", "score"):
                    record.stages.pop(f"{stage} {name}", None)

    def _score(self, name: str, description: str, spec: VariantSpec, training_diagnostics: dict[str, Any]) -> Scores:
        count = self.settings.chain_events if spec.method == "hmc" else self.settings.scored_events

        def sample_events(stage: Stage) -> Any:
            model, started = self.trainer.create_model(spec), time.perf_counter()
            sample = model.sample_latent(count, stage.seed, stage.progress)
            seconds, events = time.perf_counter() - started, model.export(sample)
            diagnostics = {
                "effective_events": compute_effective_sample_size(sample.columns.get("weight", np.ones(count)))
            }
            diagnostics |= training_diagnostics | sample.diagnostics | {"sampling_seconds": seconds}
            diagnostics |= self.inspect_variant(name, spec, sample, events, stage.seed)
            spec.thin = min(math.ceil(diagnostics.get("autocorrelation_time", 1)), MAX_THINNING)
            variant = Variant(
                description=description,
                recipe=spec.model_dump(mode="json"),
                diagnostics=diagnostics,
                failure=sample.failure,
                normalisation=model.metadata.normalisation,
            )
            self.describe(name, variant)
            return events

        return self.comparing.score(name, sample_events)
