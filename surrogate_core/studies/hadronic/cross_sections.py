"""The tables of the paper's Fig. 1: the simulator's cross-sections, and measured ones."""

from pathlib import Path

import numpy as np

from surrogate_core.models.stages import Stages
from surrogate_core.physics.hadron_collisions import Beam
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable
from surrogate_core.physics.hadron_measurements import read_measurements

CURVE_POINTS = 400


def write_cross_sections(stages: Stages, table: CrossSectionTable) -> None:
    """The table `cross-sections`, at the knots of `table` and at enough other energies for a smooth curve."""
    knots = table.energies_gev
    energy = np.union1d(knots, np.geomspace(knots[0], knots[-1], CURVE_POINTS))
    values = table.interpolate(energy)
    stages.write_table("cross-sections", {"energy": energy, "total": values.total, "elastic": values.elastic})


def write_measurements(stages: Stages, beam: Beam, paths: dict[str, str]) -> None:
    """The table `measurements`, from the file of each quantity, `total` or `elastic`, against kinetic energy."""
    rows = []
    for quantity, path in paths.items():
        for momentum, value, error in zip(*read_measurements(path), strict=True):
            energy = np.hypot(momentum, beam.projectile_mass) - beam.projectile_mass
            rows.append(
                {"quantity": quantity, "file": Path(path).name, "energy": energy, "value": value, "error": error}
            )
    stages.write_rows("measurements", rows)
