"""The range of two-body training events, to which generated ones are restricted.

A trained network leaves about 0.1% of its probability in empty regions. In elastic scattering those have a hundred
times the typical momentum transfer, and would bias its mean.
"""

import torch
from torch import Tensor, nn
from torch.special import ndtr

from surrogate_core.flows.elementwise import affine
from surrogate_core.flows.spline import spline
from surrogate_core.models.hadronic.geometry import uniform_to_normal


class TwoBodySupport(nn.Module):
    """Tabulated at each training energy. Between two of them, it is the union of both."""

    knot_masses: Tensor
    part_mask: Tensor
    """(parts, energies): 1 where a training event splits off that part first."""
    polar_bounds: Tensor
    """(2, energies): the minimum and maximum of the polar coordinate."""

    def __init__(self, knot_masses: Tensor, part_count: int) -> None:
        super().__init__()
        self.register_buffer("knot_masses", knot_masses, persistent=False)
        self.register_buffer("part_mask", torch.zeros(part_count, len(knot_masses)))
        self.register_buffer("polar_bounds", torch.zeros(2, len(knot_masses)))

    def fit(self, total_mass: Tensor, part: Tensor, polar: Tensor) -> None:
        """An energy without events gets the range of all others."""
        knot = torch.bucketize(total_mass.contiguous(), (self.knot_masses[1:] + self.knot_masses[:-1]) / 2)
        self.part_mask[part.long(), knot] = 1
        self.part_mask[:, self.part_mask.sum(0) == 0] = self.part_mask.amax(1, keepdim=True)
        self.polar_bounds[0].fill_(polar.min()).scatter_reduce_(0, knot, polar, "amin", include_self=False)
        self.polar_bounds[1].fill_(polar.max()).scatter_reduce_(0, knot, polar, "amax", include_self=False)

    def get_part_mask(self, total_mass: Tensor) -> Tensor:
        """(parts, systems)"""
        return self.part_mask[:, self._find_neighbors(total_mass)].amax(1)

    def truncate_noise(self, noise: Tensor, raw: Tensor, total_mass: Tensor) -> Tensor:
        """Map standard normal `noise` into the latent interval of the bounds, under the density parameters `raw`."""
        minima, maxima = self.polar_bounds[:, self._find_neighbors(total_mass)]
        low, high = (ndtr(spline(affine(bound, raw[:2])[0], raw[2:])[0]) for bound in (minima.amin(0), maxima.amax(0)))
        return uniform_to_normal(torch.lerp(low, high, ndtr(noise)))

    def _find_neighbors(self, total_mass: Tensor) -> Tensor:
        """(2, systems): the indices of the energies below and above."""
        upper = torch.bucketize(total_mass.detach().contiguous(), self.knot_masses)
        return torch.stack([upper - 1, upper]).clamp(0, len(self.knot_masses) - 1)
