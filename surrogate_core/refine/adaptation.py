"""Tuning of the HMC step size during burn-in, by stochastic approximation."""

import math

TARGET_ACCEPTANCE = 0.65
MAX_STEP_SIZE = 1.0  # the leapfrog of a unit Gaussian is unstable from 2 on, and jitter may lengthen a step


def adapt_step_size(step_size: float, acceptance: float, iteration: int) -> float:
    """The next step size. Many chains measure the acceptance well, so the gain can start high."""
    gain = 3 / math.sqrt(1 + iteration / 4)
    return min(step_size * math.exp(gain * (acceptance - TARGET_ACCEPTANCE)), MAX_STEP_SIZE)
