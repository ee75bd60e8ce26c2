"""Mahambo (ELSA §3.1): RAMBO on diet with momentum fractions and masses, between 3n − 2 numbers and momenta."""

import math

import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.parallel.batches import apply_in_batches
from surrogate_core.parametrizations.base import TINY, Parametrization, Process
from surrogate_core.parametrizations.rambo import compute_massless_momenta, compute_massless_numbers, solve_mass_scale
from surrogate_core.physics.kinematics import boost_to_rest, mass_squared, on_shell, rapidity

BATCH = 24_000  # events whose intermediate values stay in the processor's cache


class Mahambo(Parametrization):
    """The features are the logits of the numbers, so that every real vector is an event."""

    balanced = True

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        lowest, threshold = process.lowest_s_hat, sum(process.masses) ** 2
        if not (lowest > 0 and threshold * (1 - TINY) <= lowest < process.sqrt_s**2):
            raise SurrogateError(
                f"Mahambo cannot start at ŝ = {lowest:g} GeV². Set s_hat_min to a positive value between "
                f"{threshold:g} (the masses) and {process.sqrt_s**2:g} (the collider)."
            )
        self.log_tau_min = math.log(lowest / process.sqrt_s**2)

    @property
    def labels(self) -> list[str]:
        names = self.process.labels
        masses = [f"M({' '.join(names[i:])})" for i in range(1, len(names) - 1)]
        angles = [f"{angle}({name})" for name in names[:-1] for angle in ("cos θ", "φ")]
        return [f"logit r[{name}]" for name in (*masses, *angles, "τ", "x₁")]

    def encode(self, momenta: Tensor) -> Tensor:
        return self.to_numbers(momenta).logit(TINY)

    def decode(self, features: Tensor) -> Tensor:
        return self.to_momenta(features.sigmoid())

    def to_momenta(self, numbers: Tensor) -> Tensor:
        """From (events, 3n − 2) numbers in the unit hypercube to (events, n, 4) momenta in the lab frame."""
        return apply_in_batches(self._compute_momenta, numbers, max_size=BATCH)

    def to_weighted_momenta(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """`to_momenta`, and each event's weight: its dx₁ dx₂ dΦ per unit volume of the hypercube, in GeV^(2n − 4).

        dΦ is the Lorentz-invariant phase space, (2π)⁴ δ⁴(P − Σp) ∏ d³p / ((2π)³ 2E).
        """
        momenta, n = self.to_momenta(numbers), len(self.process.masses)
        log_tau = self.log_tau_min * numbers[:, -2]
        sqrt_s_hat = self.process.sqrt_s * (log_tau / 2).exp()
        rest = boost_to_rest(momenta, momenta.sum(1, keepdim=True), sqrt_s_hat[:, None])
        energy, momentum = rest[..., 0], rest[..., 1:].norm(dim=2)
        volume = (2 * math.pi) ** (4 - 3 * n) * (math.pi / 2) ** (n - 1) / math.factorial(n - 1) / math.factorial(n - 2)
        massive = momentum.sum(1) ** (2 * n - 3) * (momentum / energy).prod(1) / (momentum**2 / energy).sum(1)
        return momenta, log_tau.exp() * log_tau * self.log_tau_min * volume * massive

    def _compute_momenta(self, numbers: Tensor) -> Tensor:
        *decays, r_tau, r_share = numbers.T.contiguous().clamp(TINY, 1 - TINY)
        log_tau = self.log_tau_min * r_tau
        sqrt_s_hat = self.process.sqrt_s * (log_tau / 2).exp()
        forward = (log_tau * (r_share - 0.5)).exp()  # √(x₁/x₂), Eqs. 3.10 and 3.11
        backward = forward.reciprocal()
        cosh, sinh = (forward + backward) / 2, (forward - backward) / 2
        massless = compute_massless_momenta(decays)
        scale = solve_mass_scale([p[:, 0] for p in massless], self.process.masses, sqrt_s_hat)
        components = []
        for p, mass in zip(massless, self.process.masses, strict=True):
            px, py, pz = scale * p[:, 1], scale * p[:, 2], scale * p[:, 3]
            transverse_squared = px * px + py * py + mass**2
            pz = cosh * pz + sinh * (transverse_squared + pz * pz).sqrt()
            components += [(transverse_squared + pz * pz).sqrt(), px, py, pz]
        return torch.stack(components).T.unflatten(1, (-1, 4))

    def to_numbers(self, momenta: Tensor) -> Tensor:
        """The inverse of `to_momenta`."""
        total = momenta.sum(1)
        log_tau, boost = (mass_squared(total) / self.process.sqrt_s**2).log(), rapidity(total)[:, None]
        pz = boost.cosh() * momenta[..., 3] - boost.sinh() * momenta[..., 0]
        # The numbers do not depend on the common factor ξ, so dropping the masses undoes the reshuffling.
        massless = on_shell(momenta[..., 1], momenta[..., 2], pz, 0.0)
        fractions = [log_tau / self.log_tau_min, 0.5 + boost[:, 0] / log_tau]
        return torch.stack([*compute_massless_numbers(massless.unbind(1)), *fractions], dim=1)
