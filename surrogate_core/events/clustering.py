"""The clustering scale of each particle, which tells MLM and FxFx matching which partons to match.

Events hold it as Les Houches does: in one event column for each position in the record, counted from 1.
"""

import re
from collections.abc import Iterable

import numpy as np

from surrogate_core.events.cards import parse_run_card
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.table import Events

COLUMN_PREFIX = "scales_pt_clust_"
_COLUMN = re.compile(r"scales_pt_(?:clust|start)_([1-9]\d{0,5})")


def is_merged(metadata: Metadata) -> bool:
    """Whether the run card asks for the matching of jet multiplicities in the shower."""
    return parse_run_card(metadata.run_card or "").get("ickkw") in ("1", "2", "3", "4")


def find_clustering_columns(names: Iterable[str]) -> dict[str, int]:
    """The position in the record that each clustering column among `names` describes."""
    return {name: int(match[1]) for name in names if (match := _COLUMN.fullmatch(name))}


def get_clustering_scales(events: Events) -> np.ndarray:
    """One value a particle, or NaN where it has none."""
    scales, counts = np.full(events.offsets[-1], np.nan), events.counts
    for name, position in find_clustering_columns(events.columns).items():
        present = (counts >= position) & ~np.isnan(events.columns[name])
        scales[events.offsets[:-1][present] + position - 1] = events.columns[name][present]
    return scales


def build_clustering_columns(offsets: np.ndarray, scales: np.ndarray, max_position: int) -> dict[str, np.ndarray]:
    """The inverse of `get_clustering_scales`, from the first position after the incoming particles."""
    counts, columns = np.diff(offsets), {}
    for position in range(3, max_position + 1):
        values = columns[f"{COLUMN_PREFIX}{position}"] = np.full(len(counts), np.nan)
        values[counts >= position] = scales[offsets[:-1][counts >= position] + position - 1]
    return columns
