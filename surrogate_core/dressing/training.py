"""A dresser's training events by final state: the common ones get a network each, and the others a table."""

import math
from collections.abc import Callable

import numpy as np
import torch

from surrogate_core.dressing.features import compute_standard_scales, estimate_peak
from surrogate_core.dressing.fitting import fit_state
from surrogate_core.dressing.matching import ClusteringModel, classify_scales
from surrogate_core.dressing.model import StateModel
from surrogate_core.dressing.quantities import MIN_REGRESSION_EVENTS, NAMES, fit_quantities
from surrogate_core.dressing.records import EVENT_TAGS, RecordReader, Records, exchange_beams
from surrogate_core.dressing.tables import MAX_RECORDS, RecordTables, TablesConfig, tabulate_records
from surrogate_core.events import INTERMEDIATE, Events
from surrogate_core.events.clustering import get_clustering_scales, is_merged
from surrogate_core.flows.training import fork_random_state
from surrogate_core.physics.species import FinalState, iter_final_states
from surrogate_core.seeds import derive_seed

MAX_STATE_EVENTS = 300_000
"""More events of one final state add time, and next to no precision."""
MIN_NETWORK_EVENTS = 200
MAX_SMALL_NETWORKS = 32
"""Past this many final states, only those with more than `MAX_RECORDS` events get a network, which bounds the cost."""
MIN_MATCHING_STEPS = 300
"""The matched cross-section depends on how the records vary with the momenta, which a short training does not learn."""
VALIDATION_STRIDE = 10
PROTON = 2212


class TrainingSet:
    def __init__(self, training: Events, validation: Events) -> None:
        self.events = events = Events.concatenate([training, validation])
        self.training_count, self.weight = len(training), events.weight
        self.tags = [name for name in EVENT_TAGS if name in events.columns]
        self.quantity_names = [name for name in NAMES if (events.get_column(name) > 0).mean() > 0.99]
        usable = self.weight != 0
        for name in self.quantity_names:
            usable &= events.columns[name] > 0

        states = [
            slice_state(state, slice(None, None, math.ceil(len(state.rows) / MAX_STATE_EVENTS)))
            for state in iter_final_states(events)
        ]
        scales, sources, self.clustering = get_clustering_scales(events), None, None
        if (scales > 0).any():
            sources = classify_scales(events, scales)
            self.clustering = ClusteringModel.fit(events, states, scales, sources)

        reader = RecordReader(events, self.tags, sources)
        self.common: list[tuple[FinalState, Records]] = []
        self.rare: list[tuple[FinalState, Records]] = []
        for state in sorted(states, key=lambda state: -len(state.rows)):
            records, closed = reader.read(state)
            if (mask := closed & usable[state.rows]).any():
                threshold = MIN_NETWORK_EVENTS if len(self.common) < MAX_SMALL_NETWORKS else MAX_RECORDS
                group = self.common if mask.sum() >= threshold else self.rare
                group.append((slice_state(state, mask), Records(*(field[mask] for field in records))))

    def fit_networks(
        self, steps: int, seed: int, device: str, progress: Callable[..., None] | None
    ) -> list[StateModel]:
        if self.clustering or is_merged(self.events.metadata):
            steps = max(steps, MIN_MATCHING_STEPS)
        models, completed = [], 0.0
        event_count = sum(len(state.rows) for state, _ in self.common)
        for state, records in self.common:
            fraction = len(state.rows) / event_count

            def report(step: int, total: int, start: float = completed, fraction: float = fraction, **_: float) -> None:
                if progress is not None:
                    progress(round(1000 * (start + fraction * step / total)), 1000)

            is_validation = state.rows >= self.training_count
            if not MIN_NETWORK_EVENTS / VALIDATION_STRIDE <= is_validation.sum() <= len(state.rows) / 2:
                is_validation = np.arange(len(state.rows)) % VALIDATION_STRIDE == 0
            momenta, rows = state.momenta, state.rows
            if self._has_identical_beams() and len(rows) <= MAX_STATE_EVENTS / 2:
                momenta, rows = np.concatenate([momenta, momenta * [1, 1, -1, -1]]), np.tile(rows, 2)
                records = Records(*map(np.concatenate, zip(records, exchange_beams(records), strict=True)))
                is_validation = np.tile(is_validation, 2)
            with fork_random_state(state_seed := derive_seed(seed, *state.kinds)):
                model = fit_state(
                    state.kinds,
                    momenta,
                    records,
                    self._get_quantities(rows),
                    self.weight[rows],
                    is_validation,
                    round(steps * fraction**0.5),
                    state_seed,
                    device,
                    report,
                )
            models.append(model)
            completed += fraction
        return models

    def fit_tables(self) -> RecordTables | None:
        if not self.rare:
            return None
        configs, rows, probabilities = zip(
            *(tabulate_records(state.kinds, records, self.weight[state.rows]) for state, records in self.rare),
            strict=True,
        )
        states = [state for state, _ in self.rare]
        if sum(len(state.rows) for state in states) < MIN_REGRESSION_EVENTS:
            states += [slice_state(state, slice(MAX_RECORDS)) for state, _ in self.common]
        quantities, _ = fit_quantities(
            self._get_quantities(np.concatenate([state.rows for state in states])),
            np.concatenate([compute_standard_scales(state.momenta, state.kinds) for state in states]),
        )
        resonances = self.events.keep_particles(self.events.particles["status"] == INTERMEDIATE).particles
        ids = resonances["pdg_id"]
        peaks = {pdg_id: estimate_peak(resonances["mass"][ids == pdg_id]) for pdg_id in np.unique(ids).tolist()}
        tables = RecordTables(TablesConfig(tables=list(configs), quantities=quantities, peaks=peaks))
        tables.records.copy_(torch.from_numpy(np.concatenate(rows, axis=None)))
        tables.probabilities.copy_(torch.from_numpy(np.concatenate(probabilities)))
        return tables

    def _has_identical_beams(self) -> bool:
        """Then the image of an event under an exchange of the beams is a further training event."""
        metadata = self.events.metadata
        ids, energies = metadata.beams()
        return ids == (PROTON, PROTON) and all(len(set(pair or ())) < 2 for pair in (energies, metadata.pdf_ids))

    def _get_quantities(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.events.columns[name][rows] for name in self.quantity_names}


def slice_state(state: FinalState, key: slice | np.ndarray) -> FinalState:
    return FinalState(state.kinds, state.rows[key], state.momenta[key], state.masses[key], state.positions[key])
