"""The collider model: a mixture of flows, each with an optional classifier."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.events import Events, Metadata, Paths
from surrogate_core.events.inputs import load_events
from surrogate_core.metrics.bias import Calibration
from surrogate_core.models.base import GENERATOR, Model
from surrogate_core.models.collider.flow import EventFlow, EventFlowConfig
from surrogate_core.models.collider.latent import LatentMap
from surrogate_core.models.collider.likelihood import Likelihood
from surrogate_core.models.collider.mixture import Component, draw_events
from surrogate_core.models.collider.region import LatentRegion
from surrogate_core.models.collider.variations import Variations, VariationsConfig
from surrogate_core.models.modules import ModuleStore
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.regions import Region
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.selection import Selection
from surrogate_core.refine.classifier import Classifier, ClassifierConfig

MIN_FILTERED_FRACTION = 0.25
"""A region that holds more of the events is sampled by cutting inclusive ones."""
PROBES_PER_ARRANGEMENT, PROBE_EVENTS = 20, 1000


class ComponentSpec(BaseModel, frozen=True):
    """`flow` and `classifier` name modules."""

    flow: str
    shares: list[tuple[tuple[int, ...], float]] = Field(min_length=1)
    replica: int
    classifier: str | None = None
    log_cap: float = 0.0

    def build(self, load_module: Callable[..., Any]) -> Component:
        flow = load_module(self.flow, EventFlow, EventFlowConfig)
        classifier = None if self.classifier is None else load_module(self.classifier, Classifier, ClassifierConfig)
        return Component(flow, dict(self.shares), classifier, self.log_cap, self.replica)


class ColliderSpec(BaseModel, frozen=True):
    components: list[ComponentSpec] = Field(min_length=1)
    kept_fraction: float
    """The part of the input's cross-section that lies inside the cuts and in the final states that were learned."""
    kept_fraction_error: float = 0.0
    calibration: Calibration | None = None
    variations: str | None = None
    """Names the module of the further weights."""


class ColliderModel(Model):
    def __init__(self, record: ModelRecord, modules: ModuleStore) -> None:
        super().__init__(record, modules)
        self.spec = ColliderSpec.model_validate(record.spec)
        self.components = [component.build(self.load_module) for component in self.spec.components]
        name = self.spec.variations
        self.variations = None if name is None else self.load_module(name, Variations, VariationsConfig)

    @cached_property
    def metadata(self) -> Metadata:
        spec = self.spec
        metadata = (self.record.metadata or Metadata()).for_generated(
            GENERATOR, spec.kept_fraction, spec.kept_fraction_error
        )
        return replace(metadata, weight_labels=None if self.variations is None else self.variations.config.labels)

    @cached_property
    def cuts(self) -> Cuts:
        return self.components[0].flow.layout.cuts

    def log_prob(self, events: Events | Paths) -> np.ndarray:
        """The log-density of each event's outgoing particles under `sample`, or −inf outside the model's support.

        docs/api.md defines the measure.
        """
        return self._likelihood.compute_log_prob(events if isinstance(events, Events) else load_events(events))

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.components)

    @property
    def calibration(self) -> Calibration | None:
        return self.spec.calibration

    def draw(self, count: int, seed: int, energy: float | None = None, mark_replicas: bool = False) -> Events:
        return draw_events(self.components, count, seed, self.metadata, mark_replicas)

    def add_weights(self, events: Events, is_dressed: bool) -> Events:
        return events if self.variations is None else self.variations.add_weights(events, is_dressed)

    def draw_probe_events(self, seed: int) -> Events:
        components = [replace(item, shares=dict.fromkeys(item.shares, 1.0)) for item in self.components]
        count = PROBES_PER_ARRANGEMENT * sum(len(item.shares) for item in components)
        return draw_events(components, count, seed, self.metadata)

    def create_region(self, selection: Selection, seed: int) -> Region:
        sample = collider_observables(self.draw(PROBE_EVENTS, seed), selection.observables)
        if selection.contains(sample).mean() > MIN_FILTERED_FRACTION:
            return super().create_region(selection, seed)
        return LatentRegion(LatentMap(self.components), selection)
