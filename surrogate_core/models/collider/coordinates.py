"""From events to their physical degrees of freedom, by name. `construction` is the inverse."""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import hardshrink

from surrogate_core.models.collider.families import Family
from surrogate_core.models.collider.frames import LOSS_SCALE, Direction, remove_cut_disc, select_direction
from surrogate_core.models.collider.layout import Layout
from surrogate_core.models.collider.topology import Node, assign_identical_particles, get_groups, sample_categorical
from surrogate_core.physics import kinematics

NEIGHBOR_RADIUS = 1.5
"""An object is measured from a neighbour within about this ΔR, and otherwise from the first object."""
RECOIL_POWER = 6
MIN_RELATIVE_LOSS = 6e-8
"""A beam that loses a smaller part of its energy has lost none: float32 momenta cannot tell."""


def encode(family: Family, layout: Layout, rng: np.random.Generator) -> tuple[Family, dict[str, Tensor]]:
    """The events with their particles in the layout's slots and their symmetries folded away, and the coordinates."""
    family = assign_identical_particles(family, get_groups(layout.objects), rng, layout.cuts)
    family = _order_objects(family, layout, rng)
    seed, symmetries = rng.integers(2**62), layout.symmetries
    folds = [(symmetries.reversal, ("y ", "cos ")), ((-1, 1) if symmetries.mirror else None, ("phi ",))]
    encoder = _Encoder(family, layout, np.random.default_rng(seed))
    for signs, prefixes in folds:
        odd = next((value for name, value in encoder.values.items() if name.startswith(prefixes)), None)
        if signs is not None and odd is not None:
            encoder.family.momenta[odd.numpy() < 0, :, 2:] *= signs
            encoder = _Encoder(encoder.family, layout, np.random.default_rng(seed))
    return encoder.family, encoder.values


def encode_with_choices(family: Family, layout: Layout, choices: dict[str, int]) -> dict[str, Tensor]:
    """The coordinates of the events as they are slotted, given each discrete choice. It rotates `family` in place."""
    return _Encoder(family, layout, np.random.default_rng(0), choices).values


def compute_direction(layout: Layout, node: Node, momentum: Tensor, mass: Tensor) -> Direction:
    """`momentum` has shape (events, 4)."""
    if layout.is_light(node):
        return Direction(kinematics.pseudorapidity(momentum).nan_to_num().clamp(-30, 30), kinematics.azimuth(momentum))
    transverse_mass = torch.hypot(kinematics.transverse_momentum(momentum), mass)
    return Direction(torch.asinh(momentum[:, 3] / transverse_mass), kinematics.azimuth(momentum))


def compute_reference_odds(offsets: list[Direction]) -> Tensor:
    """The relative probabilities, (events, references), with which an object is measured from each reference."""
    odds = torch.stack([item.squared.clamp_min(1e-12) ** -2 for item in offsets], 1)
    odds[:, 0] += NEIGHBOR_RADIUS**-4
    return odds


def _order_objects(family: Family, layout: Layout, rng: np.random.Generator) -> Family:
    """Put objects of one form in order of falling pT. Among them, the harder is the likelier to take the recoil."""
    order, events = np.tile(np.arange(len(layout.roles)), (len(family), 1)), np.arange(len(family))
    for form, _ in groupby(node.form for node in layout.placed):
        slots = np.array([node.slots for node in layout.objects if node.form == form])
        if len(slots) > 1:
            pt = kinematics.transverse_momentum(family.momenta[:, slots].sum(2))
            if layout.balanced and layout.objects[-1].form == form:
                pt[events, sample_categorical(RECOIL_POWER * np.log(pt + 1e-12), rng)] = -1
            order[:, slots] = slots[np.argsort(-pt, 1)]
    return family.reorder_slots(order)


class _Encoder:
    """Works on the family's own arrays: it rotates events about the beam and exchanges identical decay products."""

    def __init__(
        self, family: Family, layout: Layout, rng: np.random.Generator, choices: dict[str, int] | None = None
    ) -> None:
        """With `choices`, no reference is drawn and no decay product is exchanged."""
        self.family, self.layout, self.random, self.choices = family, layout, rng, choices
        self.values: dict[str, Tensor] = {}
        if layout.symmetries.rotation and (anchors := layout.placed or layout.objects[0].children):
            self._rotate_to_zero_azimuth(anchors[0])
        self._place_objects()
        for node in layout.objects:
            if node.children:
                momentum = self._get_momentum(node)
                phi = kinematics.azimuth(momentum.T) * bool(layout.placed)
                self._measure_decay(node, kinematics.RestFrame(momentum, self._get_mass(node), phi))
        for node in layout.nodes:
            if layout.has_free_mass(node) and (node.peak or not node.children):
                self.values[f"mass {node.name}"] = self._get_mass(node)

    def _get_momentum(self, node: Node) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(self.family.momenta[:, node.slots].sum(1).T))

    def _get_mass(self, node: Node) -> Tensor:
        if not node.children:
            return torch.from_numpy(self.family.masses[:, node.slots[0]].clip(0))
        return kinematics.invariant_mass(self._get_momentum(node).T).clamp_min(1e-6)

    def _get_min_mass(self, node: Node) -> Tensor:
        if node.peak or not node.children:
            return self._get_mass(node)
        return self._get_min_mass(node.children[0]) + self._get_min_mass(node.children[1])

    def _rotate_to_zero_azimuth(self, node: Node) -> None:
        phi, momenta = kinematics.azimuth(self._get_momentum(node).T).numpy()[:, None], self.family.momenta
        rotated = (momenta[..., 1] + 1j * momenta[..., 2]) * np.exp(-1j * phi)
        momenta[..., 1], momenta[..., 2] = rotated.real, rotated.imag

    def _place_objects(self) -> None:
        layout, values = self.layout, self.values
        pts = [kinematics.transverse_momentum(self._get_momentum(node).T) for node in layout.placed]
        directions = [
            compute_direction(layout, node, self._get_momentum(node).T, self._get_mass(node)) for node in layout.objects
        ]
        for index, node in enumerate(layout.placed):
            has_softer = index + 1 < len(pts) and layout.placed[index + 1].form == node.form
            values[f"pt {node.name}"] = pts[index] / pts[index + 1] if has_softer else pts[index]
            offset = directions[index]
            if index > 0:
                reference_indices = layout.get_references(index)
                offsets = [offset.relative_to(directions[other]) for other in reference_indices]
                odds = compute_reference_odds(offsets)
                choice = torch.from_numpy(sample_categorical(odds.log().numpy(), self.random))
                if self.choices is not None:
                    choice.fill_(self.choices.get(f"reference {node.name}", 0))
                if len(reference_indices) > 1:
                    values[f"reference {node.name}"] = choice
                min_separations = odds.new_tensor(
                    [layout.get_min_separation(node, layout.objects[other]) for other in reference_indices]
                )
                offset = remove_cut_disc(select_direction(offsets, choice), min_separations[choice])
            values[f"y {node.name}"] = offset.y
            if index > 0 or not layout.symmetries.rotation:
                values[f"phi {node.name}"] = offset.phi
        if layout.balanced and not any(layout.light_cone):
            values[f"y {layout.objects[-1].name}"] = directions[-1].y
        if layout.radiates:
            self._add_beam_radiation(self._get_momentum(layout.objects[0]))

    def _add_beam_radiation(self, total: Tensor) -> None:
        """The event's rapidity, and what both beams lose. Either is often exactly zero, and is then spread out."""
        cone = torch.stack([total[0] + total[3], total[0] - total[3]])
        losses = (total.new_tensor(self.layout.light_cone)[:, None] / cone).log()
        boost = hardshrink((losses[1] - losses[0]) / 2, MIN_RELATIVE_LOSS)
        for name, size in (("boost", boost), ("loss", hardshrink(losses.mean(0) - boost.abs(), MIN_RELATIVE_LOSS))):
            jitter = torch.from_numpy(self.random.uniform(-1, 1, len(size)))
            self.values[name] = torch.where(size == 0, jitter, torch.asinh(size / LOSS_SCALE))

    def _measure_decay(self, node: Node, frame: kinematics.RestFrame) -> None:
        first, second = node.children
        is_azimuth_folded = (
            self.layout.symmetries.rotation and not self.layout.placed and node is self.layout.objects[0]
        )
        if first.form == second.form and self.choices is None:
            backward = np.flatnonzero(frame.compute_angles(self._get_momentum(first))[0].numpy() < 0)[:, None]
            for column in (self.family.momenta, self.family.kinds, self.family.masses):
                column[backward, first.slots + second.slots] = column[backward, second.slots + first.slots]
            if is_azimuth_folded:
                self._rotate_to_zero_azimuth(first)
        cos_theta, phi = frame.compute_angles(self._get_momentum(first))
        mass, first_mass, second_mass = self._get_mass(node), self._get_mass(first), self._get_mass(second)
        if second.children and not second.peak:
            min_mass = self._get_min_mass(second)
            self.values[f"share {second.name}"] = (second_mass - min_mass) / (mass - first_mass - min_mass)
        self.values[f"cos {node.name}*"] = cos_theta
        if not is_azimuth_folded:
            self.values[f"phi {node.name}*"] = phi
        momentum = kinematics.breakup_momentum(mass, first_mass, second_mass).nan_to_num()
        frame = frame.rotate_to(cos_theta, phi)
        for child, sign in ((first, 1), (second, -1)):
            if child.children:
                self._measure_decay(child, frame.boost_to_product(sign * momentum, self._get_mass(child)))
