"""A training's whole state in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from surrogate_core.atomic import write_bytes
from surrogate_core.flows.soap import Soap

Weights = dict[str, Tensor]
Optimiser = torch.optim.Optimizer | Soap


def save_checkpoint(path: Path, weights: dict[str, Weights], optimiser: Optimiser, details: Any) -> None:
    groups = weights | {f"optimiser {index}": state for index, state in optimiser.state_dict()["state"].items()}
    flat = {f"{group}/{name}": value.contiguous() for group, values in groups.items() for name, value in values.items()}
    write_bytes(path, save(flat, {"facts": json.dumps(details)}))


def load_checkpoint(path: Path, optimiser: Optimiser) -> tuple[dict[str, Weights], Any]:
    """Restore `optimiser`, and return the sets of weights and the facts."""
    groups: dict[str, Weights] = {}
    with safe_open(path, "pt") as file:
        details = json.loads(file.metadata()["facts"])
        for key in file.keys():  # noqa: SIM118 (not a dict)
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    state = {int(group.split()[1]): groups.pop(group) for group in list(groups) if group.startswith("optimiser ")}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return groups, details
