"""What a stored exact model holds beside its networks."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.events import Metadata
from surrogate_core.models.exact.channel import Channel
from surrogate_core.models.exact.unweighting import Calibration

type Source = Literal["madgraph", "analytic"]


class ChannelSpec(BaseModel, frozen=True):
    index: int = Field(ge=0)
    """Among those of `create_channels`."""
    module: str
    calibration: Calibration
    checksum: float


class ExactSpec(BaseModel, frozen=True):
    source: Source
    metadata: Metadata
    """Its process, run and parameter cards define the integrand."""
    has_t_channel_widths: bool = True
    """True in the models of version 0.4.0, whose proposals and caps belong to that matrix element."""
    channels: list[ChannelSpec] = Field(min_length=1)


def compute_checksum(channel: Channel) -> float:
    """Depends on the values and the order of all terms' matrix elements at fixed points."""
    return float(np.log(channel.integrand.probe_values + 1e-300) @ np.sqrt(np.arange(len(channel.state.terms)) + 1))
