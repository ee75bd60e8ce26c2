"""All of the model but its weights. Nothing here imports torch."""

from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.models.collider.symmetries import Symmetries
from surrogate_core.models.reconstructed.acceptance import Acceptance
from surrogate_core.models.reconstructed.feature_columns import FeatureColumn
from surrogate_core.models.reconstructed.inputs import ObjectType
from surrogate_core.models.reconstructed.limits import EventLimit
from surrogate_core.models.reconstructed.overlaps import Overlap
from surrogate_core.models.reconstructed.quantiles import QuantileMap


class Kind(BaseModel, frozen=True):
    """A kind of node: a type of object, a system of two nodes, or the missing momentum."""

    role: Literal["object", "system", "missing"]
    children: tuple[int, ...] = ()
    """The kinds of a system's two nodes."""
    leading_pt: QuantileMap
    """Of an event's hardest root of this kind."""
    subleading_pt: QuantileMap
    eta: QuantileMap
    mass: QuantileMap


class Structure(BaseModel, frozen=True):
    types: list[ObjectType]
    kinds: list[Kind]
    """The first ones belong to `types`."""
    order: list[int]
    """The kinds that can be roots, in the order of their generation."""
    symmetries: Symmetries
    acceptance: Acceptance
    limits: list[EventLimit] = []
    max_light_cone: tuple[float, float] | None = None
    """The largest E + pz and E − pz of all objects together, in GeV, if the beams are known."""
    recoil_factor: float = 0.0
    """The missing momentum is its node's momentum plus this multiple of the recoil against all objects."""
    transverse_mass: QuantileMap | None = None
    """Of the missing momentum and the sum of the leptons, if it is a coordinate."""

    @property
    def has_missing_momentum(self) -> bool:
        return any(kind.role == "missing" for kind in self.kinds)

    @property
    def layout(self) -> tuple[object, ...]:
        """What two structures must share for a network of one to train on events in the coordinates of the other."""
        return [kind.children for kind in self.kinds], self.order, self.recoil_factor, self.transverse_mass is None

    def get_groups(self, kinds: np.ndarray) -> np.ndarray:
        """The group of each object, and −1 for other nodes."""
        return np.array([item.group for item in self.types] + [-1]).take(kinds, mode="clip")

    @cached_property
    def object_counts(self) -> list[int]:
        """The number of objects in a node of each kind."""
        counts: list[int] = []
        for kind in self.kinds:
            counts.append(sum(counts[child] for child in kind.children) + (kind.role == "object"))
        return counts


class KinematicsConfig(BaseModel, frozen=True):
    structure: Structure
    compositions: list[list[int]] = Field(min_length=1)
    """Each is an event's number of roots of every kind."""
    shares: list[float]
    hidden: int = Field(ge=2)
    head_hidden: int | None = Field(None, ge=2)
    """By default half of `hidden`."""
    learns_anchors: bool = False
    """Otherwise an anchor is chosen among all earlier objects by its pT alone, and an annulus is uniform in area."""


class FeaturesConfig(BaseModel, frozen=True):
    columns: list[FeatureColumn]
    """Those of the events come first."""
    overlaps: list[Overlap] = []
    count_ranges: list[tuple[int, int]] = []
    """The smallest and the largest number of objects in each collection, companions included."""
    type_count: int = Field(ge=1, le=1000)
    kind_count: int = Field(ge=1, le=1000)
    hidden: int = Field(ge=2)
    uses_relations: bool = False
    """Whether the network sees relations between the objects, or only the kind of each one's parent."""
