"""What the HMC sampler can be told, by default and in the paper."""

import math

from pydantic import BaseModel, Field

TRAJECTORY = math.pi / 2  # a quarter of a unit Gaussian's period, after which a point has forgotten its start


class HmcSettings(BaseModel, frozen=True, extra="forbid"):
    chains: int = Field(2048, ge=2)
    """At most this many; a small request uses fewer."""
    burn_in: int = Field(10, ge=0)
    step_size: float = Field(0.3, gt=0)
    adapt: bool = True
    steps: int | None = Field(None, ge=1)
    """Leapfrog steps. By default as many as make a trajectory of π/2, up to `most_steps`."""
    most_steps: int = Field(8, ge=1)
    jitter: float = Field(0.5, ge=0, lt=1)
    fresh_proposals: int = Field(4, ge=0)
    """Fresh Gaussian points offered to each chain after every trajectory."""
    resample: bool = True
    """Start from points resampled by weight, which are already close to the target."""

    def leapfrog_steps(self, step_size: float) -> int:
        return self.steps or min(math.ceil(TRAJECTORY / step_size), self.most_steps)


PAPER_HMC = HmcSettings(chains=100, burn_in=5000, step_size=0.01, steps=30, jitter=0, fresh_proposals=0, resample=False)
