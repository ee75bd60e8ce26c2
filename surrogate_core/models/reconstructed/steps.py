"""What the two kinds of step share. A step draws the momenta of one root, or of the two children of one system."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from surrogate_core.models.reconstructed.momenta import ETA, PHI, compute_delta_r
from surrogate_core.models.reconstructed.network import Decisions, KinematicsNetwork
from surrogate_core.models.reconstructed.state import EventState, Neighbours
from surrogate_core.physics.kinematics import wrap_angle

MIN_PROBABILITY = 1e-7


class Encoding(NamedTuple):
    """The training rows of a step."""

    features: np.ndarray
    decisions: Decisions
    anchor_columns: tuple[np.ndarray, ...] | None = None
    """The last arguments of `KinematicsNetwork.loss`."""


@dataclass(frozen=True, eq=False)
class Step:
    """One step of several events. Its outcome is an array (nodes, 8, events) of momenta."""

    state: EventState
    kind: int
    events: np.ndarray

    @property
    def node_kinds(self) -> tuple[int, ...]:
        return (self.kind,)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, events=self.events[rows])

    def sample(self, network: KinematicsNetwork, hidden: Tensor, rng: np.random.Generator) -> np.ndarray:
        """An outcome without regard to the acceptance. It is NaN where the drawn masses allow none.

        `hidden` is the trunk's output for `compute_features`.
        """
        raise NotImplementedError

    def encode(self, network: KinematicsNetwork, outcome: np.ndarray, rng: np.random.Generator) -> Encoding:
        """The inverse of `sample`."""
        raise NotImplementedError

    def compute_features(self) -> np.ndarray:
        raise NotImplementedError

    @cached_property
    def neighbours(self) -> Neighbours:
        return self.state.get_neighbours(self.events)

    def compute_acceptance(self, outcome: np.ndarray) -> np.ndarray:
        """The probability that the objects of a finite `outcome` pass the thresholds and stay separate."""
        structure = self.state.structure
        acceptance, probability = structure.acceptance, np.ones(len(self.events), np.float32)
        objects = [
            (structure.types[kind].group, momenta)
            for kind, momenta in zip(self.node_kinds, outcome, strict=True)
            if kind < len(structure.types)
        ]
        for group, momenta in objects:
            probability *= acceptance.groups[group].compute_probability(momenta)
            if acceptance.has_separations(group):
                delta_r = self.neighbours.compute_delta_r(momenta)
                probability *= acceptance.compute_separation_probability(group, self.neighbours.group, delta_r).prod(0)
        if len(objects) == 2 and acceptance.has_separations(objects[0][0]):
            (group, first), (other, second) = objects
            delta_r = compute_delta_r(first[ETA], first[PHI], second)
            probability *= acceptance.compute_separation_probability(group, other, delta_r)
        return probability


def to_logit(fraction: np.ndarray) -> np.ndarray:
    fraction = np.clip(fraction, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(fraction / (1 - fraction))


def encode_angle(angle: np.ndarray) -> np.ndarray:
    return to_logit(wrap_angle(angle) / (2 * np.pi) + 0.5)


def decode_angle(latent: np.ndarray) -> np.ndarray:
    return np.pi * np.tanh(latent / 2)
