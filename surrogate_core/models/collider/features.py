"""What the classifiers of a fit see: physical quantities, which respect the symmetries that were found."""

from itertools import combinations

import torch
from torch import Tensor

from surrogate_core.models.collider.layout import Layout
from surrogate_core.physics.kinematics import azimuth, mass_squared, transverse_momentum, wrap_angle


def compute_physical_features(layout: Layout, momenta: Tensor, kinds: Tensor) -> Tensor:
    """(events, slots, 4) momenta and (events, slots) kinds to (events, features)."""
    resonances = [node for node in layout.nodes if node.peak and layout.has_free_mass(node)]
    slots = list(momenta.unbind(1))
    total = momenta.sum(1)
    systems = slots + [momenta[:, node.slots].sum(1) for node in resonances]
    rapidities = [(_log(p[:, 0] + p[:, 3]) - _log(p[:, 0] - p[:, 3])) / 2 for p in systems]
    plus, minus = _log(total[:, 0] + total[:, 3]), _log(total[:, 0] - total[:, 3])
    free = layout.symmetries.reversal and not any(layout.light_cone)
    side = (plus - minus).sign() if free else torch.ones_like(plus)
    pts, phis = [transverse_momentum(p).float() for p in systems], [azimuth(p.float()) for p in slots]

    columns = [plus + minus, side * (plus - minus), _log(torch.stack(pts[: len(slots)]).sum(0))]
    columns += [_log(pt + 1) for pt in pts] + [side * y for y in rapidities]
    for i, j in combinations(range(len(slots)), 2):
        delta_y, delta_phi = (rapidities[i] - rapidities[j]).abs(), wrap_angle(phis[i] - phis[j]).abs()
        columns += [
            delta_y,
            delta_phi,
            _log(delta_y * delta_y + delta_phi * delta_phi + 0.01),
            _log(mass_squared(slots[i] + slots[j])),
        ]
    for node, p in zip(resonances, systems[len(slots) :], strict=True):
        assert node.peak is not None
        width = max(node.peak.half_width, 1e-3 * node.peak.mass)  # any finer, and it would learn the rounding
        columns.append(torch.asinh((mass_squared(p).abs().sqrt() - node.peak.mass).float() / width))
    if not layout.symmetries.rotation:
        columns += [function(phi) for phi in phis for function in (torch.cos, torch.sin)]
    columns += [
        (kinds[:, slot] == kind).float() for slot, slot_kinds in enumerate(layout.kinds) for kind in slot_kinds[1:]
    ]
    return torch.stack(columns).nan_to_num_().T


def _log(values: Tensor) -> Tensor:
    return values.float().clamp_min(1e-6).log()
