"""A module on disk: its weights as safetensors, and the config that builds it as JSON in the header."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn
from torch.overrides import TorchFunctionMode

from surrogate_core.atomic import write_bytes
from surrogate_core.errors import SurrogateError
from surrogate_core.flows.training import fork_random_state

CONFIG_KEY = "shape"
SIZE_FIELDS = {"blocks", "layers", "hidden", "features", "context", "bins", "extra"}
"""Config fields that constructors loop over or repeat lists by, which happens before torch allocates anything."""
MAX_ALLOCATION_FACTOR, ALLOCATION_MARGIN = 16, 2**20
"""A constructor may allocate this multiple of the stored elements, plus the margin, for masks and temporaries."""
TENSOR_OVERHEAD = 256
"""The cost of a tensor's Python object, in elements."""
_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full, torch.arange, torch.eye}


def serialize_modules(modules: Mapping[str, tuple[nn.Module, BaseModel]], header: Mapping[str, str]) -> bytes:
    """One safetensors file of several modules and their configs, each under its key prefix."""
    weights = {
        prefix + name: value.contiguous()
        for prefix, (module, _) in modules.items()
        for name, value in module.state_dict().items()
    }
    configs = {prefix + CONFIG_KEY: config.model_dump_json() for prefix, (_, config) in modules.items()}
    return save(weights, configs | dict(header))


def save_model(path: Path, model: nn.Module, config: BaseModel) -> None:
    write_bytes(path, serialize_modules({"": (model, config)}, {}))


def load_model[Config: BaseModel, Module: nn.Module](
    path: Path, build: Callable[[Config], Module], config_type: type[Config], device: str = "cpu", prefix: str = ""
) -> tuple[Module, Config]:
    """The frozen module under `prefix`, and its config. One that needs far more memory than its weights is refused."""
    try:
        with safe_open(path, "pt") as file:
            config = config_type.model_validate_json(file.metadata()[prefix + CONFIG_KEY])
            keys = [key for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118 (not a dict)
            weights = {key.removeprefix(prefix): file.get_tensor(key) for key in keys}
        element_count = sum(value.numel() + TENSOR_OVERHEAD for value in weights.values())
        _check_sizes(config, element_count)
        # Building draws initial weights, which must not move the caller's random stream.
        with fork_random_state(0), _AllocationLimit(MAX_ALLOCATION_FACTOR * element_count + ALLOCATION_MARGIN):
            module = build(config)
        module.load_state_dict(weights)
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RuntimeError, ArithmeticError) as error:
        raise SurrogateError(
            f"The model file {path} is missing or damaged. Restore it from a copy, or train the model again."
        ) from error
    return module.to(device).eval().requires_grad_(False), config


def _check_sizes(value: Any, limit: int) -> None:
    if isinstance(value, list | tuple):
        for item in value:
            _check_sizes(item, limit)
    elif isinstance(value, BaseModel):
        for name, item in value:
            if name in SIZE_FIELDS and isinstance(item, int) and item > limit:
                raise ValueError(f"{name} = {item} exceeds the {limit} stored elements")
            _check_sizes(item, limit)


class _AllocationLimit(TorchFunctionMode):
    """Raises before a factory function allocates past the limit.

    The meta device cannot serve, because some constructors compute with the values of their tensors.
    """

    def __init__(self, element_count: int) -> None:
        super().__init__()
        self.remaining = element_count

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _FACTORIES and args:
            shape = args[0] if isinstance(args[0], list | tuple) else args
            if function is torch.arange:
                shape = [abs(args[1] - args[0]) if len(args) > 1 else args[0]]
            elif function is torch.eye:
                shape = [args[0], args[-1]]
            self.remaining -= math.prod(shape) + TENSOR_OVERHEAD
            if self.remaining < 0:
                raise ValueError("the config describes a larger module than the stored weights")
        return function(*args, **(kwargs or {}))
