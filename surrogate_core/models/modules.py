"""The trained networks of a model or a run, by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from torch import nn

from surrogate_core.flows.storage import load_model, save_model
from surrogate_core.models.devices import find_device


class ModuleStore:
    """Keeps frozen modules in memory.

    `locate(name)` gives a module's file and its key prefix there. With it, `put` also writes the module, and `get`
    loads one that an earlier process trained.
    """

    def __init__(self, device: str = "cpu", locate: Callable[[str], tuple[Path, str]] | None = None) -> None:
        find_device(device)
        self.device, self._locate = device, locate
        self.entries: dict[str, tuple[Any, BaseModel]] = {}

    def put(self, name: str, module: nn.Module, config: BaseModel) -> None:
        module.zero_grad()
        self.entries[name] = module.to(self.device).eval().requires_grad_(False), config
        if self._locate is not None:
            save_model(self._locate(name)[0], module, config)

    def get[Config: BaseModel, Module: nn.Module](
        self, name: str, build: Callable[[Config], Module], config_type: type[Config]
    ) -> Module:
        if name not in self.entries and self._locate is not None:
            path, prefix = self._locate(name)
            self.entries[name] = load_model(path, build, config_type, self.device, prefix)
        return self.entries[name][0]
