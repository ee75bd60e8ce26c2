"""LASER's HMC sampler: start many chains, adapt during burn-in only, then collect states and judge the mixing."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.refine import mixing
from surrogate_core.refine.adaptation import adapt_step_size
from surrogate_core.refine.hmc import compute_state, run_hmc_step, run_independence_steps
from surrogate_core.refine.hmc_settings import HmcSettings
from surrogate_core.refine.latent import WeightedLatent

MIN_STATES = 32  # fewer would say little about the mixing
POOL_PER_CHAIN, MAX_POOLS = 8, 32


class Chains(NamedTuple):
    states: Tensor
    """(states, chains, features)"""
    diagnostics: dict[str, Any]
    failure: str | None
    """Why the states must not be trusted."""

    def points(self, count: int) -> tuple[Tensor, np.ndarray]:
        """The first `count` states, taken across the chains, and the chain of each."""
        return self.states.flatten(0, 1)[:count], np.arange(count) % self.states.shape[1]


def sample_chains(
    target: WeightedLatent,
    count: int,
    settings: HmcSettings,
    generator: torch.Generator,
    thin: int = 1,
    progress: Callable[[int, int], None] | None = None,
) -> Chains:
    """At least `count` states of N(z) w(z), keeping one in `thin`."""
    chains = min(settings.chains, max(count * thin // MIN_STATES, 64))
    kept = max(math.ceil(count / chains), math.ceil(MIN_STATES / thin), 4)
    starts, pool_size = _draw_initial_points(target, chains, settings.resample, generator)
    state, step_size = compute_state(starts, target.log_weight), settings.step_size
    states, accepted, allowed, total = [], 0, 0, settings.burn_in + kept * thin
    for iteration in range(total):
        steps = settings.leapfrog_steps(step_size)
        state, outcome = run_hmc_step(state, target.log_weight, step_size, steps, generator, settings.jitter)
        state = run_independence_steps(state, target.log_weight, settings.fresh_proposals, generator)
        collected = iteration + 1 - settings.burn_in
        if collected > 0:
            accepted, allowed = accepted + int(outcome.accepted.sum()), allowed + int(outcome.allowed.sum())
            if collected % thin == 0:
                states.append(state.z)
        elif settings.adapt and outcome.allowed.any():
            step_size = adapt_step_size(step_size, outcome.probability[outcome.allowed].mean().item(), iteration)
        if progress is not None:
            progress(iteration + 1, total)
    stacked = torch.stack(states)
    details = {"chains": chains, "step_size": step_size, "leapfrog_steps": steps}
    details |= {"acceptance": accepted / max(allowed, 1), "efficiency": accepted / (kept * thin * chains)}
    diagnostics, failure = _diagnose_mixing(stacked.cpu().numpy(), count, pool_size if settings.resample else None)
    return Chains(stacked, details | diagnostics, failure)


def _draw_initial_points(
    target: WeightedLatent, chains: int, resample: bool, generator: torch.Generator
) -> tuple[Tensor, float]:
    """Starting points, and the effective size of the pool that they were drawn from."""
    pools = []
    for _ in range(MAX_POOLS):
        pools.append(target.weighted(POOL_PER_CHAIN * chains, generator))
        log_w = torch.cat([pool[1] for pool in pools]).double().cpu()
        shares = (log_w if resample else log_w.isfinite().double().log()).softmax(0)
        effective = 1 / shares.square().sum().item()
        if effective >= 4 * chains:
            break
    if math.isnan(effective):
        raise SurrogateError("No latent point has a positive weight, so no chain can start. Train the flow for longer.")
    # Systematic resampling repeats a point only if its share exceeds that of one chain.
    comb = (torch.arange(chains) + torch.rand((), generator=generator, dtype=torch.float64)) / chains
    cumulative = shares.cumsum(0)
    picks = torch.searchsorted(cumulative / cumulative[-1], comb.double())
    return torch.cat([pool[0] for pool in pools])[picks], effective


def _diagnose_mixing(states: np.ndarray, count: int, pool_size: float | None) -> tuple[dict[str, Any], str | None]:
    time, stuck = mixing.estimate_autocorrelation_time(states), mixing.compute_stuck_fraction(states)
    across, within = mixing.compute_split_r_hat(states), mixing.compute_within_chain_r_hat(states)
    errors = [f"{stuck:.0%} of the chains never moved"] if stuck > mixing.MAX_STUCK_FRACTION else []
    if pool_size is None:
        test, judged = "split R̂ across chains", across
    else:
        # Resampling gave each mode its share of the chains, so these need not cross between modes.
        test, judged = "size of the resampling, and R̂ within chains", within
        if pool_size < states.shape[1]:
            errors.append(f"{states.shape[1]} starts came from {pool_size:.0f} effective points")
    if not judged <= mixing.MAX_R_HAT:
        errors.append(f"R̂ is {judged:.2f}, above {mixing.MAX_R_HAT}")
    diagnostics = {
        "effective_events": count / time,
        "autocorrelation_time": time,
        "lag_one_correlation": mixing.compute_lag_one_correlation(states),
        "split_r_hat": across,
        "within_chain_r_hat": within,
        "stuck_share": stuck,
        "resampling_size": pool_size,
        "mixing_test": test,
    }
    return diagnostics, f"The chains have not mixed: {'; '.join(errors)}." if errors else None
