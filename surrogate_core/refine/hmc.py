"""One transition of Hamiltonian Monte Carlo on N(z) w(z), for many chains at once (Neal, arXiv:1206.1901)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class State(NamedTuple):
    """One row a chain."""

    z: Tensor
    potential: Tensor
    """−log N(z) w(z), up to a constant."""
    force: Tensor


class Outcome(NamedTuple):
    accepted: Tensor
    probability: Tensor
    """The Metropolis acceptance probability."""
    allowed: Tensor
    """Whether the proposal ended where the weight is positive."""


def compute_state(z: Tensor, log_weight: Callable[[Tensor], Tensor]) -> State:
    with torch.enable_grad():
        point = z.detach().requires_grad_()
        log_w = log_weight(point)
        (gradient,) = torch.autograd.grad(log_w.sum(), point)
    # Any force that depends on z alone keeps the leapfrog reversible, so a failed gradient may be taken as zero.
    return State(z, z.square().sum(1) / 2 - log_w.detach(), gradient.nan_to_num(0.0, 0.0, 0.0) - z)


def integrate_leapfrog(
    state: State, momentum: Tensor, log_weight: Callable[[Tensor], Tensor], step_size: Tensor | float, steps: int
) -> tuple[State, Tensor]:
    for _ in range(steps):
        momentum = momentum + step_size / 2 * state.force
        state = compute_state(state.z + step_size * momentum, log_weight)
        momentum = momentum + step_size / 2 * state.force
    return state, momentum


def run_hmc_step(
    state: State,
    log_weight: Callable[[Tensor], Tensor],
    step_size: float,
    steps: int,
    generator: torch.Generator,
    jitter: float = 0.0,
) -> tuple[State, Outcome]:
    """Each chain scales its step by a random factor within 1 ± `jitter`, which frees those in narrow places."""
    momentum = torch.randn(state.z.shape, generator=generator).to(state.z)
    scale, threshold = torch.rand(2, len(momentum), generator=generator).to(state.z)
    sizes = step_size * (1 + jitter * (2 * scale[:, None] - 1))
    proposal, final_momentum = integrate_leapfrog(state, momentum, log_weight, sizes, steps)
    gain = state.potential - proposal.potential + (momentum.square() - final_momentum.square()).sum(1) / 2
    probability = gain.clamp(max=0).exp().nan_to_num(0.0)
    accepted = threshold < probability
    moved = State(
        torch.where(accepted[:, None], proposal.z, state.z),
        torch.where(accepted, proposal.potential, state.potential),
        torch.where(accepted[:, None], proposal.force, state.force),
    )
    # A trajectory that blew up says that the step is too long; one that ended in a cut says nothing of the step.
    in_cut = proposal.potential.isposinf() & (proposal.z.square().amax(1) < 36)
    return moved, Outcome(accepted, probability, ~in_cut)


def run_independence_steps(
    state: State, log_weight: Callable[[Tensor], Tensor], proposals: int, generator: torch.Generator
) -> State:
    """Metropolis steps along exact quarter periods of the Gaussian alone, each of which ends at a fresh point.

    They need no gradient and cross between modes, which a leapfrog cannot do where a rough weight keeps it short.
    """
    z, current = state.z, state.z.square().sum(1) / 2 - state.potential
    for _ in range(proposals):
        proposal = torch.randn(z.shape, generator=generator).to(z)
        with torch.no_grad():
            offered = log_weight(proposal)
        accepted = torch.rand(len(z), generator=generator).to(z) < (offered - current).exp()
        z, current = torch.where(accepted[:, None], proposal, z), torch.where(accepted, offered, current)
    return compute_state(z, log_weight) if proposals else state
