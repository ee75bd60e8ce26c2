"""The stages that distil one flow: the teacher's training, the student's, and the comparison on validation events."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, fork_random_state
from surrogate_core.models.collider import distillation
from surrogate_core.models.collider.arrangements import Shares
from surrogate_core.models.collider.config import DistillationPlan
from surrogate_core.models.collider.distillation import ContrastiveExamples, Points
from surrogate_core.models.collider.energy import EnergyModel, EnergyModelConfig, count_energy_features
from surrogate_core.models.collider.flow import EventFlow, EventFlowConfig
from surrogate_core.models.collider.parts import Part
from surrogate_core.models.stages import Stages

TEACHER, STUDENT = "energy model", "distilled flow"


@dataclass(frozen=True, eq=False)
class Distiller:
    stages: Stages
    suffix: str
    source_name: str
    """The flow that draws the pool and initialises the student."""
    part: Part
    weight: np.ndarray
    shares: Shares
    plan: DistillationPlan

    @property
    def student_name(self) -> str:
        return STUDENT + self.suffix

    @cached_property
    def _source(self) -> EventFlow:
        return self.stages.modules.get(self.source_name, EventFlow, EventFlowConfig)

    @cached_property
    def _points(self) -> tuple[Points, Points]:
        """The true events and the pool. They have their own seed, so that any stage may be the first to need them."""
        with fork_random_state(self.stages.seed_for("pool" + self.suffix)):
            truth = distillation.encode_truth(self._source, self.part, self.weight)
            return truth, distillation.draw_pool(self._source, self.shares, self.plan.pool_size)

    def train(self, previous_suffix: str | None = None) -> None:
        """With `previous_suffix`, continue from that teacher, and train on the validation events too."""
        stages, source, plan = self.stages, self._source, self.plan

        def build_teacher_examples(teacher: EnergyModel) -> tuple[Examples, Examples]:
            truth, pool = self._points
            validation = ContrastiveExamples(truth.select(truth.label), pool)
            if previous_suffix is None:
                truth = truth.select(~truth.label)
                teacher.initialise(truth.invariants, truth.log_base_ratio)
            else:
                previous = stages.modules.get(TEACHER + previous_suffix, EnergyModel, EnergyModelConfig)
                teacher.load_state_dict(previous.state_dict())
            return ContrastiveExamples(truth, pool), validation

        def build_student_examples(student: EventFlow) -> tuple[Examples, Examples]:
            student.load_state_dict(source.state_dict())
            return distillation.build_student_examples(source, teacher, self._points[1])

        if previous_suffix is None:
            teacher_schedule, student_schedule = plan.teacher, _halve_steps(plan.student)
        else:  # with one round, the validation loss selects nothing
            teacher_schedule = _halve_steps(plan.teacher).model_copy(update={"rounds": 1})
            student_schedule = plan.student
        config = EnergyModelConfig(features=count_energy_features(source), hidden=plan.hidden)
        teacher = stages.train(TEACHER + self.suffix, EnergyModel, config, build_teacher_examples, teacher_schedule)
        stages.train(self.student_name, EventFlow, source.config, build_student_examples, student_schedule)

    def evaluate(self) -> tuple[float, float]:
        """The student's gain in log-likelihood per validation event over the source flow, and its error."""

        @torch.no_grad()
        def measure_gain(_: object) -> tuple[float, float]:
            truth, pool = self._points
            student = self.stages.modules.get(self.student_name, EventFlow, EventFlowConfig)
            return distillation.measure_gain(self._source, student, truth.select(truth.label), pool)

        return self.stages.run(f"judge {self.student_name}", measure_gain)


def _halve_steps(schedule: Schedule) -> Schedule:
    return schedule.model_copy(update={"steps": (schedule.steps + 1) // 2})
