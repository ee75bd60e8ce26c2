"""Rare final states. Each has a table of its distinct records, which costs next to nothing beside a network."""

import math

import numpy as np
import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from surrogate_core.dressing.model import Quantity
from surrogate_core.dressing.records import Records, mask_allowed_resonances, unpack_daughters
from surrogate_core.events.table import compute_offsets
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.kinematics import invariant_mass
from surrogate_core.physics.species import FinalState

MAX_RECORDS = 2000
"""No final state with more training events than this has a table."""
CONTINUUM_LOG_RANGE = 5.0
"""The mass of particles that share no resonance is taken as uniform in its logarithm, over this range."""


class TableConfig(BaseModel, frozen=True):
    kinds: tuple[int, ...]
    record_count: PositiveInt
    widths: tuple[NonNegativeInt, ...]
    """The number of integers in each field of a record."""


class TablesConfig(BaseModel, frozen=True):
    tables: list[TableConfig] = []
    quantities: list[Quantity] = []
    """The scale and the couplings of all these final states."""
    peaks: dict[int, tuple[float, float]] = {}
    """The mass and the width of each resonance."""


def tabulate_records(
    kinds: tuple[int, ...], records: Records, weight: np.ndarray
) -> tuple[TableConfig, np.ndarray, np.ndarray]:
    """The table of one final state: its config, its distinct records as rows, and their probabilities."""
    fields = [field.reshape(len(weight), math.prod(field.shape[1:])) for field in records]
    rows, index = np.unique(np.hstack(fields), axis=0, return_inverse=True)
    sums = np.bincount(index, weight).clip(min=0)
    if not sums.any():
        sums = np.bincount(index, np.abs(weight))
    config = TableConfig(kinds=kinds, record_count=len(rows), widths=tuple(field.shape[1] for field in fields))
    return config, rows, sums / sums.sum()


class RecordTables(nn.Module):
    """All tables in two flat tensors."""

    records: Tensor
    probabilities: Tensor

    def __init__(self, config: TablesConfig) -> None:
        super().__init__()
        self.config = config
        sizes = [table.record_count * sum(table.widths) for table in config.tables]
        counts = [table.record_count for table in config.tables]
        self.register_buffer("records", torch.zeros(sum(sizes), dtype=torch.int32))
        self.register_buffer("probabilities", torch.zeros(sum(counts)))
        self._record_offsets, self._probability_offsets = (
            compute_offsets(np.array(sizes)),
            compute_offsets(np.array(counts)),
        )
        self.indices = {table.kinds: index for index, table in enumerate(config.tables)}

    def draw(self, state: FinalState, random: np.random.Generator, prompt_cuts: Cuts | None = None) -> Records:
        """A record for each event, in proportion to its frequency and to the likelihood of its resonances' masses."""
        index = self.indices[state.kinds]
        table = self.config.tables[index]
        rows = self.records[slice(*self._record_offsets[index : index + 2])].cpu().numpy().astype(np.int64)
        fields = np.split(rows.reshape(table.record_count, -1), np.cumsum(table.widths)[:-1], 1)
        records = Records(fields[0].reshape(table.record_count, table.widths[0] // 2, 2), *fields[1:])
        prior = self.probabilities[slice(*self._probability_offsets[index : index + 2])].cpu().numpy()
        odds = prior * self._compute_likelihood(state, records.resonances)
        if prompt_cuts is not None:
            allowed_odds = odds * mask_allowed_resonances(records.resonances, state, prompt_cuts)
            odds = np.where(allowed_odds.any(1, keepdims=True), allowed_odds, odds)
        cumulative = odds.cumsum(1)
        choice = (cumulative < (1 - random.random((len(cumulative), 1))) * cumulative[:, -1:]).sum(1)
        return Records(*(field[choice] for field in records))

    def _compute_likelihood(self, state: FinalState, resonances: np.ndarray) -> np.ndarray:
        """(events, records): the product of Breit-Wigner densities, each over that of the continuum."""
        likelihood = np.ones((len(state.rows), len(resonances)))
        for pdg_id, mask in np.unique(resonances[resonances[..., 0] != 0], axis=0).tolist():
            peak, width = self.config.peaks[pdg_id]
            mass = np.abs(invariant_mass(state.momenta[:, unpack_daughters(np.array(mask), len(state.kinds))].sum(1)))
            density = width / (2 * np.pi) / ((mass - peak) ** 2 + width**2 / 4)
            ratio = density * np.maximum(mass, width) * CONTINUUM_LOG_RANGE
            likelihood[:, (resonances == (pdg_id, mask)).all(2).any(1)] *= ratio[:, None]
        return likelihood
