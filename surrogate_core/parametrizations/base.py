"""What every parametrization knows of the process, and what each one offers."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from surrogate_core.physics.species import JET, format_particle_labels

TINY = 1e-12
"""Where a logarithm or an inverse tanh is stopped, so that an event on a boundary has finite coordinates."""


@dataclass(frozen=True)
class Process:
    """The outgoing particles of a hadron collision, in their fixed order. Energies are in GeV."""

    kinds: tuple[int, ...]
    masses: tuple[float, ...]
    pt_cuts: tuple[float, ...]
    sqrt_s: float
    s_hat_min: float | None = None
    """The lowest ŝ that Mahambo covers; by default the lowest that the masses and pT cuts allow."""

    @property
    def labels(self) -> list[str]:
        return format_particle_labels(self.kinds)

    @property
    def jets(self) -> list[int]:
        return [i for i, kind in enumerate(self.kinds) if kind == JET]

    @property
    def lowest_s_hat(self) -> float:
        if self.s_hat_min is not None:
            return self.s_hat_min
        return sum(map(math.hypot, self.masses, self.pt_cuts)) ** 2


class Parametrization(ABC):
    """Coordinates for events of one process, batched and differentiable both ways. Use float64."""

    on_shell: ClassVar[bool] = True
    """Whether any features at all decode to particles of the right masses."""
    balanced: ClassVar[bool]
    """Whether they also decode to an event with no net pT."""

    def __init__(self, process: Process) -> None:
        self.process = process

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """The name of each feature."""

    @abstractmethod
    def encode(self, momenta: Tensor) -> Tensor:
        """From (events, particles, 4) momenta in the order (E, px, py, pz) to (events, features)."""

    @abstractmethod
    def decode(self, features: Tensor) -> Tensor:
        """The inverse of `encode`."""

    def compute_log_jacobian(self, features: Tensor) -> Tensor:
        """The logarithm of the phase-space volume per unit volume of the `features` that `decode` reads.

        The measure is ∏ d³p/2E, times δ²(Σ pT) if `balanced`, times ∏ dm² unless `on_shell`. It is found by
        differentiating `decode`, so it holds for every subclass.
        """
        with torch.enable_grad():
            features = features.detach().requires_grad_()
            momenta = self.decode(features)
            free = (momenta[..., 1:] if self.on_shell else momenta).flatten(1)
            if self.balanced:
                free = torch.cat([free[:, :-3], free[:, -1:]], 1)
            rows = [torch.autograd.grad(column.sum(), features, retain_graph=True)[0] for column in free.unbind(1)]
        log_determinant = torch.stack(rows, 1)[..., : len(rows)].slogdet().logabsdet
        return log_determinant - (2 * momenta[..., 0].detach()).log().sum(1) if self.on_shell else log_determinant

    def for_classifier(self) -> "Parametrization":
        """The form in which a classifier takes these coordinates."""
        return self
