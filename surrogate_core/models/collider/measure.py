"""The Jacobian between a layout's coordinates and Lorentz-invariant phase space, which `likelihood` defines."""

import math

import numpy as np

from surrogate_core.models.collider.frames import MAX_RADIUS_SQUARED
from surrogate_core.models.collider.layout import Layout
from surrogate_core.models.collider.topology import Node
from surrogate_core.physics import kinematics


def compute_log_measure(
    layout: Layout, momenta: np.ndarray, masses: np.ndarray, coordinates: dict[str, np.ndarray]
) -> np.ndarray:
    """The measure per unit volume of the coordinates, including a rotation that is folded away."""

    def get_momentum(node: Node) -> np.ndarray:
        return momenta[:, node.slots].sum(1)

    def get_mass(node: Node) -> np.ndarray:
        return kinematics.invariant_mass(get_momentum(node)) if node.children else masses[:, node.slots[0]]

    def get_min_mass(node: Node) -> np.ndarray:
        return get_mass(node) if node.peak or not node.children else sum(map(get_min_mass, node.children), np.zeros(1))

    has_azimuth = layout.placed or layout.objects[0].children
    measure = np.full(len(masses), 2 * math.pi if layout.symmetries.rotation and has_azimuth else 1.0)
    for index, node in enumerate(layout.objects):
        p = get_momentum(node)
        measure /= 2
        if f"y {node.name}" in coordinates and layout.is_light(node):
            measure *= np.linalg.norm(p[:, 1:], axis=1) / p[:, 0]  # dy/dη
        if index < len(layout.placed):
            measure *= kinematics.transverse_momentum(p)
            if index + 1 < len(layout.placed) and layout.placed[index + 1].form == node.form:
                measure *= kinematics.transverse_momentum(get_momentum(layout.placed[index + 1]))
            if index > 0:  # the derivative of `insert_cut_disc`
                radii = [layout.get_min_separation(node, layout.objects[i]) for i in layout.get_references(index)]
                radius = np.take(radii, coordinates.get(f"reference {node.name}", 0))
                squared = coordinates[f"y {node.name}"] ** 2 + coordinates[f"phi {node.name}"] ** 2
                bend = 2 * radius**2 / MAX_RADIUS_SQUARED
                measure *= 1 - bend * (1 - squared / MAX_RADIUS_SQUARED).clip(0)
        elif (layout.light_cone[0] is None) != (layout.light_cone[1] is None):
            measure /= p[:, 0] + (p[:, 3] if layout.light_cone[1] is None else -p[:, 3])
    for node in layout.nodes:
        if layout.has_free_mass(node):
            measure *= 2 * get_mass(node)
        if node.children:
            (first, second), mass = node.children, get_mass(node)
            measure *= kinematics.breakup_momentum(mass, get_mass(first), get_mass(second)) / (4 * mass)
            if f"share {second.name}" in coordinates:
                measure *= mass - get_mass(first) - get_min_mass(second)
    return np.log(measure)
