"""The settings of a collider fit, and the network sizes and schedules that follow from them. It imports no torch.

Sizes suit the number of training events, so that a small file is not memorised.
"""

import math
from typing import NamedTuple

from pydantic import BaseModel, Field, field_validator

from surrogate_core.flows.schedule import Schedule
from surrogate_core.physics.cuts import parse_cuts

LEARNING_RATE = 0.02
MIN_STEPS = 400
MAX_WEIGHT_DECAY = 1.0
DECAY_EPOCHS = 2.0
"""The time constant of weight decay, which makes it a prior of one strength whatever the sample's size."""

TEACHER_LEARNING_RATE, TEACHER_DECAY_EPOCHS, STUDENT_LEARNING_RATE = 0.01, 25.0, 0.01
MIN_DISTILLATION_STEPS, MIN_DISTILLED_EVENTS = 2000, 2000
"""With fewer `steps`, or fewer training events in a part, its flow is not distilled."""
POOL_FACTOR, MIN_POOL_FACTOR = 10, 3
"""Generated events for each training event. Below the minimum, the pool's noise would rival that of the events."""
MIN_POOL_EVENTS, MAX_POOL_EVENTS, MAX_POOL_ELEMENTS = 60_000, 1_200_000, 120_000_000


class DistillationPlan(NamedTuple):
    pool_size: int
    hidden: int
    teacher: Schedule
    student: Schedule


class ColliderConfig(BaseModel, frozen=True, use_attribute_docstrings=True):
    cuts: str = ""
    """Corrections to the cuts that are found, such as `ptj=25 drjj=0.4 mmll=none`."""
    ensemble: int = Field(1, ge=1, le=100)
    """Bootstrap replicas, whose spread is the model's uncertainty."""
    steps: int = Field(ge=1, le=10**8)
    """The maximum number of training steps of the flows together. A small file takes fewer."""
    epochs: float = Field(gt=0, le=10**4)
    """The maximum number of passes through the training events."""
    hidden: int | None = Field(None, ge=2, le=1024)
    """Units per layer. By default it grows with the number of events."""
    classifier_steps: int = Field(ge=1, le=10**8)
    """The maximum number of training steps of a refining classifier."""
    dressing_steps: int = Field(ge=1, le=10**8)
    """Training steps of the flavours and colours for Les Houches output."""
    most_events: int | None = Field(None, ge=1000)
    """Use at most this many events of the input, chosen at random."""
    scored_events: int = Field(200_000, ge=100, le=10**7)
    """The number of generated events that are scored."""

    @field_validator("cuts")
    @classmethod
    def _validate_cuts(cls, text: str) -> str:
        parse_cuts(text)
        return text

    def get_hidden_units(self, event_count: float) -> int:
        return self.hidden or (32 if event_count < 40_000 else 48)

    def get_flow_schedule(self, event_count: float, fraction: float) -> Schedule:
        """For a part with this effective number of training events, and this `fraction` of all events."""
        batch = _round_batch_size(event_count / 100, 2000)
        min_steps = min(MIN_STEPS, 50 + event_count / 5)
        steps = min(max(self.epochs * event_count / batch, min_steps), self.steps * math.sqrt(fraction))
        weight_decay = min(batch / (event_count * DECAY_EPOCHS * LEARNING_RATE), MAX_WEIGHT_DECAY)
        return _create_schedule(steps, batch, LEARNING_RATE, weight_decay)

    def get_distillation_plan(self, event_count: float, feature_count: int) -> DistillationPlan | None:
        """For a part with this effective number of training events, or None if its flow is not distilled."""
        max_pool_size = min(MAX_POOL_EVENTS, MAX_POOL_ELEMENTS // (2 * feature_count))
        if (
            self.steps < MIN_DISTILLATION_STEPS
            or not MIN_DISTILLED_EVENTS <= event_count <= max_pool_size / MIN_POOL_FACTOR
        ):
            return None
        scale = math.sqrt(event_count / 40_000)
        batch, steps = _round_batch_size(500 * scale, 1500), min(max(2000 * scale, 600), 0.6 * self.steps)
        weight_decay = min(batch / (event_count * TEACHER_DECAY_EPOCHS * TEACHER_LEARNING_RATE), MAX_WEIGHT_DECAY)
        return DistillationPlan(
            pool_size=min(max(round(POOL_FACTOR * event_count), MIN_POOL_EVENTS), max_pool_size),
            hidden=48,
            teacher=_create_schedule(steps, batch, TEACHER_LEARNING_RATE, weight_decay, max_rounds=4),
            student=_create_schedule(steps / 2, 2 * batch, STUDENT_LEARNING_RATE, 0.0, max_rounds=4),
        )

    def get_classifier_schedule(self, event_count: float) -> Schedule:
        """The flow leaves little for the classifier to find, so it is regularised strongly."""
        batch = _round_batch_size(event_count / 20, 6000)
        steps = min(max(16 * event_count / batch, MIN_STEPS / 2), self.classifier_steps)
        return _create_schedule(steps, batch, LEARNING_RATE / 4, 1.0)


def _round_batch_size(size: float, max_size: int) -> int:
    """To a multiple of 250: at a power of two, the spline's rows would compete for the same cache lines."""
    return min(max(250 * round(size / 250), 250), max_size)


def _create_schedule(
    steps: float, batch: int, learning_rate: float, weight_decay: float, max_rounds: int = 30
) -> Schedule:
    rounds = min(max_rounds, 1 + int(steps) // 12)
    return Schedule(
        steps=math.ceil(steps),
        batch=batch,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        average=0.08,
        rounds=rounds,
    )
