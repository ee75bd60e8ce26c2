"""Elfs (ELSA Eqs. 3.7–3.9): log pT, φ and η of each particle, enlarged by the separations of every pair of jets."""

import math
from itertools import combinations

import torch
from torch import Tensor

from surrogate_core.parametrizations.base import TINY, Parametrization, Process
from surrogate_core.parametrizations.precisesiast import Precisesiast, stretch
from surrogate_core.physics.kinematics import azimuth, wrap_angle


class Elfs(Parametrization):
    """`decode` reads the first 3n features only, so its events leave pT unbalanced."""

    balanced = False

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self.particles = Precisesiast(process).for_classifier()
        self.pairs = list(combinations(process.jets, 2))

    @property
    def labels(self) -> list[str]:
        names = self.process.labels
        forms = ("atanh(2Δφ({}, {})/π − 1)", "log Δη({}, {})", "log ΔR({}, {})")
        return self.particles.labels + [form.format(names[i], names[j]) for form in forms for i, j in self.pairs]

    def encode(self, momenta: Tensor) -> Tensor:
        single = self.particles.encode(momenta)
        first, second = [i for i, _ in self.pairs], [j for _, j in self.pairs]
        phi, eta = azimuth(momenta), single[:, 2::3]
        delta_phi = wrap_angle(phi[:, first] - phi[:, second]).abs()
        delta_eta = (eta[:, first] - eta[:, second]).abs().clamp(min=TINY)
        log_delta_r = (delta_phi**2 + delta_eta**2).log() / 2
        return torch.cat([single, stretch(2 * delta_phi / math.pi - 1), delta_eta.log(), log_delta_r], dim=1)

    def decode(self, features: Tensor) -> Tensor:
        return self.particles.decode(features[:, : 3 * len(self.process.kinds)])
