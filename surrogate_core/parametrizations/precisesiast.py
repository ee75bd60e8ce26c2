"""Precisesiast (ELSA Eqs. 3.3–3.6): 3n coordinates that send the pT cuts to infinity, but leave pT unbalanced."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.parametrizations.base import TINY, Parametrization, Process
from surrogate_core.physics.kinematics import azimuth, on_shell, pseudorapidity, transverse_momentum, wrap_angle

LARGEST_EXPONENT = 30.0  # far past any collider, and short of overflow


class Precisesiast(Parametrization):
    """log(pT − cut), atanh(φ/π) and η of each particle, with azimuths relative to the first particle's."""

    balanced = False

    def __init__(self, process: Process) -> None:
        if len(process.kinds) < 3:
            raise SurrogateError(
                f"{type(self).__name__} needs three or more particles, since two are always back to back. "
                "Use mahambo or minrep."
            )
        super().__init__(process)

    @property
    def labels(self) -> list[str]:
        names = []
        for i, (label, cut) in enumerate(zip(self.process.labels, self.process.pt_cuts, strict=True)):
            pt = f"log(pT({label}) − {cut:g})" if cut else f"log pT({label})"
            names += [pt, f"atanh({'Δφ' if i else 'φ'}({label})/π)", f"η({label})"]
        return names

    def encode(self, momenta: Tensor) -> Tensor:
        above_cut = transverse_momentum(momenta) - momenta.new_tensor(self.process.pt_cuts)
        phi = azimuth(momenta)
        phi = torch.cat([phi[:, :1], wrap_angle(phi[:, 1:] - phi[:, :1])], dim=1)
        parts = [above_cut.clamp(min=TINY).log(), stretch(phi / math.pi), pseudorapidity(momenta)]
        return torch.stack(parts, dim=-1).flatten(1)

    def decode(self, features: Tensor) -> Tensor:
        log_pt, phi, eta = features.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT).unflatten(1, (-1, 3)).unbind(-1)
        pt, phi = log_pt.exp() + features.new_tensor(self.process.pt_cuts), math.pi * phi.tanh()
        phi = torch.cat([phi[:, :1], phi[:, 1:] + phi[:, :1]], dim=1)
        return on_shell(pt * phi.cos(), pt * phi.sin(), pt * eta.sinh(), features.new_tensor(self.process.masses))

    def for_classifier(self) -> "Precisesiast":
        """With plain log pT."""
        return Precisesiast(replace(self.process, pt_cuts=(0.0,) * len(self.process.kinds)))


def stretch(share: Tensor) -> Tensor:
    """[−1, 1] onto the real line."""
    return share.clamp(TINY - 1, 1 - TINY).atanh()
