"""An energy-based model: a smooth network of Lorentz invariants, times phase space.

A cross-section is a sum of terms that are nearly power laws in the invariants, times parton luminosities. In their
logarithms it needs few parameters. Thresholds and the edges of cuts come from the measure, and are not learned.
"""

from itertools import combinations

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from surrogate_core.flows.elementwise import standard_normal_log_prob
from surrogate_core.flows.network import Network
from surrogate_core.flows.standardiser import Standardiser
from surrogate_core.models.collider.coordinates import compute_direction, compute_reference_odds
from surrogate_core.models.collider.flow import EventFlow, Proposal
from surrogate_core.models.collider.layout import Layout
from surrogate_core.models.collider.measure import compute_log_measure
from surrogate_core.physics import kinematics

OFFSET_SLOPE = 6.0
"""In log mass. An interference term saturates at about 20% from the peak."""
OUTPUT_SCALE = 3.0
"""The log-density spans tens of nats, and its inputs are standardised."""


class EnergyModelConfig(BaseModel, frozen=True):
    features: int
    hidden: int
    layers: int = 3
    terms: int = 4


class EnergyModel(nn.Module):
    """The density relative to the base measure is a sum of `terms` positive terms over each symmetry image."""

    offset: Tensor

    def __init__(self, config: EnergyModelConfig) -> None:
        super().__init__()
        self.network = Network(config.features, config.terms, config.hidden, config.layers)
        self.power_laws = nn.Linear(config.features, config.terms)
        self.standardiser = Standardiser(config.features, self)
        self.register_buffer("offset", torch.zeros(()))

    @torch.no_grad()
    def initialise(self, features: Tensor, log_base_ratio: Tensor) -> None:
        self.standardiser.fit(features.flatten(0, 1))
        self.offset -= self(features, log_base_ratio).mean()

    def forward(self, features: Tensor, log_base_ratio: Tensor) -> Tensor:
        """The log-ratio of this density to the flow's, given that of the base measure to the flow's."""
        x = self.standardiser(features.flatten(0, 1)).T
        terms = self.network.columns(x) + torch.addmm(self.power_laws.bias[:, None], self.power_laws.weight, x)
        log_density = (OUTPUT_SCALE * terms).view(len(terms), *features.shape[:2]).logsumexp((0, 2))
        return log_density + log_base_ratio + self.offset


def compute_energy_features(flow: EventFlow, proposal: Proposal, kinds: Tensor) -> Tensor:
    """Shape (events, images, features). The second image, if any, has the beams exchanged."""
    layout, momenta = flow.layout, proposal.momenta
    images = [momenta]
    if (signs := layout.symmetries.reversal) is not None:
        images.append(momenta * momenta.new_tensor([1, 1, *signs]))
    shared = [proposal.values[:, index] for index, step in enumerate(flow.steps) if step.name.startswith("mass ")]
    shared += [(kinds[:, slot] == kind).float() for slot, options in enumerate(layout.kinds) for kind in options[1:]]
    features = [torch.stack(_compute_invariants(layout, image) + shared, 1) for image in images]
    return torch.stack(features, 1).nan_to_num_(0, 0, 0)


def count_energy_features(flow: EventFlow) -> int:
    kinds = torch.tensor([[options[0] for options in flow.layout.kinds]], device=flow.device)
    proposal = flow.replay(torch.zeros(1, len(flow.steps), device=flow.device), kinds)
    return compute_energy_features(flow, proposal, kinds).shape[2]


def _compute_invariants(layout: Layout, momenta: Tensor) -> list[Tensor]:
    by_slots = {node.slots: momenta[:, node.slots].sum(1).T.contiguous() for node in layout.nodes}
    total = momenta.sum(1).T
    cones = [total[0] + total[3], total[0] - total[3]]
    columns = [_log(cone) for cone in cones] + cones
    for p in by_slots.values():
        columns += [_log(p[0] + p[3]), _log(p[0] - p[3])]
    for first, second in combinations(layout.nodes, 2):
        if not set(first.slots) & set(second.slots):
            columns.append(_log(_dot(by_slots[first.slots], by_slots[second.slots])))
    columns += _compute_azimuthal_features(layout, [by_slots[node.slots] for node in layout.nodes if not node.children])
    for node in layout.nodes:
        if node.children:
            parent, child = by_slots[node.slots], by_slots[node.children[0].slots]
            plus, minus = ((child[0] + sign * child[3]) / (parent[0] + sign * parent[3]) for sign in (1, -1))
            others = [by_slots[other.slots] for other in layout.objects if not set(other.slots) & set(node.slots)]
            columns += [plus, minus, *(_dot(child, other) / _dot(parent, other) for other in others)]
            if node.peak and layout.has_free_mass(node):
                mass, width = _dot(parent, parent).abs().sqrt(), max(node.peak.half_width, 1e-3 * node.peak.mass)
                columns.append(torch.asinh((mass - node.peak.mass) / width))
                # Interference with a continuum gives a forward-backward asymmetry on either side of the peak.
                offset = (OFFSET_SLOPE * _log(mass / node.peak.mass)).tanh()
                for asymmetry in ((plus - minus) * offset, (plus - minus) * offset**2):
                    columns += [asymmetry, asymmetry * parent[3] / parent[0]]
    return [column.float() for column in columns]


def _compute_azimuthal_features(layout: Layout, particles: list[Tensor]) -> list[Tensor]:
    """What the invariants omit: the azimuths without symmetry under rotation, and their signs without reflection."""
    if layout.symmetries.rotation and layout.symmetries.mirror:
        return []
    phis = [torch.atan2(p[2], p[1]) for p in particles]
    columns = [(first - second).sin() for first, second in combinations(phis, 2)]
    if not layout.symmetries.rotation:
        columns += [function(phi) for phi in phis for function in (torch.cos, torch.sin)]
    return columns


def compute_log_base(flow: EventFlow, proposal: Proposal) -> Tensor:
    """Phase space per unit volume of the flow's values, times the probability of each reference choice.

    A mass has its fitted marginal density instead, which holds peaks of any width.
    """
    layout, values, coordinates = flow.layout, proposal.values, {}
    log_base = np.zeros(len(values))
    for index, step in enumerate(flow.steps):
        column = values[:, index]
        if step.options:
            coordinates[step.name] = column.long().cpu().numpy()
            continue
        coordinates[step.name] = flow.marginals.from_normal(index, column).cpu().numpy()
        if step.name.startswith("mass "):
            log_base += standard_normal_log_prob(column).cpu().numpy() - np.log(coordinates[step.name])
        else:
            log_base -= flow.marginals.compute_log_slope(index, coordinates[step.name])
    momenta, masses = proposal.momenta, proposal.masses
    with np.errstate(all="ignore"):
        log_base += compute_log_measure(layout, momenta.cpu().numpy(), masses.cpu().numpy(), coordinates)
    result, directions = torch.from_numpy(log_base).to(values.device), []
    for index, node in enumerate(layout.placed):
        p = momenta[:, node.slots].sum(1)
        directions.append(compute_direction(layout, node, p, kinematics.invariant_mass(p)))
        if (name := f"reference {node.name}") in coordinates:
            offsets = [directions[index].relative_to(directions[other]) for other in layout.get_references(index)]
            odds = compute_reference_odds(offsets)
            result += (odds.gather(1, values[:, flow.index[name], None].long())[:, 0] / odds.sum(1)).log()
    return result


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return first[0] * second[0] - (first[1:] * second[1:]).sum(0)


def _log(values: Tensor) -> Tensor:
    return values.float().clamp_min(1e-6).log()
