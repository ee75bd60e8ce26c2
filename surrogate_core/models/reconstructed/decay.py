"""The step that splits a system into its two children: two angles in its rest frame, then their masses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from surrogate_core.models.reconstructed.momenta import (
    CARTESIAN,
    ETA,
    MASS,
    PHI,
    PT,
    PX,
    PZ,
    compute_delta_r,
    from_cartesian,
)
from surrogate_core.models.reconstructed.network import Context, Decisions, KinematicsNetwork
from surrogate_core.models.reconstructed.quantiles import QuantileMap
from surrogate_core.models.reconstructed.state import compute_log_pt
from surrogate_core.models.reconstructed.steps import Encoding, Step, decode_angle, encode_angle, to_logit
from surrogate_core.physics.kinematics import RestFrame

MASS_HEADS = "first_mass", "second_mass"


class Direction(NamedTuple):
    """Of the first child in the system's rest frame."""

    x: np.ndarray
    z: np.ndarray
    lab: np.ndarray
    """px, py and pz of the four-vector (0, x, y, z) in the laboratory."""


@dataclass(frozen=True, eq=False)
class Decay(Step):
    system: np.ndarray
    parent: np.ndarray | None
    """The system that this one came from. Its direction is the polar axis, which is otherwise Collins and Soper's."""

    @property
    def node_kinds(self) -> tuple[int, ...]:
        return self.state.structure.kinds[self.kind].children

    def take(self, rows: np.ndarray | slice) -> Self:
        parent = None if self.parent is None else self.parent[:, rows]
        return replace(self, events=self.events[rows], system=np.ascontiguousarray(self.system[:, rows]), parent=parent)

    def sample(self, network: KinematicsNetwork, hidden: Tensor, rng: np.random.Generator) -> np.ndarray:
        cos_theta = np.tanh(network.sample_head("decay_cos", hidden) / 2)
        phi = decode_angle(network.sample_head("decay_phi", hidden, [cos_theta, cos_theta**2]))
        direction, masses = self._compute_direction(cos_theta, phi), self._get_median_masses()
        for index, quantiles in self._list_variable_masses():
            latent = network.sample_head(MASS_HEADS[index], hidden, self._get_mass_context(index, direction, masses))
            masses[index] = quantiles.from_latent(latent)
        outcome = np.stack(self._compute_children(direction, masses))
        outcome[..., np.abs(masses).sum(0) >= self.system[MASS]] = np.nan
        return outcome

    def encode(self, network: KinematicsNetwork, outcome: np.ndarray, rng: np.random.Generator) -> Encoding:
        cos_theta, phi = self._frame.compute_angles(outcome[0, CARTESIAN])
        decisions: Decisions = {
            "decay_cos": (to_logit((cos_theta + 1) / 2), ()),
            "decay_phi": (encode_angle(phi), [cos_theta, cos_theta**2]),
        }
        direction, masses = self._compute_direction(cos_theta, phi), self._get_median_masses()
        for index, quantiles in self._list_variable_masses():
            latent = quantiles.to_latent(outcome[index, MASS], rng)
            decisions[MASS_HEADS[index]] = latent, self._get_mass_context(index, direction, masses)
            masses[index] = outcome[index, MASS]
        return Encoding(self.compute_features(), decisions)

    @cached_property
    def _frame(self) -> RestFrame:
        frame = RestFrame(self.system[CARTESIAN], self.system[MASS], self.system[PHI])
        return frame if self.parent is None else frame.rotate_to(*frame.compute_angles(self.parent[CARTESIAN]))

    def _list_variable_masses(self) -> list[tuple[int, QuantileMap]]:
        maps = (self.state.structure.kinds[kind].mass for kind in self.node_kinds)
        return [(index, quantiles) for index, quantiles in enumerate(maps) if not quantiles.is_constant]

    def _get_median_masses(self) -> np.ndarray:
        medians = [[self.state.structure.kinds[kind].mass.median] for kind in self.node_kinds]
        return np.array(medians, self.system.dtype).repeat(len(self.events), axis=1)

    def compute_features(self) -> np.ndarray:
        system = self.system
        mass_latent = self.state.structure.kinds[self.kind].mass.to_latent(system[MASS]) / 2
        own = [mass_latent, compute_log_pt(system[PT]), system[ETA], np.tanh(system[PT] / system[MASS])]
        return self.state.compute_features(self.kind, True, self.events, system[PHI], own)

    def _compute_direction(self, cos_theta: np.ndarray, phi: np.ndarray) -> Direction:
        sin_theta = np.sqrt(np.maximum(1 - cos_theta**2, 0))
        x, y = sin_theta * np.cos(phi), sin_theta * np.sin(phi)
        return Direction(x, cos_theta, self._frame.to_lab([np.zeros_like(x), x, y, cos_theta])[PX:])

    def _compute_momenta(self, direction: Direction, masses: np.ndarray) -> list[np.ndarray]:
        """px, py and pz of each child. Masses that exceed the system's give children at rest in its frame."""
        mass, (first, second) = self.system[MASS], np.abs(masses)
        squared = np.maximum(mass**2 - (first + second) ** 2, 0) * np.abs(mass**2 - (first - second) ** 2)
        size = np.sqrt(squared) / (2 * mass)
        # The boost is linear: the energy at rest scales the system's velocity, and the momentum the boosted direction.
        drifts = [self.system[PX : PZ + 1] * (np.sqrt(size * size + own * own) / mass) for own in (first, second)]
        relative = direction.lab * size
        return [drifts[0] + relative, drifts[1] - relative]

    def _compute_children(self, direction: Direction, masses: np.ndarray) -> list[np.ndarray]:
        children = zip(self.node_kinds, self._compute_momenta(direction, masses), masses, strict=True)
        type_count = len(self.state.structure.types)
        return [from_cartesian(px, py, pz, mass, kind >= type_count) for kind, (px, py, pz), mass in children]

    def _get_mass_context(self, index: int, direction: Direction, masses: np.ndarray) -> Context:
        """A jet's mass depends on its pT, which is estimated with the masses so far and the median of the others."""
        children = self._compute_children(direction, masses)
        own, other = children[index], children[1 - index]
        delta_r = np.minimum(compute_delta_r(own[ETA], own[PHI], other), 4)
        logs = [compute_log_pt(values) for values in (own[PT], other[PT], other[MASS])]
        return [*logs, np.abs(own[ETA]).clip(max=6), delta_r, direction.x, direction.z]
