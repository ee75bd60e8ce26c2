"""The seed, preset and verdict of a sample, as numeric columns for the formats that hold no text.

The preset and the verdict are one-hot: a column such as `preset_smoke` or `verdict_good` holds 1.
"""

import re
from collections.abc import Mapping

import numpy as np

SEED_COLUMN = "sampling_seed"
_PROVENANCE = re.compile(r"Sampled with seed (\d+) from .*preset (\w+)[,)].* Verdict: (\w+)\.")


def create_provenance_columns(provenance: str | None, row_count: int) -> dict[str, np.ndarray]:
    """Empty unless `provenance` is that of a model's sample."""
    if not (match := _PROVENANCE.fullmatch(provenance or "")):
        return {}
    seed, preset, grade = match.groups()
    ones = np.ones(row_count, np.int8)
    return {SEED_COLUMN: np.full(row_count, int(seed), np.int64), f"preset_{preset}": ones, f"verdict_{grade}": ones}


def parse_provenance_columns(table: Mapping[str, np.ndarray]) -> tuple[str | None, list[str]]:
    """The provenance of the first row, and the names of the columns that state it."""
    if SEED_COLUMN not in table or table[SEED_COLUMN].dtype.kind not in "iu":  # a float may have been rounded
        return None, []
    presets, grades = (
        [name for name in table if name.startswith(prefix) and table[name][0] == 1]
        for prefix in ("preset_", "verdict_")
    )
    if len(presets) != 1 or len(grades) != 1:
        return None, []
    preset, grade = presets[0].removeprefix("preset_"), grades[0].removeprefix("verdict_")
    provenance = f"Sampled with seed {table[SEED_COLUMN][0]} from a model (preset {preset}). Verdict: {grade}."
    return provenance, [SEED_COLUMN, *presets, *grades]
