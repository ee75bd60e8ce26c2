"""RAMBO on diet (Plätzer, arXiv:1308.2922): flat n-body phase space from 3n − 4 numbers, and back.

Both roots are found for the whole batch by Newton's method outside the autograd graph. One last step inside
it gives the exact first derivative, as the implicit function theorem does.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from surrogate_core.physics.kinematics import azimuth, boost, boost_to_rest, mass_squared

EDGE = 1e-15


def compute_massless_momenta(numbers: Sequence[Tensor]) -> list[Tensor]:
    """n massless (events, 4) momenta that sum to (1, 0, 0, 0).

    `numbers` holds 3n − 4 vectors in (0, 1): n − 2 for the masses, then cos θ and φ of each two-body decay.
    """
    count = (len(numbers) + 4) // 3
    mass = torch.ones_like(numbers[0])
    remainder = mass.new_tensor([1.0, 0.0, 0.0, 0.0])
    momenta = []
    for i in range(count - 1):
        ratio = beta_quantile(numbers[i], count - 2 - i) if i < count - 2 else torch.zeros_like(mass)
        polar, phi = numbers[count - 2 + 2 * i], 2 * math.pi * numbers[count - 1 + 2 * i]
        energy = mass * (1 - ratio) / 2
        across = 2 * energy * (polar * (1 - polar)).sqrt()
        emitted = torch.stack([energy, across * phi.cos(), across * phi.sin(), energy * (2 * polar - 1)]).T
        momenta.append(boost(emitted, remainder, mass) if i else emitted)
        remainder, mass = remainder - momenta[-1], mass * ratio.sqrt()
    return [*momenta, remainder]


def compute_massless_numbers(momenta: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of `compute_massless_momenta`, for momenta of any total energy."""
    count = len(momenta)
    remainder = momenta[-1]
    later_mass_squared = None
    ratios: list[Tensor] = []
    angles: list[Tensor] = []
    for i in reversed(range(count - 1)):
        remainder = remainder + momenta[i]
        squared = mass_squared(remainder).clamp(min=EDGE**2)
        if later_mass_squared is not None:
            ratios.insert(0, beta_cdf(later_mass_squared / squared, count - 2 - i))
        emitted = boost_to_rest(momenta[i], remainder, squared.sqrt())
        cos_theta = emitted[:, 3] / emitted[:, 1:].square().sum(1).sqrt()
        angles = [(cos_theta + 1) / 2, azimuth(emitted) / (2 * math.pi) % 1, *angles]
        later_mass_squared = squared
    return ratios + angles


def beta_cdf(u: Tensor, a: int) -> Tensor:
    """The distribution function of Beta(a, 2)."""
    return u**a * (a + 1 - a * u)


def beta_quantile(r: Tensor, a: int) -> Tensor:
    """The inverse of `beta_cdf`."""
    r = r.clamp(EDGE**2, 1 - EDGE)
    if a == 1:
        return r / (1 + (1 - r).sqrt())

    # In s = −log u, −log(cdf) is convex, and the sum of its two asymptotic roots starts within 25% of the answer.
    def improve(s: Tensor, target: Tensor) -> Tensor:
        rise = -a * (-s).expm1()
        return s - (a * s - rise.log1p() - target) * (1 + rise) / ((a + 1) * rise)

    target = -r.log()
    fixed = target.detach()
    s = (2 / (a * (a + 1)) * fixed).sqrt() + fixed / a
    for _ in range(3):
        s = improve(s, fixed)
    return (-improve(s, target)).exp()


def solve_mass_scale(energies: Sequence[Tensor], masses: Sequence[float], sqrt_s_hat: Tensor) -> Tensor:
    """The factor x that solves Σ √(m² + x²E²) = √ŝ, for massless `energies` that sum to 1."""
    massive = [(mass**2, energy.square()) for mass, energy in zip(masses, energies, strict=True) if mass]
    if not massive:
        return sqrt_s_hat
    light = sum(energy for mass, energy in zip(masses, energies, strict=True) if not mass)

    def step(x: Tensor) -> Tensor:
        excess, slope = x * light - sqrt_s_hat, light
        for mass_term, energy_term in massive:
            scaled = x * energy_term
            energy = (mass_term + x * scaled).sqrt()
            excess, slope = excess + energy, slope + scaled / energy
        return excess / slope

    with torch.no_grad():
        # The sum is convex and this start lies above the root, so the steps fall towards it without overshoot.
        x = (sqrt_s_hat.square() - sum(masses) ** 2).clamp(min=EDGE).sqrt()
        for _ in range(60):
            change = step(x)
            x = (x - change).clamp(min=EDGE)
            if not (change > 1e-4 * x).any():
                break
    return x - step(x)
