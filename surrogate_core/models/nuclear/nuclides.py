"""Lookup tables over the species, and over the chart of charges and baryon numbers that a remainder can have."""

import numpy as np

from surrogate_core.models.nuclear.config import NuclearConfig, Species
from surrogate_core.physics.hadrons import NEUTRAL_KAON_MIXTURES

MEV = 1e-3
PHOTON = 22
MAX_LIGHT_BARYON_NUMBER = 4
"""Heavier emitted species are fragments, which share one class of the `kind` head."""
CHARGE_MARGIN, BARYON_MARGIN = 16, 6
"""How far the chart extends beyond 0 and the initial values, since emitted pions and antibaryons can raise them."""
ISOTOPE_COUNT = 31
"""The baryon numbers that a fragment of one charge can have."""
GROUP_IDS = (2112, 2212, 211, -211, 111, PHOTON)
GROUP_COUNT = len(GROUP_IDS) + 3
"""Those particles, light ions, fragments, and all others."""
MAX_SOFT_PHOTON_ENERGY = 30 * MEV
"""Softer photons come last, in random order. In descending order, one that is too soft would force dozens more."""
PRIOR_EVENT_COUNT = 20


class NuclideTable:
    """A `cell` is a flat index into the chart. Emitting a species subtracts its `cell_step` from the remainder's cell.

    Masses are in GeV.
    """

    def __init__(self, config: NuclearConfig) -> None:
        columns = dict(zip(Species._fields, map(np.array, zip(*config.species, strict=True)), strict=True))
        self.config = config
        self.pdg_id, self.mass = columns["pdg_id"], columns["mass"]
        self.charge, self.baryon_number = columns["charge"], columns["baryon_number"]
        self.soft_limit = np.where(self.pdg_id == PHOTON, MAX_SOFT_PHOTON_ENERGY, 0.0)
        self.properties = self._compute_properties(columns["strangeness"])
        """(GROUP_COUNT + 5, species): one-hot group, strangeness, K⁰S or K⁰L, charge, baryon number and mass."""

        self._row_length = config.charge + 2 * CHARGE_MARGIN + 1
        self.cell_count = (config.baryon_number + 2 * BARYON_MARGIN + 1) * self._row_length
        row, column = np.divmod(np.arange(self.cell_count), self._row_length)
        self.cell_baryon_number, self.cell_charge = row - BARYON_MARGIN, column - CHARGE_MARGIN
        self.cell_step = self.baryon_number * self._row_length + self.charge
        self.origin = BARYON_MARGIN * self._row_length + CHARGE_MARGIN
        self.initial_cell = self.origin + config.baryon_number * self._row_length + config.charge

        self.level_species, self.level = self._list_levels()
        """(levels, cells): the baryonic species of each cell by ascending mass, then −1. And each species' level."""
        self.level_mass = np.where(self.level_species < 0, np.inf, self.mass[self.level_species])
        is_fragment = self.baryon_number > MAX_LIGHT_BARYON_NUMBER
        self.light_species = np.flatnonzero(~is_fragment & (columns["emitted_count"] > 0))
        self.kind = np.full(len(self.mass), len(self.light_species))
        """The class of each species in the `kind` head. The last class stands for all fragments."""
        self.kind[self.light_species] = np.arange(len(self.light_species))

        self.min_mass = self._compute_min_masses()
        """The least total mass of the particles into which each cell can disintegrate."""
        self.level_span = np.where(self.level_species < 0, 0, self.level_mass - self.min_mass.clip(max=1e9)).max(0)
        """How far the highest level of each cell lies above its `min_mass`."""
        self.fragment_species = self._list_fragments(columns["emitted_count"] * is_fragment)
        """(charges, ISOTOPE_COUNT): the lowest level of each nuclide that can be emitted as a fragment, or −1."""
        separations = [*map(self._compute_separation, self.light_species), self._compute_fragment_separation()]
        self.separation = np.stack(separations, axis=1, dtype=np.float32)
        """(cells, kinds): the excitation energy above which each kind can be emitted."""
        self.breakup_mass = self._compute_breakup_masses()
        """The mass above which a known nuclide can emit a massive particle. For other cells, `min_mass`."""
        self.cell_features = self._compute_cell_features(columns["residual_count"], columns["photon_count"])
        """(cells, features)."""
        level_counts = np.where(self.level_species < 0, 0, columns["emitted_count"][self.level_species] + 0.0)
        level_counts[0] += 0.5
        self.fragment_level_cdf = level_counts.cumsum(0) / level_counts.sum(0)

    def compute_order_key(self, species: np.ndarray, kinetic: np.ndarray) -> np.ndarray:
        """Particles are emitted by descending key: their kinetic energy, or 0 for the photons of de-excitation."""
        return kinetic * (kinetic >= self.soft_limit[species])

    def get_cell(self, species: np.ndarray) -> np.ndarray:
        return self.origin + self.cell_step[species]

    def get_daughter_cell(self, cell: np.ndarray, species: np.ndarray) -> np.ndarray:
        """The cell after emitting `species`. Outside the chart it is a corner, whose `min_mass` is infinite."""
        return (cell - self.cell_step[species]).clip(0, self.cell_count - 1)

    def _compute_properties(self, strangeness: np.ndarray) -> np.ndarray:
        rows = [
            *assign_groups(self.pdg_id, self.baryon_number),
            strangeness,
            np.isin(self.pdg_id, NEUTRAL_KAON_MIXTURES),
        ]
        rows += [np.arcsinh(self.charge), np.arcsinh(self.baryon_number), np.log(self.mass + 0.1)]
        return np.array(rows, np.float32)

    def _list_levels(self) -> tuple[np.ndarray, np.ndarray]:
        baryonic = np.flatnonzero(self.baryon_number > 0)
        baryonic = baryonic[np.lexsort((self.mass[baryonic], self.cell_step[baryonic]))]
        cells, level = self.get_cell(baryonic), np.zeros(len(self.mass), np.int64)
        level[baryonic] = np.arange(len(cells)) - np.searchsorted(cells, cells)
        level_species = np.full((level.max() + 1, self.cell_count), -1)
        level_species[level[baryonic], cells] = baryonic
        return level_species, level

    def _compute_min_masses(self) -> np.ndarray:
        """Shortest paths (Bellman–Ford) to the known nuclides, with emissions as edges and their masses as lengths.

        A known nuclide emits no ion here, so that a ground state that is unstable against α decay is still a minimum.
        """
        is_known = np.isfinite(self.level_mass[0])
        # A step across the end of a row would change the baryon number, so the margin's outer cells stay unreachable.
        is_edge = np.abs(self.cell_charge - self.config.charge / 2) > self.config.charge / 2 + CHARGE_MARGIN - 3
        is_edge[[0, -1]] = True
        costs: dict[int, np.ndarray] = {}
        for index in self.light_species[np.argsort(-self.mass[self.light_species])]:  # the lightest of a step wins
            is_blocked = is_edge | (is_known & (self.baryon_number[index] > 1))
            costs[int(self.cell_step[index])] = np.where(is_blocked, np.inf, self.mass[index])
        min_mass = self.level_mass[0].copy()
        for _ in range(self.cell_count):
            previous = min_mass.copy()
            for step, cost in costs.items():
                np.minimum(min_mass, _shift(min_mass, step) + cost, out=min_mass)
            if np.array_equal(previous, min_mass):
                break
        return min_mass

    def _compute_separation(self, species: int) -> np.ndarray:
        separation = self._subtract_min_mass(_shift(self.min_mass, self.cell_step[species]) + self.mass[species])
        # Soft photons come last, so only a known nuclide emits them. The factor leaves room for a Doppler shift.
        return separation + np.where(self.level_species[0] < 0, 0.5 * self.soft_limit[species], 0)

    def _compute_fragment_separation(self) -> np.ndarray:
        """The least separation energy of any fragment that leaves a daughter at least as heavy as itself."""
        threshold = np.full(self.cell_count, np.inf)
        for species in self.fragment_species[self.fragment_species >= 0]:
            start, step = (2 * self.baryon_number[species] + BARYON_MARGIN) * self._row_length, self.cell_step[species]
            if start < self.cell_count:
                np.minimum(
                    threshold[start:], self.min_mass[start - step : -step] + self.mass[species], out=threshold[start:]
                )
        return self._subtract_min_mass(threshold)

    def _compute_breakup_masses(self) -> np.ndarray:
        is_massive = np.append(self.mass[self.light_species] > 0, True)
        threshold = self.separation[:, is_massive].min(1).clip(0, MAX_SOFT_PHOTON_ENERGY)
        return self.min_mass + threshold * (self.level_species[0] >= 0)

    def _subtract_min_mass(self, mass: np.ndarray) -> np.ndarray:
        return np.subtract(mass, self.min_mass, out=np.full(self.cell_count, np.inf), where=np.isfinite(self.min_mass))

    def _compute_cell_features(self, residual_count: np.ndarray, photon_count: np.ndarray) -> np.ndarray:
        """The first three rows are the separation energies of a neutron, a proton and an α particle, in MeV."""
        rows = []
        for pdg_id in (2112, 2212, 1000020040):
            matches = np.flatnonzero(self.pdg_id == pdg_id)
            separation = self._compute_separation(matches[0]) if len(matches) else np.inf
            rows.append(np.clip(separation / MEV, -10, 30) * np.ones(self.cell_count))
        by_level = [
            np.where(self.level_species < 0, 0, count[self.level_species]) for count in (residual_count, photon_count)
        ]
        residuals, photons = by_level[0].sum(0), by_level[1].sum(0)
        mean_photon_count = photon_count.sum() / residual_count.sum()
        charge, baryon_number = self.cell_charge, self.cell_baryon_number.clip(0)
        stable_charge = baryon_number / (1.98 + 0.0155 * baryon_number ** (2 / 3))  # of the liquid-drop model
        rows += [
            np.isfinite(self.level_mass[0]),
            np.log1p(1e4 * residuals / residual_count.sum()),
            (photons + PRIOR_EVENT_COUNT * mean_photon_count) / (residuals + PRIOR_EVENT_COUNT),
            by_level[0][1:].sum(0) / (residuals + PRIOR_EVENT_COUNT),
            charge % 2,
            (baryon_number - charge) % 2,
            charge - stable_charge,
            np.log1p(baryon_number),
            np.arcsinh(self.config.baryon_number - baryon_number),
            np.arcsinh(self.config.charge - charge),
        ]
        return np.stack(rows, axis=1, dtype=np.float32)

    def _list_fragments(self, fragment_count: np.ndarray) -> np.ndarray:
        """Each charge's baryon numbers are centred on their mean among the training fragments."""
        charges = np.arange(self.charge[fragment_count > 0].max(initial=0) + 1)
        species = np.full((len(charges), ISOTOPE_COUNT), -1)
        for charge in np.unique(self.charge[fragment_count > 0]):
            is_isotope = self.charge == charge
            mean = np.average(self.baryon_number[is_isotope], weights=fragment_count[is_isotope])
            candidates = np.flatnonzero(is_isotope & (self.level == 0) & (self.baryon_number > MAX_LIGHT_BARYON_NUMBER))
            index = self.baryon_number[candidates] - round(mean) + ISOTOPE_COUNT // 2
            is_inside = (index >= 0) & (index < ISOTOPE_COUNT)
            species[charge, index[is_inside]] = candidates[is_inside]
        return species


def assign_groups(pdg_id: np.ndarray, baryon_number: np.ndarray) -> np.ndarray:
    """(GROUP_COUNT, species), with one True in each column."""
    groups = [pdg_id == group_id for group_id in GROUP_IDS]
    groups += [
        (baryon_number > 1) & (baryon_number <= MAX_LIGHT_BARYON_NUMBER),
        baryon_number > MAX_LIGHT_BARYON_NUMBER,
    ]
    return np.array([*groups, ~np.any(groups, axis=0)])


def _shift(values: np.ndarray, step: int) -> np.ndarray:
    """`values[cell - step]` for each cell, and infinity outside the chart."""
    padded = np.pad(values, abs(step), constant_values=np.inf)
    return padded[abs(step) - step :][: len(values)]
