"""The sizes of a `SequenceNetwork`. Nothing here imports torch."""

from typing import Literal

from pydantic import BaseModel, Field


class HeadConfig(BaseModel, frozen=True, extra="forbid"):
    """The conditional distribution of one decision."""

    name: str
    distribution: Literal["categorical", "normal", "logistic"]
    """`normal` and `logistic` name the base, and so the tails, of a one-dimensional spline flow.

    `logistic` suits the logit of a bounded variable whose density does not vanish at the bounds.
    """
    context: int = Field(0, ge=0)
    """The number of further inputs, such as the earlier decisions of the same step."""
    bins: int = Field(10, ge=1)
    """The number of classes, or of the spline's bins."""
    hidden: int = Field(64, ge=1)
    layers: int = Field(1, ge=1)


class SequenceConfig(BaseModel, frozen=True, extra="forbid"):
    features: int = Field(ge=1)
    heads: tuple[HeadConfig, ...]
    hidden: int = Field(128, ge=1)
    layers: int = Field(3, ge=1)
    """Of the trunk, which all heads share."""
