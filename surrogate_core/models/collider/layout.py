"""All that is read off a family's events before any training: what is conserved, what decays, what is symmetric."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from pydantic import BaseModel

from surrogate_core.models.collider.families import Family
from surrogate_core.models.collider.symmetries import Symmetries, find_symmetries
from surrogate_core.models.collider.topology import Groups, Node, build_tree, compute_group_mass, get_subgroups
from surrogate_core.physics.cuts import DETECTED, Cuts, group_of
from surrogate_core.physics.kinematics import transverse_momentum
from surrogate_core.physics.species import JET, get_symbol

CONSERVATION_TOLERANCE = 1e-4
"""The relative error up to which a sum counts as conserved; text formats round to about 1e-6."""


class Layout(BaseModel, frozen=True):
    roles: tuple[int, ...]
    numbered: tuple[int, ...] = ()
    """The roles whose particles keep their order, since it says where they came from."""
    objects: tuple[Node, ...]
    """What the collision makes directly: particles and resonances, or one system that holds them all."""
    balanced: bool
    """Whether pT sums to zero. The last object then takes the recoil."""
    light_cone: tuple[float | None, float | None]
    """The total E + pz and E − pz, where a beam without structure fixes it."""
    radiates: bool = False
    """Whether those hold only for a spike of events, and the others have less: lepton beams that radiate."""
    masses: dict[int, float]
    """By kind. A kind that is absent has a spread of masses, which is learned."""
    kinds: tuple[tuple[int, ...], ...]
    """The kinds that each slot may hold."""
    symmetries: Symmetries
    cuts: Cuts
    beam_energies: tuple[float, float] | None

    @property
    def placed(self) -> tuple[Node, ...]:
        """The objects with a pT and an azimuth of their own."""
        return self.objects[:-1] if self.balanced else self.objects

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for tree in self.objects for node in tree.iter_nodes()]

    def has_free_mass(self, node: Node) -> bool:
        if node.children:
            return node is not self.objects[0] or None in self.light_cone or not self.balanced
        return any(kind not in self.masses for kind in self.kinds[node.slots[0]])

    def is_light(self, node: Node) -> bool:
        """A jet, lepton or photon: cut on in η and ΔR, and enhanced near its like."""
        return not node.children and group_of(self.roles[node.slots[0]]) in DETECTED

    def get_references(self, index: int) -> list[int]:
        """The earlier objects from which the direction of object `index` may be measured."""
        light = self.is_light(self.objects[index])
        return [0] + [other for other in range(1, index) if light and self.is_light(self.objects[other])]

    def get_min_separation(self, first: Node, second: Node) -> float:
        """The ΔR within which two objects never lie."""
        if not (self.is_light(first) and self.is_light(second)):
            return 0.0
        pairs = ((a, b) for a in self.kinds[first.slots[0]] for b in self.kinds[second.slots[0]])
        return min(2.0, *(self.cuts.min_separation(*pair) for pair in pairs))

    def export_tree(self) -> dict[str, Any]:
        """The decay tree as nested dicts of label, mass, width and children. Only resonances are inner nodes."""

        def export(node: Node) -> list[dict[str, Any]]:
            children = [item for child in node.children for item in export(child)]
            if node.peak and self.has_free_mass(node):
                mass, width = node.peak.mass, 2 * node.peak.half_width
                return [{"label": f"{mass:.4g} GeV", "mass": mass, "width": width, "children": children}]
            role = self.roles[node.slots[0]]
            return children or [
                {"label": get_symbol(role), "mass": self.masses.get(role), "width": None, "children": []}
            ]

        children = [item for node in self.objects for item in export(node)]
        return {"label": "event", "mass": None, "width": None, "children": children}

    def describe(self) -> dict[str, str]:
        def format_node(node: dict[str, Any]) -> str:
            products = " ".join(map(format_node, node["children"]))
            return f"[{node['label']} → {products}]" if products else node["label"]

        fixed = [name for name, value in zip(("E + pz", "E − pz"), self.light_cone, strict=True) if value]
        fixed = ["E and pz but for radiation"] if self.radiates else fixed
        identical = ["identical particles"] * any(a == b not in self.numbered for a, b in combinations(self.roles, 2))
        return {
            "particles and resonances": " ".join(map(format_node, self.export_tree()["children"])),
            "conserved": ", ".join(["pT"] * self.balanced + fixed) or "nothing",
            "symmetries": ", ".join(self.symmetries.describe() + identical) or "none",
        }


def find_layout(family: Family, groups: Groups, cuts: Cuts, beam_energies: tuple[float, float] | None) -> Layout:
    total, all_slots = family.momenta.sum(1), frozenset(range(len(family.roles)))
    scale = transverse_momentum(family.momenta).sum(1) + 1e-3 * total[:, 0]
    balanced = bool(np.quantile(transverse_momentum(total) - CONSERVATION_TOLERANCE * scale, 0.999) <= 0)
    plus, minus = (_find_constant(total[:, 0] + sign * total[:, 3]) if balanced else None for sign in (1, -1))
    limits = find_end_points(total) if balanced and not (plus or minus) else None
    plus, minus = limits or (plus, minus)
    parts = [all_slots] if all_slots in groups or (plus and minus) else get_subgroups(all_slots, groups)

    def order(node: Node) -> tuple[bool, bool, str]:
        return not node.children and group_of(family.roles[node.slots[0]]) in DETECTED, node.form == str(JET), node.form

    objects = sorted((build_tree(part, groups, family.identities) for part in parts), key=order)
    if balanced:  # the heaviest takes the recoil: it has no cut on pT and no collinear peak
        weights = [
            round(float(np.median(compute_group_mass(family[:2000], frozenset(node.slots))))) for node in objects
        ]
        objects.append(objects.pop(int(np.argmax(weights))))
    by_role = {role: np.unique(family.kinds[:, np.array(family.roles) == role]).tolist() for role in set(family.roles)}
    masses = {
        kind: _find_nominal_mass(kind, family.masses[family.kinds == kind])
        for kinds in by_role.values()
        for kind in kinds
    }
    symmetries = find_symmetries(family)
    is_one_sided = any(f"eta{group_of(role)}{end}" in cuts.limits for role in family.roles for end in ("low", "high"))
    if is_one_sided or (beam_energies and beam_energies[0] != beam_energies[1]):  # however few events show it
        symmetries = symmetries.model_copy(update={"reversal": None})
    return Layout(
        roles=family.roles,
        numbered=family.numbered,
        objects=tuple(objects),
        balanced=balanced,
        light_cone=(plus, minus),
        radiates=limits is not None,
        masses={kind: mass for kind, mass in masses.items() if mass is not None},
        kinds=tuple(by_role[role] for role in family.roles),
        symmetries=symmetries,
        cuts=cuts,
        beam_energies=beam_energies,
    )


def _find_constant(values: np.ndarray) -> float | None:
    low, middle, high = np.quantile(values, [0.001, 0.5, 0.999])
    return float(f"{middle:.7g}") if high - low < CONSERVATION_TOLERANCE * middle else None


def find_end_points(total: np.ndarray) -> tuple[float, float] | None:
    """The E + pz and E − pz at which the events' total momenta pile up, if both beams are leptons."""
    plus, minus = (_find_end_point(total[:, 0] + sign * total[:, 3]) for sign in (1, -1))
    return (plus, minus) if plus and minus else None


def _find_end_point(values: np.ndarray) -> float | None:
    """Where the values pile up at their upper end. MadGraph's rounding scatters some above that."""
    top = np.sort(values[values > 0.999 * np.quantile(values, 0.999)])
    if len(top) < 0.05 * len(values):
        return None
    step = len(top) // 10
    return float(f"{top[(top[step:] - top[: len(top) - step]).argmin() + step // 2]:.7g}")


def _find_nominal_mass(kind: int, masses: np.ndarray) -> float | None:
    """None for a true spread. Quarks of several fixed masses all become massless jets."""
    middle = float(np.median(masses))
    # A mass worked out from a rounded four-momentum scatters by up to a few tenths of a GeV about zero.
    if abs(middle) < 0.2 and np.quantile(masses, 0.05) < 0:
        return 0.0
    if np.quantile(np.abs(masses - middle), 0.95) <= 1e-3 * middle or (
        middle < 0.2 and np.quantile(masses, 0.95) < 0.3
    ):
        return middle
    return 0.0 if (kind == JET and len(np.unique(masses.round(3))) <= 10) or middle == 0 else None
