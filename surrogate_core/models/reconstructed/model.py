"""The model of reconstructed events: a table of compositions, the kinematics, and any further columns."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from surrogate_core.errors import SurrogateError
from surrogate_core.events import OUTGOING, Events, Metadata
from surrogate_core.events.metadata import GENERATOR, RECONSTRUCTED
from surrogate_core.events.missing_momentum import MET_COLUMNS
from surrogate_core.events.schema import COLLECTION
from surrogate_core.events.table import compute_offsets
from surrogate_core.metrics.bias import Calibration
from surrogate_core.models.base import Model
from surrogate_core.models.collider.variations import Variations, VariationsConfig
from surrogate_core.models.modules import ModuleStore
from surrogate_core.models.reconstructed.config import FeaturesConfig, KinematicsConfig
from surrogate_core.models.reconstructed.feature_columns import FeatureWeights
from surrogate_core.models.reconstructed.features import FeatureNetwork
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.inputs import count_by_collection
from surrogate_core.models.reconstructed.momenta import MASS, PX, PY, PZ
from surrogate_core.models.reconstructed.network import KinematicsNetwork, create_rng
from surrogate_core.models.reconstructed.overlaps import unfold_overlaps
from surrogate_core.models.reconstructed.refiner import Refiner, has_learned_rounding
from surrogate_core.models.reconstructed.region import CompositionRegion
from surrogate_core.models.reconstructed.relations import compute_missing_momentum
from surrogate_core.models.reconstructed.sampling import MAX_EVENT_ROUNDS, describe_failure, sample_forest
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.regions import Region
from surrogate_core.physics.selection import Selection
from surrogate_core.refine.attempts import choose_attempts, repeat_events
from surrogate_core.refine.classifier import Classifier, ClassifierConfig

KINEMATICS_MODULE, FEATURES_MODULE = "kinematics", "features"
DRESSING_REFUSAL = "the events are reconstructed, so their jets have been showered and clustered already"
BATCH_OBJECTS, PROBE_EVENTS, MAX_PROBED_COMPOSITIONS = 800_000, 1000, 1000


class ReconstructedSpec(BaseModel, frozen=True):
    model_kind: str = "reconstructed"
    """Tells a run's recipe from that of the collider model."""
    kinematics: str = KINEMATICS_MODULE
    """Names the module."""
    classifier: str | None = None
    """Names the module of the refiner, whose caps follow."""
    log_caps: list[float] = []
    uses_relations: bool | None = None
    """As in `Refiner`. Up to model format 4 it is None, and follows from a transverse mass among the coordinates."""
    has_collections: bool
    has_features: bool
    feature_weights: dict[int, FeatureWeights] = {}
    """By the index of a column."""
    file_schema: str | None = None
    """The input's names, including those of a missing momentum that only `features` selected."""
    calibration: Calibration | None = None
    variations: str | None = None
    """Names the module of the further weights."""


class ReconstructedModel(Model):
    def __init__(self, record: ModelRecord, modules: ModuleStore) -> None:
        super().__init__(record, modules)
        self.spec = spec = ReconstructedSpec.model_validate(record.spec)
        self.kinematics = self.load_module(spec.kinematics, KinematicsNetwork, KinematicsConfig)
        self.features = self.load_module(FEATURES_MODULE, FeatureNetwork, FeaturesConfig) if spec.has_features else None
        self.structure = self.kinematics.kinematics.structure
        self.refiner = None if spec.classifier is None else self._load_refiner(spec.classifier)
        name = spec.variations
        self.variations = None if name is None else self.load_module(name, Variations, VariationsConfig)
        self._shares = np.array(self.kinematics.kinematics.shares)
        self._overlaps = [] if self.features is None else self.features.overlaps

    @cached_property
    def metadata(self) -> Metadata:
        columns = [] if self.features is None else self.features.columns
        hidden = {name for overlap in self._overlaps for name in (overlap.gate, *overlap.columns)}
        columns = [column for column in columns if column.name not in hidden]
        return replace(
            (self.record.metadata or Metadata()).for_generated(GENERATOR),
            event_level=RECONSTRUCTED,
            file_schema=self.spec.file_schema,
            object_features=tuple(column.name for column in columns if column.is_per_object) or None,
            event_features=tuple(column.name for column in columns if not column.is_per_object) or None,
            weight_labels=None if self.variations is None else self.variations.config.labels,
        )

    @property
    def calibration(self) -> Calibration | None:
        return self.spec.calibration

    @property
    def dressing_refusal(self) -> str:
        return DRESSING_REFUSAL

    def log_prob(self, events: Events) -> np.ndarray:
        raise SurrogateError(
            "A model of reconstructed events has no `log_prob`: its density is a sum over all assignments of objects "
            "to resonances. Only the model of parton-level events has one."
        )

    def draw(self, count: int, seed: int, energy: float | None = None) -> Events:
        rng = create_rng()
        return self._generate(self._sample_compositions(count, rng), rng)

    def draw_forest(self, count: int, rng: np.random.Generator) -> Forest:
        """The momenta alone, without companions."""
        counts = self._compositions.take(self._sample_compositions(count, rng), axis=1)
        return sample_forest(self.kinematics, counts, rng, self.refiner)

    def add_weights(self, events: Events, is_dressed: bool) -> Events:
        return events if self.variations is None else self.variations.add_weights(events, is_dressed)

    def draw_probe_events(self, seed: int) -> Events:
        """Every composition, or those with the most objects of each kind if there are very many."""
        compositions = self._compositions
        largest = np.argsort(-compositions, axis=1, kind="stable")[:, : MAX_PROBED_COMPOSITIONS // len(compositions)]
        return Events.concatenate([self.draw(PROBE_EVENTS, seed), self._generate(np.unique(largest), create_rng())])

    def create_region(self, selection: Selection, seed: int) -> Region:
        probes = replace(self._generate_batch(self._compositions, create_rng()), metadata=self.metadata)
        max_companions = sum((overlap.count_hosts(probes) for overlap in self._overlaps), np.zeros(len(probes), int))
        arguments = self._shares, self._draw_with_shares, seed, self.integration_event_count
        return CompositionRegion(selection, probes, max_companions, *arguments)

    def _load_refiner(self, name: str) -> Refiner | None:
        classifier = self.load_module(name, Classifier, ClassifierConfig)
        if self.spec.uses_relations is not None:
            return Refiner(classifier, self.spec.log_caps, self.spec.uses_relations)
        refiner = Refiner(classifier, self.spec.log_caps, self.structure.transverse_mass is not None)
        return None if refiner.uses_relations and has_learned_rounding(self.structure, refiner) else refiner

    def _draw_with_shares(self, shares: np.ndarray, count: int, seed: int) -> Events:
        restricted = copy(self)
        restricted._shares = shares
        return restricted._draw_inclusive(count, seed)

    def _sample_compositions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self._shares), count, p=self._shares / self._shares.sum())

    @cached_property
    def _compositions(self) -> np.ndarray:
        """(kinds, compositions)"""
        return np.array(self.kinematics.kinematics.compositions).T

    def _generate(self, compositions: np.ndarray, rng: np.random.Generator) -> Events:
        counts = self._compositions.take(compositions, axis=1)
        batch_count = min(1 + int(self.structure.object_counts @ counts.sum(1)) // BATCH_OBJECTS, len(compositions))
        generate = self._generate_overlapping if self._overlaps else self._generate_batch
        events = Events.concatenate([generate(batch, rng) for batch in np.array_split(counts, batch_count, axis=1)])
        return Events(events.offsets, events.particles, events.columns, self.metadata)

    def _generate_overlapping(self, counts: np.ndarray, rng: np.random.Generator) -> Events:
        """An event is redrawn if a companion is outside the acceptance, or takes a collection's size out of range."""
        assert self.features is not None
        low, high = np.array(self.features.count_ranges).T
        parts, indices, pending = [], [], np.arange(counts.shape[1])
        for index in range(MAX_EVENT_ROUNDS):
            attempts = repeat_events(pending, index)
            folded = self._generate_batch(counts[:, attempts], rng)
            events, is_valid = unfold_overlaps(folded, self._overlaps, self.features.columns)
            sizes = count_by_collection(events, len(low))
            chosen, pending = choose_attempts(pending, is_valid & ((low <= sizes) & (sizes <= high)).all(1))
            parts.append(events.subsample(chosen))
            indices.append(attempts[chosen])
            if not len(pending):
                return Events.concatenate([part for part in parts if len(part)]).subsample(
                    np.concatenate(indices).argsort()
                )
        raise SurrogateError(describe_failure(len(pending)))

    def _generate_batch(self, counts: np.ndarray, rng: np.random.Generator) -> Events:
        """Any companions are still columns of their hosts."""
        structure, forest = self.structure, sample_forest(self.kinematics, counts, rng, self.refiner)
        nodes = np.flatnonzero(forest.kind < len(structure.types))
        pdg_id, collection = np.array([(item.pdg_id, item.collection) for item in structure.types]).T
        px, py = (forest.momenta[row].take(nodes).astype(float) for row in (PX, PY))
        nodes = nodes[np.argsort(-(px * px + py * py))]
        section = 128 * forest.event[nodes] + collection[forest.kind[nodes]]
        # With the rank in pT as its low part, the key is exact and distinct, which is faster than lexsort.
        nodes = nodes[np.argsort(section * len(nodes) + np.arange(len(nodes)))]
        kinds = forest.kind[nodes]
        particles = {"pdg_id": pdg_id[kinds].astype(np.int32), "status": np.full(len(nodes), OUTGOING, np.int8)}
        rows = {"px": PX, "py": PY, "pz": PZ, "mass": MASS}
        particles |= {name: forest.momenta[row].take(nodes) for name, row in rows.items()}
        if self.spec.has_collections:
            particles[COLLECTION] = collection[kinds].astype(np.int8)
        missing = compute_missing_momentum(structure, forest)
        columns = {} if missing is None else dict(zip(MET_COLUMNS, missing.astype(np.float32), strict=True))
        if self.features is not None:
            sampled = self.features.sample(structure, forest, self.spec.feature_weights, rng)
            for column, codes in zip(self.features.columns, sampled, strict=True):
                if column.is_per_object:
                    particles[column.name] = column.from_codes(codes[nodes])
                else:
                    columns[column.name] = column.from_codes(codes)
        return Events(
            compute_offsets(np.bincount(forest.event[nodes], minlength=forest.event_count)), particles, columns
        )
