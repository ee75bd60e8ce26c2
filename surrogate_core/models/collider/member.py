"""The stages that train one member of a fit: the flow and the classifier of one part in one bootstrap replica."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import torch

from surrogate_core.flows.training import Examples, fork_random_state
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.models.collider.arrangements import Shares
from surrogate_core.models.collider.config import ColliderConfig, DistillationPlan
from surrogate_core.models.collider.distiller import Distiller
from surrogate_core.models.collider.energy import count_energy_features
from surrogate_core.models.collider.flow import EventFlow, EventFlowConfig
from surrogate_core.models.collider.model import ComponentSpec
from surrogate_core.models.collider.parts import Part
from surrogate_core.models.collider.refinement import MIN_SIGNIFICANCE, build_ratio_examples, evaluate_classifier
from surrogate_core.models.collider.truncation import TruncatedTraining
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.refine.classifier import Classifier, ClassifierConfig
from surrogate_core.refine.weights import weight_diagnostics

FLOW_LAYERS, CLASSIFIER_LAYERS = 3, 2
MAX_STORED_WEIGHTS = 20_000


@dataclass(frozen=True, eq=False)
class Member:
    stages: Stages
    config: ColliderConfig
    suffix: str
    """Makes the names of its modules unique."""
    part: Part
    positive_weight: np.ndarray
    bootstrap_weight: np.ndarray
    shares: Shares
    replica: int
    student_name: str | None = None
    """The distilled flow, if that replaces the flow that was trained on the events."""

    @cached_property
    def weight(self) -> np.ndarray:
        return self.positive_weight * self.bootstrap_weight

    @property
    def effective_event_count(self) -> float:
        return compute_effective_sample_size(self.positive_weight[~self.part.family.is_validation])

    @property
    def flow_spec(self) -> ComponentSpec:
        name = self.student_name or f"flow{self.suffix}"
        return ComponentSpec(flow=name, shares=list(self.shares.items()), replica=self.replica)

    def train_flow(self, fraction: float) -> None:
        """`fraction` is the part's of all events."""
        family, total = self.part.family, sum(self.shares.values())
        schedule = self.config.get_flow_schedule(self.effective_event_count, fraction)

        truncated: TruncatedTraining

        def build_examples(flow: EventFlow) -> tuple[Any, Any]:
            nonlocal truncated
            kinds = torch.from_numpy(family.kinds)
            columns = flow.prepare(self.part.coordinates, kinds, self.weight * ~family.is_validation)
            weight = torch.from_numpy(self.weight).to(flow.device)
            masks = (torch.from_numpy((family.is_validation == side) & (self.weight > 0)) for side in (False, True))
            training, validation = (
                Examples(*(column[rows] for column in columns), weight=weight[rows]) for rows in masks
            )
            shares = {kinds: size / total for kinds, size in self.shares.items()}
            round_size = schedule.batch * -(-schedule.steps // schedule.rounds)
            truncated = TruncatedTraining(flow, shares, training, validation, round_size)
            return truncated.draw_examples, truncated.compute_validation_loss

        hidden = self.config.get_hidden_units(self.effective_event_count)
        config = EventFlowConfig(layout=self.part.layout, hidden=hidden, layers=FLOW_LAYERS)
        self.stages.train(
            self.flow_spec.flow, EventFlow, config, build_examples, schedule, lambda: truncated.training_loss
        )

    def _plan_distillation(self) -> DistillationPlan | None:
        flow = self.flow_spec.build(self.stages.modules.get).flow
        return self.config.get_distillation_plan(self.effective_event_count, count_energy_features(flow))

    def distil(self) -> Self:
        """The member with a distilled flow, unless that is significantly worse on validation events."""
        plan = self._plan_distillation()
        if plan is None or self.part.layout.radiates:  # the spectrum of a radiating beam is not smooth
            return self
        distiller = Distiller(self.stages, self.suffix, self.flow_spec.flow, self.part, self.weight, self.shares, plan)
        distiller.train()
        gain, error = distiller.evaluate()
        return replace(self, student_name=distiller.student_name) if gain > -MIN_SIGNIFICANCE * error else self

    def train_on_all_events(self, previous: Self) -> Self:
        """Continue the distillation of `previous`, whose part lacks the test events, with no event held out."""
        plan = previous._plan_distillation()
        assert plan is not None and previous.student_name is not None
        suffix = f"{self.suffix} on all events"
        distiller = Distiller(self.stages, suffix, previous.student_name, self.part, self.weight, self.shares, plan)
        distiller.train(previous_suffix=self.suffix)
        return replace(self, suffix=suffix, student_name=distiller.student_name)

    def refine(self, store_weights: bool) -> tuple[ComponentSpec, dict[str, float]]:
        """The member with its classifier if that helps on validation events, and the classifier's diagnostics.

        With `store_weights`, a sample of the classifier's weights goes into a table for the figures.
        """
        stages, name, event_count = self.stages, f"classifier{self.suffix}", self.effective_event_count
        component = self.flow_spec.build(stages.modules.get)

        @cache
        def get_validation_examples() -> Examples:
            with fork_random_state(stages.seed_for(name, "validation")):
                return build_ratio_examples(self.part, self.weight, component, is_validation=True)

        def build_examples(classifier: Classifier) -> tuple[Examples, Examples]:
            training = build_ratio_examples(self.part, self.weight, component, is_validation=False)
            classifier.standardiser.fit(training.columns[0])
            return training, get_validation_examples()

        feature_count, hidden = self.part.compute_features(slice(1)).shape[1], self.config.get_hidden_units(event_count)
        config = ClassifierConfig(features=feature_count, hidden=hidden, layers=CLASSIFIER_LAYERS)
        schedule = self.config.get_classifier_schedule(event_count)
        classifier = stages.train(name, Classifier, config, build_examples, schedule)

        def evaluate(_: Stage) -> dict[str, float]:
            result = evaluate_classifier(classifier, get_validation_examples())
            truth, generated = (
                side.cpu().numpy()[torch.randperm(len(side))[:MAX_STORED_WEIGHTS]] for side in result.log_weights
            )
            if store_weights and result.is_significant:
                is_truth = np.arange(len(truth) + len(generated)) < len(truth)
                stages.write_table("weights refined", {"log_weight": np.r_[truth, generated], "truth": is_truth})
            cap = result.cap
            diagnostics = {
                "kept": result.is_significant,
                "significance": result.significance,
                "log_cap": cap.log_weight,
            }
            diagnostics |= {"efficiency": cap.efficiency, "cap_bias": cap.bias}
            return diagnostics | weight_diagnostics(truth, generated, cap.log_weight)

        diagnostics = stages.run(f"judge {name}", evaluate)
        changes = {"classifier": name, "log_cap": diagnostics["log_cap"]} if diagnostics["kept"] else {}
        return self.flow_spec.model_copy(update=changes), diagnostics
