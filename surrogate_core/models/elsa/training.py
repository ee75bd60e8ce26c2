"""The stages that train ELSA's variants. Each method returns a variant's spec and its diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Metadata
from surrogate_core.flows.augmented import AugmentedFlow
from surrogate_core.flows.coupling import FlowConfig
from surrogate_core.flows.training import Examples
from surrogate_core.models.elsa.config import ElsaConfig
from surrogate_core.models.elsa.generator import GeneratorConfig, StandardisedFlow
from surrogate_core.models.elsa.model import ElsaModel
from surrogate_core.models.elsa.spaces import PhaseSpace, Plane
from surrogate_core.models.elsa.spec import LatentSampler, VariantSpec
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.refine.classifier import Classifier, ClassifierConfig, create_labelled_examples
from surrogate_core.refine.hmc_settings import HmcSettings
from surrogate_core.refine.latent import BATCH
from surrogate_core.refine.pullback import create_pullback_examples
from surrogate_core.refine.refiner import create_refiner_examples
from surrogate_core.refine.rejection import choose_cap
from surrogate_core.refine.weights import weight_diagnostics, weight_limit

MAX_STORED_WEIGHTS = 50_000

type TrainedVariant = tuple[VariantSpec, dict[str, Any]]


class Dataset(NamedTuple):
    data: Tensor
    weight: Tensor | None = None


@dataclass(frozen=True)
class ElsaTrainer:
    """`space` and `metadata` are None for a toy."""

    stages: Stages
    config: ElsaConfig
    training: Dataset
    validation: Dataset
    space: PhaseSpace | None = None
    metadata: Metadata | None = None

    def create_model(self, spec: VariantSpec) -> ElsaModel:
        record = ModelRecord(kind="elsa", variant=spec.method, spec=spec.model_dump(), metadata=self.metadata)
        return ElsaModel(record, self.stages.modules)

    def train_flow(self, name: str, config: GeneratorConfig, parametrization: str | None = None) -> TrainedVariant:
        def encode(data: Tensor) -> Tensor:
            return (self.space or Plane()).encode(data, parametrization)

        def build_examples(flow: StandardisedFlow) -> tuple[Examples, Examples]:
            training, validation = (
                Examples(_encode_in_batches(encode, data), weight=weight)
                for data, weight in (self.training, self.validation)
            )
            flow.standardiser.fit(training.columns[0], constant_std=1e-6)
            return training, validation

        schedule = self.config.create_schedule(self.config.flow_steps, self.config.batch)
        self.stages.train(name, StandardisedFlow, config, build_examples, schedule)
        loss_name = "negative_elbo" if config.extra_dimensions else "negative_log_likelihood"
        spec = VariantSpec(generator=name, parametrization=parametrization, space=self.space)
        return spec, {loss_name: self.stages.get_validation_loss(name)}

    def train_dctr(
        self, name: str, base: VariantSpec, parametrization: str | None = None, density_input: bool = False
    ) -> TrainedVariant:
        """Train a classifier between the truth and the flow `base`, and choose where its weights are clamped."""
        config = self.config
        base = base.model_copy(update={"classifier_parametrization": parametrization, "density_input": density_input})
        source = self.create_model(base)
        if base.method != "flow" or (density_input and isinstance(source.generator.flow, AugmentedFlow)):
            raise SurrogateError("DCTR needs a variant made by `flow`, and density_input one that is not augmented.")
        spec, encode = base.model_copy(update={"method": "dctr", "classifier": name}), source.compute_classifier_inputs

        def build_examples(classifier: Classifier) -> tuple[Examples, Examples]:
            parts: list[Examples] = []
            counts = config.generated_events, min(len(self.validation.data), config.generated_events)
            for (truth, weight), count in zip((self.training, self.validation), counts, strict=True):
                generated = source.sample_latent(count, self.stages.seed_for(name, len(parts))).data
                parts.append(
                    create_labelled_examples(
                        _encode_in_batches(encode, truth), _encode_in_batches(encode, generated), weight
                    )
                )
            classifier.standardiser.fit(parts[0].columns[0])
            return parts[0], parts[1]

        def evaluate_weights(stage: Stage) -> tuple[float, dict[str, float]]:
            model, (data, weight) = self.create_model(spec), self.validation
            if weight is not None:
                data = data[torch.multinomial(weight, len(weight), replacement=True)]
            sample = source.sample_latent(min(MAX_STORED_WEIGHTS, config.generated_events), stage.seed).data
            truth, generated = (model.classify(side).cpu().numpy() for side in (data[:MAX_STORED_WEIGHTS], sample))
            is_truth = np.repeat([True, False], [len(truth), len(generated)])
            self.stages.write_table(f"weights {name}", {"log_weight": np.r_[truth, generated], "truth": is_truth})
            limit = weight_limit(truth)
            return limit, weight_diagnostics(truth, generated, limit)

        self._train_classifier(name, encode(self.validation.data[:1]).shape[1], build_examples, config.classifier_steps)
        spec.log_limit, diagnostics = self.stages.run(f"weigh {name}", evaluate_weights)
        return spec, diagnostics

    def train_laser(self, name: str, base: VariantSpec, sampler: LatentSampler) -> TrainedVariant:
        """Prepare `sampler` to draw the latent space of the DCTR variant `base` by its weights."""
        if base.method != "dctr" or sampler not in get_args(LatentSampler):
            samplers = ", ".join(get_args(LatentSampler))
            raise SurrogateError(f"LASER needs a variant made by `dctr`, and one of the samplers {samplers}.")
        config, spec, diagnostics = self.config, base.model_copy(update={"method": sampler}), {}
        if sampler == "hmc":
            spec.hmc = config.paper_hmc if config.methods == "paper" else HmcSettings(most_steps=config.leapfrog_limit)
        if sampler in ("refiner", "pullback"):
            spec.latent_model = name
            self._train_latent_model(name, self.create_model(base), sampler)
        if sampler in ("rejection", "pullback"):
            spec.log_cap, diagnostics["cap_bias"] = self.stages.run(f"cap {name}", lambda s: self._find_cap(spec, s))
        return spec, diagnostics

    def _train_latent_model(self, name: str, source: ElsaModel, sampler: LatentSampler) -> None:
        config, feature_count = self.config, source.latent.features
        to_examples = create_refiner_examples if sampler == "refiner" else create_pullback_examples

        def build_examples(_: Any) -> tuple[Examples, Examples]:
            parts: list[Examples] = []
            for count in (config.generated_events, min(config.generated_events // 4, MAX_STORED_WEIGHTS)):
                sample = source.sample_latent(count, self.stages.seed_for(name, len(parts)))
                parts.append(to_examples(sample.z, torch.from_numpy(sample.columns["weight"]).log().to(sample.z)))
            return parts[0], parts[1]

        if sampler == "refiner":
            flow = FlowConfig(features=feature_count, blocks=config.blocks, hidden=config.hidden)
            # The identity is already close to the optimum, hence the lower learning rate.
            schedule = config.create_schedule(config.latent_steps, config.batch, learning_rate=4e-3)
            self.stages.train(name, StandardisedFlow, GeneratorConfig(flow=flow), build_examples, schedule)
        else:
            self._train_classifier(name, feature_count, build_examples, config.latent_steps)

    def _train_classifier(self, name: str, feature_count: int, build_examples: Any, steps: int) -> None:
        config = self.config
        classifier_config = ClassifierConfig(
            features=feature_count,
            hidden=config.classifier_hidden,
            layers=config.classifier_layers,
            activation="leaky_relu" if config.methods == "paper" else "silu",
        )
        self.stages.train(
            name, Classifier, classifier_config, build_examples, config.create_schedule(steps, config.classifier_batch)
        )

    def _find_cap(self, spec: VariantSpec, stage: Stage) -> tuple[float, float]:
        count = min(self.config.generated_events, 2 * MAX_STORED_WEIGHTS)
        log_weight = self.create_model(spec).latent.weighted(count, torch.Generator().manual_seed(stage.seed))[1]
        cap = choose_cap(log_weight, self.config.cap_bias, self.config.least_efficiency)
        return cap.log_weight, cap.bias


def _encode_in_batches(encode: Callable[[Tensor], Tensor], data: Tensor) -> Tensor:
    return torch.cat([encode(batch).float() for batch in data.split(4 * BATCH)])
