"""A simulator's elastic and inelastic cross-sections as functions of the beam energy."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, ValidationError, model_validator

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Metadata

COMPRESSION_TOLERANCE = 2e-3
_NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CrossSections(NamedTuple):
    """In millibarns, with the shape of the requested energies."""

    elastic: np.ndarray
    inelastic: np.ndarray

    @property
    def total(self) -> np.ndarray:
        return self.elastic + self.inelastic


class CrossSectionTable(BaseModel, frozen=True):
    """Interpolated linearly in the logarithm of the projectile's kinetic energy."""

    energies_gev: tuple[_NonNegative, ...] = Field(min_length=1)
    elastic_mb: tuple[_NonNegative, ...]
    inelastic_mb: tuple[_NonNegative, ...]

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if not len(self.energies_gev) == len(self.elastic_mb) == len(self.inelastic_mb):
            raise ValueError("energies_gev, elastic_mb and inelastic_mb must have equal lengths")
        if (np.diff(self.energies_gev, prepend=0) <= 0).any():
            raise ValueError("energies_gev must be positive and increasing")
        return self

    @classmethod
    def from_metadata(cls, metadata: Metadata | None) -> Self | None:
        if metadata is None or metadata.cross_section_table is None:
            return None
        try:
            return cls.model_validate_json(metadata.cross_section_table)
        except ValidationError as error:
            detail = error.errors()[0]
            location = "".join(f"{part}: " for part in detail["loc"][:1])
            raise SurrogateError(
                f"Invalid metadata item 'cross_section_table' ({location}{detail['msg']}). "
                "Expected a JSON object with the lists energies_gev, elastic_mb and inelastic_mb."
            ) from None

    @classmethod
    def from_dense_grid(cls, energy: np.ndarray, elastic: np.ndarray, inelastic: np.ndarray) -> Self:
        """Keep only the points that are needed to reproduce all others to a relative `COMPRESSION_TOLERANCE`."""
        log_energy, values = np.log(energy), np.stack([elastic, inelastic])
        is_kept = np.zeros(len(energy), bool)
        is_kept[[0, -1]] = True
        while True:
            interpolated = np.stack([np.interp(log_energy, log_energy[is_kept], row[is_kept]) for row in values])
            error = (np.abs(interpolated - values) / np.maximum(values, 1e-3)).max(0)
            if error.max() <= COMPRESSION_TOLERANCE:
                break
            is_kept[error.argmax()] = True
        columns = [
            tuple(float(f"{value:.{digits}g}") for value in column[is_kept])
            for column, digits in ((energy, 9), (elastic, 5), (inelastic, 5))
        ]
        return cls(energies_gev=columns[0], elastic_mb=columns[1], inelastic_mb=columns[2])

    def interpolate(self, energy: ArrayLike) -> CrossSections:
        energies = np.asarray(energy, float)
        low, high = self.energies_gev[0], self.energies_gev[-1]
        is_outside = ~((energies >= low * (1 - 1e-4)) & (energies <= high * (1 + 1e-4)))
        if is_outside.any():
            raise SurrogateError(
                f"No cross-section at {energies[is_outside].flat[0]:g} GeV: the table covers {low:g} to {high:g} GeV."
            )
        log_energy, log_knots = np.log(energies), np.log(self.energies_gev)
        elastic = np.interp(log_energy, log_knots, self.elastic_mb)
        return CrossSections(elastic, np.interp(log_energy, log_knots, self.inelastic_mb))
