"""Learns what a simulator writes beside the outgoing momenta, and adds it to generated events."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from surrogate_core.dressing.choices import join_record
from surrogate_core.dressing.features import compute_kinematic_features, compute_standard_scales
from surrogate_core.dressing.lifetimes import LifetimeModel, draw_lifetimes, fit_lifetimes
from surrogate_core.dressing.masses import apply_jet_masses, find_jet_masses
from surrogate_core.dressing.matching import ClusteringModel
from surrogate_core.dressing.model import StateModel, StateShape
from surrogate_core.dressing.quantities import apply_quantities, compute_anchor_residuals
from surrogate_core.dressing.records import Records, mask_allowed_resonances, write_records
from surrogate_core.dressing.requirements import mask_unbalanced, why_not_dressable
from surrogate_core.dressing.tables import RecordTables, TablesConfig
from surrogate_core.dressing.training import TrainingSet, slice_state
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata
from surrogate_core.events.clustering import build_clustering_columns, find_clustering_columns, is_merged
from surrogate_core.events.table import compute_offsets
from surrogate_core.flows.storage import load_model, save_model
from surrogate_core.flows.training import fork_random_state
from surrogate_core.parallel.threads import run_on_threads
from surrogate_core.physics.cuts import Cuts, find_prompt_cuts
from surrogate_core.physics.species import FinalState, format_final_state, iter_final_states

VERSION = 2
BATCH_SIZE = 6160
"""An odd multiple of 16, as in `parallel.batches`."""
GPU_BATCH_SIZE = 50_000
"""Large enough to hide the launches, and small enough to share the NumPy work among threads."""
_CLUSTERING_SCALE = "clustering_scale"


class DresserConfig(BaseModel, frozen=True):
    version: int = 1
    """Version 1 has learned no lifetimes, resonance spins or clustering scales."""
    metadata: dict[str, str]
    tags: list[str]
    jet_masses: dict[int, float]
    states: list[StateShape]
    """The final states that have a network."""
    rare_states: TablesConfig | None = None
    lifetimes: list[LifetimeModel] = []
    clustering: ClusteringModel | None = None
    prompt_cuts: Cuts | None = None
    """The cuts that the particles outside the chosen resonances must pass."""


class Dresser(nn.Module):
    """The rest of a Les Houches event, given its outgoing momenta. It stores no training event's momenta."""

    def __init__(self, config: DresserConfig) -> None:
        super().__init__()
        self.config = config
        self.models = nn.ModuleList(StateModel(state) for state in config.states)
        self.tables = RecordTables(config.rare_states) if config.rare_states else None
        self._model_indices = {state.kinds: index for index, state in enumerate(config.states)}

    @classmethod
    def fit(
        cls,
        training: Events,
        validation: Events,
        steps: int = 2000,
        seed: int = 0,
        device: str = "cpu",
        progress: Callable[..., None] | None = None,
    ) -> Self:
        """Learn from complete events. The final states share the `steps` by their size."""
        if reason := why_not_dressable(training):
            raise SurrogateError(f"Cannot learn to complete events for a shower: {reason}.")
        data = TrainingSet(training, validation)
        models, tables = data.fit_networks(steps, seed, device, progress), data.fit_tables()
        config = DresserConfig(
            version=VERSION,
            metadata=data.events.metadata.to_text(),
            tags=data.tags,
            jet_masses=find_jet_masses(data.events),
            states=[model.shape for model in models],
            rare_states=tables.config if tables else None,
            lifetimes=fit_lifetimes(data.events),
            clustering=data.clustering,
            prompt_cuts=find_prompt_cuts(data.events),
        )
        with fork_random_state(0):
            dresser = cls(config)
        dresser.models, dresser.tables = nn.ModuleList(models), tables
        return dresser

    @classmethod
    def load(cls, path: str | Path, device: str = "cpu") -> Self:
        return load_model(Path(path), cls, DresserConfig, device)[0]

    def save(self, path: str | Path) -> None:
        save_model(Path(path), self, self.config)

    @property
    def refusal(self) -> str | None:
        """Why a shower would treat this dresser's events differently from its training events, if it would."""
        if self.config.version == 1 and is_merged(Metadata.from_text(self.config.metadata)):
            return (
                "the run card asks for jet matching (ickkw), and version 0.3.0, which trained this model, "
                "did not learn the clustering scales that matching needs"
            )
        return None

    def dress(self, events: Events, seed: int = 0) -> Events:
        """Complete events with the outgoing momenta, order, weights and cross-section of `events`.

        Jets may come as gluons. Metadata that `events` lack is that of the training events.
        """
        if self.refusal:
            raise SurrogateError(f"Cannot complete events for a shower: {self.refusal}. Train a new model.")
        events = events.outgoing()
        if mask_unbalanced(events).any():
            raise SurrogateError(
                "These events do not balance in pT, so no shower can take them. "
                "Sample a variant that conserves momentum (MinRep or Mahambo), or write Parquet."
            )
        metadata = self._complete_metadata(events.metadata)
        energies = metadata.beams()[1]
        assert energies is not None
        random = np.random.default_rng(seed % 2**64)
        size = GPU_BATCH_SIZE if any(parameter.is_cuda for parameter in self.parameters()) else BATCH_SIZE
        batches = [
            slice_state(state, slice(start, start + size))
            for state in iter_final_states(events)
            for start in range(0, len(state.rows), size)
        ]
        jobs = [(batch, energies, stream) for batch, stream in zip(batches, random.spawn(len(batches)), strict=True)]
        dressed = Events.concatenate(run_on_threads(self._dress_batch, jobs))
        order = np.concatenate([batch.rows for batch in batches])
        if (np.diff(order) < 0).any():
            dressed = dressed.subsample(np.argsort(order))

        stale = find_clustering_columns(events.columns)
        columns = {name: values for name, values in events.columns.items() if name not in stale} | dressed.columns
        particles = dict(dressed.particles)
        if self.config.clustering:
            scales = particles.pop(_CLUSTERING_SCALE)
            columns |= build_clustering_columns(dressed.offsets, scales, self._get_max_particle_count())
        if self.config.lifetimes:
            particles["lifetime"] = draw_lifetimes(self.config.lifetimes, particles, random)
        return replace(events, offsets=dressed.offsets, particles=particles, columns=columns, metadata=metadata)

    def mask_dressable(self, events: Events) -> np.ndarray:
        """The events that balance in pT and have the final state of a training event."""
        events, mask = events.outgoing(), np.zeros(len(events), bool)
        for state in iter_final_states(events):
            mask[state.rows] = state.kinds in self._model_indices or bool(
                self.tables and state.kinds in self.tables.indices
            )
        return mask & ~mask_unbalanced(events)

    def _complete_metadata(self, given: Metadata) -> Metadata:
        trained = Metadata.from_text(self.config.metadata).for_generated(None)
        for name in ("sqrt_s_gev", "beam_energies_gev", "beam_ids"):
            actual, expected = getattr(given, name), getattr(trained, name)
            if actual and expected and not np.allclose(actual, expected, rtol=1e-4):
                raise SurrogateError(
                    f"The events have {name} = {actual}, but the training events have {expected}. "
                    "Train on events with the same beams."
                )
        known = {name: value for name, value in vars(given).items() if value is not None}
        metadata = replace(trained, **known)
        return metadata.with_normalisation(given.normalisation) if given.cross_section_pb else metadata

    def _get_max_particle_count(self) -> int:
        """Of any final state, so that every call gives the same columns."""
        tables = self.config.rare_states.tables if self.config.rare_states else []
        counts = [len(state.kinds) + state.steps[0].numbers // 2 for state in self.config.states]
        return 2 + max(counts + [len(table.kinds) + table.widths[0] // 2 for table in tables])

    def _dress_batch(self, state: FinalState, energies: tuple[float, float], random: np.random.Generator) -> Events:
        state = state._replace(momenta=np.asfortranarray(state.momenta))  # NumPy is slow along short contiguous axes
        scales = compute_standard_scales(state.momenta, state.kinds)
        if state.kinds in self._model_indices:
            records, columns = self._draw_from_network(state, scales, random)
        elif self.tables and state.kinds in self.tables.indices:
            records, quantities = (
                self.tables.draw(state, random, self.config.prompt_cuts),
                self.tables.config.quantities,
            )
            columns = apply_quantities(quantities, scales, random.standard_normal((len(scales), len(quantities))))
        else:
            raise SurrogateError(
                f"No training event has the final state {format_final_state(state.kinds)}, so it cannot be completed. "
                "Train on events of the same process."
            )
        columns |= {name: records.tags[:, index].astype(np.int32) for index, name in enumerate(self.config.tags)}
        state = apply_jet_masses(state, records.flavours[:, 2:], self.config.jet_masses, sum(energies))
        outgoing_columns = {}
        if self.config.clustering:
            sources = records.attributes[:, -len(state.kinds) :]
            event_scale = columns.get("scale", np.full(len(sources), np.nan))
            outgoing_columns[_CLUSTERING_SCALE] = self.config.clustering.draw(state, sources, event_scale, random)
        counts, particles = write_records(records, state, energies, outgoing_columns)
        return Events(compute_offsets(counts), particles, columns)

    def _draw_from_network(
        self, state: FinalState, scales: np.ndarray, random: np.random.Generator
    ) -> tuple[Records, dict[str, np.ndarray]]:
        model = self.models[self._model_indices[state.kinds]]
        assert isinstance(model, StateModel)
        shape = model.shape
        features = torch.from_numpy(compute_kinematic_features(state.momenta, shape.peaks, shape.anchors))

        def compute_anchored(anchors: np.ndarray) -> np.ndarray:
            return compute_anchor_residuals(state.momenta, anchors, shape.quantities[0], scales)

        features = features.to(model.standardiser.mean)
        allowed = None
        if self.config.prompt_cuts is not None:
            options = model.steps()[0].values.cpu().numpy()
            resonances = options.reshape(len(options), options.shape[1] // 2, 2)
            mask = mask_allowed_resonances(resonances, state, self.config.prompt_cuts)
            allowed = torch.from_numpy(mask).to(features.device)
        parts, residuals = model.draw(features, compute_anchored, random, allowed)
        records = join_record([part.cpu().numpy() for part in parts], 2 + len(state.kinds))
        return records, apply_quantities(shape.quantities, scales, residuals.cpu().numpy())
