"""MinRep (ELSA §3): the 3n − 2 momentum components that the mass shell and the pT balance leave free."""

import torch
from torch import Tensor

from surrogate_core.parametrizations.base import Parametrization
from surrogate_core.physics.kinematics import on_shell


class MinRep(Parametrization):
    balanced = True

    @property
    def labels(self) -> list[str]:
        *free, last = self.process.labels
        return [*(f"{part}({label})" for label in free for part in ("px", "py", "pz")), f"pz({last})"]

    def encode(self, momenta: Tensor) -> Tensor:
        return torch.cat([momenta[:, :-1, 1:].flatten(1), momenta[:, -1, 3:]], dim=1)

    def decode(self, features: Tensor) -> Tensor:
        free = features[:, :-1].unflatten(1, (-1, 3))
        last = torch.cat([-free[..., :2].sum(1), features[:, -1:]], dim=1)
        px, py, pz = torch.cat([free, last[:, None]], dim=1).unbind(-1)
        return on_shell(px, py, pz, features.new_tensor(self.process.masses))
