"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of each weight matrix's gradient covariance.

On small networks it needs several times fewer steps than Adam, for a little more work a step.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from typing import Any

import torch
from torch import Tensor

MOMENTUM, SQUARE_MEMORY, COVARIANCE_MEMORY = 0.95, 0.98, 0.98
REFRESH_STEPS = 25


class Soap:
    """The last two axes of a parameter are its matrix, and any before them a batch. Vectors get plain Adam.

    Parameters of one shape move as one stack: a flow's couplings are all alike, and calling torch costs more than the
    arithmetic of one. It acts as a `torch.optim.Optimizer` but is none, since making one imports the compiler.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        listed, alike = list(parameters), defaultdict(list)
        for index, parameter in enumerate(listed):
            alike[parameter.shape].append(index)
        self.param_groups: list[dict[str, Any]] = [
            {"params": [listed[index] for index in indices], "indices": indices, "state": {}, "lr": lr}
            for indices in alike.values()
        ]
        self.weight_decay = weight_decay

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            stack = group["params"]
            used = [parameter.grad is not None for parameter in stack]
            if any(used):
                gradients = torch.stack([torch.zeros_like(item) if item.grad is None else item.grad for item in stack])
                rotate, moving = _is_matrix(stack[0]), list(compress(stack, used))
                directions = _compute_direction(gradients, group["state"], rotate)
                if rotate and self.weight_decay:
                    torch._foreach_mul_(moving, 1 - group["lr"] * self.weight_decay)
                torch._foreach_sub_(moving, list(compress(directions.unbind(), used)), alpha=group["lr"])

    def state_dict(self) -> dict[str, Any]:
        """By parameter, as torch's optimisers give it."""
        states = {
            index: {name: (value if name == "step" else value[row]).clone() for name, value in group["state"].items()}
            for group in self.param_groups
            for row, index in enumerate(group["indices"])
        }
        return {"state": states}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for group in self.param_groups:
            states, device = [stored["state"].get(index) for index in group["indices"]], group["params"][0].device
            group["state"] = {}
            if all(states):
                group["state"] = {name: torch.stack([state[name] for state in states]).to(device) for name in states[0]}
                group["state"]["step"] = states[0]["step"].clone()


def _is_matrix(tensor: Tensor) -> bool:
    return tensor.dim() > 1 and min(tensor.shape[-2:]) > 1


def _compute_direction(gradient: Tensor, state: dict[str, Any], rotate: bool) -> Tensor:
    if not state:
        state.update(step=torch.zeros(()), mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    step = int(state["step"].add_(1))
    mean = state["mean"]
    if rotate:
        _track_basis(gradient, state, step)
        gradient = state["left"].mT @ gradient @ state["right"]
    mean.lerp_(gradient, 1 - MOMENTUM)
    square = state["square"].mul_(SQUARE_MEMORY).addcmul_(gradient, gradient, value=1 - SQUARE_MEMORY)
    direction = mean / square.sqrt().add_(1e-8)
    direction *= (1 - SQUARE_MEMORY**step) ** 0.5 / (1 - MOMENTUM**step)
    direction.clamp_(-3, 3)  # a new basis can turn the momentum into a direction that has seen no gradient yet
    return state["left"] @ direction @ state["right"].mT if rotate else direction


def _track_basis(gradient: Tensor, state: dict[str, Any], step: int) -> None:
    """Keep both covariances and their eigenvectors current, and the momentum in the frame of the latter."""
    refresh = step % REFRESH_STEPS == 0 or step in (1, 2, 4, 8, 16)
    if refresh and step > 1:
        state["mean"].copy_(state["left"] @ state["mean"] @ state["right"].mT)
    for side, rows in (("left", gradient), ("right", gradient.mT)):
        if step == 1:
            state[f"{side}_covariance"] = rows @ rows.mT
        elif step % 2 == 0:  # every other gradient is plenty for a basis
            state[f"{side}_covariance"].lerp_(rows @ rows.mT, 1 - COVARIANCE_MEMORY)
        if refresh:
            covariance = state[f"{side}_covariance"]
            scale = covariance.abs().amax((-2, -1), keepdim=True).clamp_min(1e-30)
            ridge = 1e-6 * torch.eye(covariance.shape[-1], device=covariance.device)
            state[side] = torch.linalg.eigh((covariance / scale).nan_to_num() + ridge).eigenvectors.contiguous()
    if refresh:
        state["mean"].copy_(state["left"].mT @ state["mean"] @ state["right"])
