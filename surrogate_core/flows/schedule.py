"""How long to train, with which optimiser and at which learning rate."""

import math
from typing import Literal

from pydantic import BaseModel, Field

WARM_UP_STEPS = 25


class Schedule(BaseModel, frozen=True, extra="forbid"):
    steps: int = Field(ge=1)
    batch: int = Field(1024, ge=1)
    learning_rate: float = 1e-2
    """The peak learning rate. SOAP needs about three times Adam's."""
    shape: Literal["cosine", "one_cycle", "exponential", "polynomial"] = "cosine"
    initial_learning_rate: float = 0.0
    """Where `one_cycle` starts."""
    final_learning_rate: float = 0.0
    """Where every shape ends. `exponential` needs it positive: learning_rate·γ^epochs for ELSA's toys."""
    optimiser: Literal["adam", "adamw", "soap"] = "soap"
    weight_decay: float = 0.0
    """An L2 penalty for `adam`, as in the papers; decoupled for the others."""
    average: float = 0.0
    """If positive, validate and keep a running average of the weights over about this fraction of the steps."""
    clip: float | None = 10.0
    """The largest norm of a gradient."""
    rounds: int = Field(20, ge=1)
    """How often to validate and checkpoint."""
    early_stopping_rounds: int | None = None
    """Stop after this many rounds without a better validation loss."""

    def get_learning_rate(self, step: int) -> float:
        done = step / self.steps
        if self.shape == "exponential":
            return self.learning_rate * (self.final_learning_rate / self.learning_rate) ** done
        if self.shape == "polynomial":
            return self.final_learning_rate + (self.learning_rate - self.final_learning_rate) * (1 - done)
        rise = 0.3 if self.shape == "one_cycle" else min(max(0.03, WARM_UP_STEPS / self.steps), 0.3)
        if done < rise:
            return _interpolate_cosine(
                self.initial_learning_rate, self.learning_rate, min((step + 1) / (rise * self.steps), 1)
            )
        return _interpolate_cosine(self.learning_rate, self.final_learning_rate, (done - rise) / (1 - rise))


def _interpolate_cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
