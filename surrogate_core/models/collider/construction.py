"""Building events one degree of freedom at a time, on shell and balanced whatever the values.

Each value comes from a `CoordinateSource`, which first gets the physical features that follow from the earlier ones.
A density model samples the values. For training, the source returns the true values and records the features.
"""

import math
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from surrogate_core.models.collider.frames import LOSS_SCALE, Direction, insert_cut_disc, select_direction
from surrogate_core.models.collider.layout import CONSERVATION_TOLERANCE, Layout
from surrogate_core.models.collider.topology import Node
from surrogate_core.physics.kinematics import RestFrame, breakup_momentum


class CoordinateSource(Protocol):
    def add_context(self, *features: Tensor) -> None: ...

    def get_value(self, name: str, low: float = -math.inf, high: float = math.inf) -> Tensor: ...

    def get_choice(self, name: str, options: int) -> Tensor: ...


def construct(layout: Layout, kinds: Tensor, source: CoordinateSource) -> tuple[Tensor, Tensor, Tensor]:
    """Events with these (events, slots) kinds: momenta (events, slots, 4), masses, and which are physical."""
    builder = _Builder(layout, kinds, source)
    slots = [(slot,) for slot in range(len(layout.roles))]
    momenta = torch.stack([builder.momenta[slot] for slot in slots]).permute(2, 0, 1)
    return momenta, torch.stack([builder.masses[slot] for slot in slots]).T, builder.is_physical


def _log(values: Tensor) -> Tensor:
    return values.float().clamp_min(1e-6).log()


class _Builder:
    def __init__(self, layout: Layout, kinds: Tensor, source: CoordinateSource) -> None:
        self.layout, self.source = layout, source
        self.zero = torch.zeros(len(kinds), dtype=torch.float64, device=kinds.device)
        self.is_physical = self.zero == 0
        self.masses: dict[tuple[int, ...], Tensor] = {}
        self.momenta: dict[tuple[int, ...], Tensor] = {}
        self.directions: list[Direction] = []
        self.total = self.zero.expand(4, -1)

        source.add_context(
            self.zero,
            *(kinds[:, slot] == kind for slot, slot_kinds in enumerate(layout.kinds) for kind in slot_kinds[1:]),
        )
        self.light_cone: list[Any] = list(layout.light_cone)
        if layout.radiates:
            self._add_beam_radiation()
        self._build_masses(kinds)
        for index, pt in enumerate(self._build_transverse_momenta()):
            self._place(layout.objects[index], pt, self._build_direction(index))
        if layout.balanced:
            self._place_recoil(layout.objects[-1])
        for node, direction in zip(layout.objects, self.directions, strict=True):
            if node.children:
                self._build_decay(node, RestFrame(self.momenta[node.slots], self.masses[node.slots], direction.phi))

    def _add_beam_radiation(self) -> None:
        boost = LOSS_SCALE * self.source.get_value("boost").sinh()
        self.source.add_context(_log(boost.abs()))
        common = LOSS_SCALE * self.source.get_value("loss", -math.asinh(CONSERVATION_TOLERANCE / LOSS_SCALE)).sinh()
        for beam, loss in enumerate((common + 2 * (-boost).relu(), common + 2 * boost.relu())):
            self.light_cone[beam] *= (-loss).exp()
            self.source.add_context(loss)

    def _build_masses(self, kinds: Tensor) -> None:
        layout = self.layout
        for node in layout.nodes:
            if layout.has_free_mass(node):
                if node.peak or not node.children:
                    self.masses[node.slots] = self.source.get_value(f"mass {node.name}", 0)
                    self.source.add_context(_log(self.masses[node.slots]))
            elif node.children:
                self.masses[node.slots] = self.zero + math.prod(self.light_cone) ** 0.5
            else:
                is_kind = [
                    (kinds[:, node.slots[0]] == kind, layout.masses[kind]) for kind in layout.kinds[node.slots[0]]
                ]
                self.masses[node.slots] = sum((mask.double() * mass for mask, mass in is_kind), self.zero)

    def _build_transverse_momenta(self) -> list[Tensor]:
        """Softest first, so that the cut on pT and the order in pT are both ends of a range."""
        pts: list[Tensor] = []
        softer = None
        for node in reversed(self.layout.placed):
            name = f"pt {node.name}"
            pts.insert(
                0, pts[0] * self.source.get_value(name, 1) if node.form == softer else self.source.get_value(name, 0)
            )
            self.source.add_context(_log(pts[0]))
            softer = node.form
        return pts

    def _build_direction(self, index: int) -> Direction:
        layout, source, node = self.layout, self.source, self.layout.objects[index]
        if index == 0:
            y = source.get_value(f"y {node.name}")
            return Direction(
                y, self.zero if layout.symmetries.rotation else source.get_value(f"phi {node.name}", -math.pi, math.pi)
            )
        reference_indices = layout.get_references(index)
        origin, choice = self.directions[0], self.zero.long()
        if len(reference_indices) > 1:
            choice = source.get_choice(f"reference {node.name}", len(reference_indices))
            origin = select_direction([self.directions[other] for other in reference_indices], choice)
            source.add_context(origin.y, *one_hot(choice, len(reference_indices)).T[1:])
        others = [direction.relative_to(origin) for direction in self.directions] if index > 1 else []
        if others:
            balance = torch.atan2(-self.total[2], -self.total[1]) - origin.phi
            source.add_context(balance.cos(), balance.sin(), *(item for other in others for item in other))
        y = source.get_value(f"y {node.name}")
        source.add_context(
            _log(y * y + 0.1), (origin.y + y).abs(), *(_log((y - other.y) ** 2 + 0.2) for other in others)
        )
        offset = Direction(y, source.get_value(f"phi {node.name}", -math.pi, math.pi))
        radii = [layout.get_min_separation(node, layout.objects[other]) for other in reference_indices]
        offset = insert_cut_disc(offset, torch.cat([y.new_full((1,), radius) for radius in radii])[choice])
        return Direction(origin.y + offset.y, origin.phi + offset.phi)

    def _place(self, node: Node, pt: Tensor, direction: Direction) -> None:
        mass = self.masses[node.slots]
        pz = (pt if self.layout.is_light(node) else torch.hypot(pt, mass)) * direction.y.sinh()
        momentum = torch.stack(
            [(pt * pt + pz * pz + mass * mass).sqrt(), pt * direction.phi.cos(), pt * direction.phi.sin(), pz]
        )
        self.momenta[node.slots], self.total = momentum, self.total + momentum
        is_last = node is self.layout.objects[-1]
        if not is_last or any(item.children for item in self.layout.objects):
            self.source.add_context(
                direction.y, _log(self.total[0] + self.total[3]), _log(self.total[0] - self.total[3])
            )
            for offset in (direction.relative_to(other) for other in self.directions):
                self.source.add_context(_log(offset.squared), offset.phi.float().cos())
            if self.directions and not is_last:
                self.source.add_context(_log(torch.hypot(self.total[1], self.total[2]) + pt / 4))
        self.directions.append(direction)

    def _place_recoil(self, node: Node) -> None:
        pt = torch.hypot(self.total[1], self.total[2])
        phi = torch.atan2(-self.total[2], -self.total[1]) if self.directions else self.zero
        plus, minus = self.light_cone
        if len(self.directions) > 1:
            self.source.add_context(*((phi - other.phi).float().cos() for other in self.directions))
        if any(self.layout.light_cone):
            sign, side = (-1, minus) if plus is None else (1, plus)
            left = side - self.total[0] - sign * self.total[3]
            self.is_physical &= left > 0
            transverse_mass = torch.hypot(pt, self.masses[node.slots])
            y = sign * (left.clamp_min(1e-6) / transverse_mass).log()
            y = torch.asinh(transverse_mass * y.sinh() / pt) if self.layout.is_light(node) else y
        else:
            y = self.source.get_value(f"y {node.name}")
        self._place(node, pt, Direction(y, phi))

    def _get_min_mass(self, node: Node) -> Tensor:
        if node.slots in self.masses:
            return self.masses[node.slots]
        return self._get_min_mass(node.children[0]) + self._get_min_mass(node.children[1])

    def _build_decay(self, node: Node, frame: RestFrame) -> None:
        layout, source, masses = self.layout, self.source, self.masses
        first, second = node.children
        available_mass = masses[node.slots] - masses[first.slots] - self._get_min_mass(second)
        self.is_physical &= available_mass > 0
        if second.slots not in masses:
            masses[second.slots] = self._get_min_mass(second) + available_mass.abs() * source.get_value(
                f"share {second.name}", 0, 1
            )
            source.add_context(_log(masses[second.slots]))
        cos_theta = source.get_value(f"cos {node.name}*", -1, 1)
        source.add_context(cos_theta, cos_theta**2)
        is_azimuth_folded = layout.symmetries.rotation and not layout.placed and node is layout.objects[0]
        phi = self.zero if is_azimuth_folded else source.get_value(f"phi {node.name}*", -math.pi, math.pi)
        source.add_context(phi.float().cos(), phi.float().sin())
        momentum = breakup_momentum(masses[node.slots], masses[first.slots], masses[second.slots]).nan_to_num()
        frame = frame.rotate_to(cos_theta, phi)
        products = ((first, momentum), (second, -momentum))
        for child, axial_momentum in products:
            p = self.momenta[child.slots] = frame.emit_product(axial_momentum, masses[child.slots])
            plus, minus = _log(p[0] + p[3]), _log(p[0] - p[3])
            source.add_context(_log(torch.hypot(p[1], p[2])), plus - minus, (plus - minus).abs())
        for child, axial_momentum in products:
            if child.children:
                self._build_decay(child, frame.boost_to_product(axial_momentum, masses[child.slots]))
