"""Measured cross-sections, from files in the format of the Particle Data Group's compilations."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError

COLUMNS = (
    "point number", "lab momentum", "minimum momentum", "maximum momentum", "cross-section",
    "upper statistical error", "lower statistical error", "upper systematic error", "lower systematic error",
)  # fmt: skip
MAX_FILE_BYTES = 10**7


class Measurements(NamedTuple):
    momentum_gev: np.ndarray
    cross_section_mb: np.ndarray
    error_mb: np.ndarray
    """The statistical and systematic errors in quadrature, each the mean of its upper and lower value."""


def read_measurements(path: str | Path) -> Measurements:
    """Each data line has the `COLUMNS`, separated by whitespace, and then a reference.

    The header is optional, and its lines may or may not start with `#`.
    """
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SurrogateError(f"{path} exceeds {MAX_FILE_BYTES:,} bytes. Give a PDG cross-section file (.dat).")
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise SurrogateError(f"Cannot read {path}: {error.strerror}. Give a PDG cross-section file.") from None
    rows: list[list[float]] = []
    for line_number, line in enumerate(lines, 1):
        fields = line.partition("#")[0].split()
        # The PDG's header has at most four numbers on a line: the masses, the threshold and the multiplicity.
        is_header = not rows and sum(field.lstrip("+-.")[:1].isdigit() for field in fields) <= 4
        if fields and not is_header:
            rows.append(_parse_row(fields, f"line {line_number} of {path}"))
    if not rows:
        raise SurrogateError(f"{path} has no data line. Expected whitespace-separated columns: {', '.join(COLUMNS)}.")
    table = np.array(rows)
    statistical, systematic_percent = np.abs(table[:, 5:7]).mean(1), np.abs(table[:, 7:9]).mean(1)
    return Measurements(table[:, 1], table[:, 4], np.hypot(statistical, table[:, 4] * systematic_percent / 100))


def _parse_row(fields: list[str], location: str) -> list[float]:
    if len(fields) < len(COLUMNS):
        raise SurrogateError(f"Missing column '{COLUMNS[len(fields)]}' at {location}. Expected the PDG's format.")
    values = []
    for column, field in zip(COLUMNS, fields, strict=False):
        try:
            value = float(field)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (value <= 0 and column in ("lab momentum", "cross-section")):
            raise SurrogateError(
                f"Invalid number {field[:30]!r} in column '{column}' at {location}. Expected the PDG's format."
            )
        values.append(value)
    return values
