"""The decisions of one emission, with the inputs and bounds of each. Training and sampling share all of it.

In order, they are:

- `kind`: a light species, or a fragment, which then gets a `fragment_charge` and a `fragment_isotope`.
- `ending`: 0 to continue, or 1 + the level in which this emission leaves the residual nucleus.
- `breakup`, if the model separates bound daughters: 1 if the daughter is left above its breakup threshold, else 0.
- `kinetic`: the kinetic energy between its bounds. The last emission has none: it is a two-body decay.
- `polar`: 1 − cos θ between its bounds. For the last emission, θ is in the remainder's rest frame.
- `azimuth`: |φ| / π. The sign is random, as collisions are symmetric under reflection.

The three continuous coordinates are the logits of those fractions.
"""

import numpy as np

from surrogate_core.flows.sequence.sampling import Columns
from surrogate_core.models.nuclear.kinematics import TINY, Frame, TwoBodyDecay, compute_kinetic, compute_momentum
from surrogate_core.models.nuclear.nuclides import GROUP_COUNT, MEV, NuclideTable
from surrogate_core.models.nuclear.state import compute_features

MAX_ONE_HOT_CHARGE = 8


class Emission:
    """One step of a batch of events. Call the `set_` methods in the order of the decisions.

    Contexts are (inputs, events) and masks (classes, events).
    """

    def __init__(self, table: NuclideTable, state: Columns) -> None:
        self.table, self.state, self.cell = table, state, state["cell"]
        self.frame = Frame(state["four_momentum"])
        self.excitation = self.frame.mass - table.min_mass[self.cell]
        self.features = compute_features(table, state, self.frame, self.excitation)

    def get_allowed_kinds(self) -> np.ndarray:
        return (self.table.separation.take(self.cell, axis=0) < self.excitation.astype(np.float32)[:, None]).T.copy()

    def get_allowed_fragments(self, rows: np.ndarray) -> np.ndarray:
        """(charges, isotopes, rows): the fragments that the excitation allows, and that leave a heavier daughter."""
        table, cell = self.table, self.cell[rows]
        exists = table.fragment_species >= 0
        species = table.fragment_species[exists][:, None]
        threshold = table.mass[species] + table.min_mass[table.get_daughter_cell(cell, species)]
        is_lighter = 2 * table.baryon_number[species] <= table.cell_baryon_number[cell]
        allowed = np.zeros((*exists.shape, len(rows)), bool)
        allowed[exists] = is_lighter & (threshold < self.frame.mass[rows])
        return allowed

    def compute_isotope_context(self, rows: np.ndarray, charge: np.ndarray) -> np.ndarray:
        table, cell = self.table, self.cell[rows]
        species = table.fragment_species[charge]
        isotope = species.argmax(1)
        first_baryon_number = table.baryon_number[species.max(1)] - isotope
        charge_fraction = charge / table.cell_charge[cell].clip(1)
        # The isotope that has the remainder's ratio of charge to baryon number.
        proportional_isotope = charge_fraction * table.cell_baryon_number[cell] - first_baryon_number
        one_hot = charge == np.arange(2, MAX_ONE_HOT_CHARGE + 1)[:, None]
        context = [np.arcsinh(charge), charge_fraction, proportional_isotope, charge % 2, first_baryon_number % 2]
        return np.array([*context, *one_hot], np.float32)

    def set_species(self, species: np.ndarray) -> None:
        table = self.table
        self.mass, self.daughter_cell = table.mass[species], table.get_daughter_cell(self.cell, species)
        self.limit = TwoBodyDecay.from_masses(self.frame, self.mass, table.min_mass[self.daughter_cell])
        self._backward_kinetic, forward_kinetic = self.limit.compute_kinetic_range()
        self.min_kinetic = self._backward_kinetic * ~self.limit.can_emit_at_rest()
        # The order is only a convention, so it is waived for a particle that cannot satisfy it.
        order_bound = np.maximum(self.state["order_key"], table.soft_limit[species])
        self._order_bound = np.where(order_bound > self.min_kinetic, order_bound, forward_kinetic + TINY)
        self.max_kinetic = np.minimum(forward_kinetic, self._order_bound)
        self._properties = table.properties.take(species, axis=1)
        self.species_context = self.kinetic_context = self._describe_range(forward_kinetic)

    def _describe_range(self, forward_kinetic: np.ndarray) -> np.ndarray:
        daughter = self.table.cell_features.take(self.daughter_cell, axis=0)[:, :7].T
        columns = self.max_kinetic, forward_kinetic, self.limit.rest_kinetic, self._order_bound, self.min_kinetic
        maximum, forward, available, order_bound, minimum = np.array(columns, np.float32) / np.float32(MEV)
        scale = np.abs(maximum) + 1e-3
        # The energy beyond which the daughter can emit no neutron, or no proton, relative to the upper bound.
        margins = (available - daughter[:2]) / scale
        # The energy with which the particle would take all of the remainder's momentum, likewise.
        recoilless = compute_kinetic(self.frame.momentum[None], self.mass).astype(np.float32) / (scale * MEV)
        context = [
            recoilless / (recoilless + 1),
            (recoilless - 1) / (np.abs(recoilless - 1) + 0.1),
            *np.log([scale, available + 0.01, scale + 3]),
            scale / (np.abs(forward) + scale),
            available / (available + order_bound),
            minimum / scale,
        ]
        blocks = [self._properties, daughter[3:], context, margins / (np.abs(margins) + 1)]
        return np.concatenate(blocks, dtype=np.float32)

    def get_allowed_endings(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in which this emission can be the last, and their masks."""
        table = self.table
        is_known = table.level_species[0][self.daughter_cell] >= 0
        # An excited level, or a ground state above `min_mass`, takes energy from the particle.
        min_kinetic = self._backward_kinetic - table.level_span[self.daughter_cell] * self.frame.gamma
        rows = np.flatnonzero(is_known & (min_kinetic < self._order_bound))
        is_open = table.level_mass.take(self.daughter_cell[rows], axis=1) < self.frame.mass[rows] - self.mass[rows]
        return rows, np.concatenate([[self.can_continue()[rows]], is_open])

    def can_continue(self) -> np.ndarray:
        return self.max_kinetic > self.min_kinetic

    def set_ending(self, ending: np.ndarray) -> None:
        self.is_last = ending > 0
        self.residual = self.table.level_species[(ending - 1).clip(0), self.daughter_cell]
        self.decay = TwoBodyDecay.from_masses(self.frame, self.mass, self.table.mass[self.residual])

    def get_allowed_breakups(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose daughter can be left excited but bound, and their masks."""
        threshold = self.table.breakup_mass[self.daughter_cell]
        self._threshold = TwoBodyDecay.from_masses(self.frame, self.mass, threshold)
        backward_kinetic, self._max_unbound_kinetic = self._threshold.compute_kinetic_range()
        # A slower particle then leaves the daughter unbound at every angle. Otherwise, it leaves it bound.
        is_enclosed = self._threshold.can_emit_at_rest()
        self._min_kinetics = np.maximum(self.min_kinetic, backward_kinetic * [is_enclosed, ~is_enclosed])
        allowed = self._min_kinetics < self.max_kinetic
        allowed[1] &= self._threshold.rest_kinetic > 0
        rows = np.flatnonzero(allowed[0] & ~self.is_last & (threshold > self.table.min_mass[self.daughter_cell]))
        return rows, allowed[:, rows]

    def compute_breakup_context(self, rows: np.ndarray) -> np.ndarray:
        """The species' context, and the fractions of its ranges that lie on either side of the threshold."""
        fractions = [*map(self.encode_kinetic, (*self._min_kinetics, self._max_unbound_kinetic))]
        fractions.append(self._threshold.rest_kinetic / (self.limit.rest_kinetic + TINY))
        gap = (self.limit.rest_kinetic - self._threshold.rest_kinetic) / (self.limit.rest_kinetic + TINY)
        blocks = self.species_context, np.clip(fractions, 0, 2), [np.log(np.abs(gap) + 1e-4)]
        return np.concatenate(blocks, dtype=np.float32)[:, rows]

    def encode_breakup(self, momenta: np.ndarray) -> np.ndarray:
        daughter = self.state["four_momentum"] - [compute_kinetic(momenta, self.mass) + self.mass, *momenta]
        return (Frame(daughter).mass > self.table.breakup_mass[self.daughter_cell]).astype(np.int64)

    def set_breakup(self, rows: np.ndarray, breakup: np.ndarray) -> None:
        """Narrow the bounds of `rows` to one side of the threshold.

        A light daughter recoils, so the threshold is a curve in energy and angle, which splines would smear.
        """
        self._is_bound, is_unbound = np.zeros((2, len(self.mass)), bool)
        self._is_bound[rows], is_unbound[rows] = breakup == 0, breakup == 1
        self.min_kinetic[rows] = self._min_kinetics[breakup, rows]
        self.max_kinetic[is_unbound] = np.minimum(self.max_kinetic, self._max_unbound_kinetic)[is_unbound]
        table, cell = self.table, self.daughter_cell
        daughter_mass = np.where(is_unbound, table.breakup_mass[cell], table.min_mass[cell])
        self.limit = TwoBodyDecay.from_masses(self.frame, self.mass, daughter_mass)
        blocks = self._describe_range(self.limit.compute_kinetic_range()[1]), [self._is_bound, is_unbound]
        self.kinetic_context = np.concatenate(blocks, dtype=np.float32)

    def set_kinetic(self, kinetic: np.ndarray) -> None:
        """The values for last emissions are ignored."""
        kinetic = np.where(self.is_last, self.decay.rest_kinetic, kinetic)
        self.momentum = compute_momentum(kinetic, self.mass)
        self.max_versine = np.where(self.is_last, 2.0, self.limit.compute_max_versine(kinetic, self.momentum))
        energy, maximum, available = np.array([kinetic, self.max_kinetic, self.limit.rest_kinetic], np.float32) + 1e-7
        momentum, total_momentum = np.array([self.momentum, self.frame.momentum], np.float32) + 1e-7
        max_versine = self.max_versine.astype(np.float32) + 1e-7
        # The excitation that an emission along the remainder's momentum would leave, roughly.
        leftover = np.abs(available - energy + self.frame.beta_gamma.astype(np.float32) * momentum) + 0.1 * MEV
        positive = [energy, momentum, momentum / total_momentum, max_versine, leftover]
        positive.append(np.abs(total_momentum - momentum) + 20 * MEV)
        blocks = [
            self._properties,
            np.log(positive),
            [self.is_last, energy / (energy + np.abs(maximum))],
        ]
        self._min_versine: np.ndarray | float = 0.0
        if self.table.config.separates_bound_daughters:
            self._min_versine = self._threshold.compute_max_versine(kinetic, self.momentum) * self._is_bound
            blocks += [self.kinetic_context[-2:], [self._min_versine / self.max_versine, self._min_versine > 1e-9]]
        self.polar_context = np.concatenate(blocks, dtype=np.float32)

    def compute_azimuth_context(self, versine: np.ndarray) -> np.ndarray:
        versine = versine.astype(np.float32)
        sine = np.sqrt(np.abs(versine * (2 - versine)))
        transverse = self.momentum.astype(np.float32) * sine
        context = [versine, sine, np.log(transverse + 10 * MEV), np.log(versine + 1e-5)]
        return np.concatenate([self.polar_context[GROUP_COUNT + 2 :], context], dtype=np.float32)

    def decode_kinetic(self, fraction: np.ndarray) -> np.ndarray:
        return np.maximum(self.min_kinetic + fraction * (self.max_kinetic - self.min_kinetic), 0)

    def encode_kinetic(self, kinetic: np.ndarray) -> np.ndarray:
        return (kinetic - self.min_kinetic) / np.maximum(self.max_kinetic - self.min_kinetic, TINY)

    def decode_versine(self, fraction: np.ndarray) -> np.ndarray:
        return self._min_versine + fraction * (self.max_versine - self._min_versine)

    def encode_versine(self, versine: np.ndarray) -> np.ndarray:
        return (versine - self._min_versine) / np.maximum(self.max_versine - self._min_versine, TINY)

    def decode_direction(self, versine: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
        """(3, events) momenta in the laboratory. `azimuth` is float32, in which sine and cosine are much faster."""
        parallel = self.momentum * (1 - versine)
        parallel = np.where(self.is_last, self.decay.boost_to_laboratory(parallel), parallel)
        cosine, sine = np.cos(azimuth).astype(np.float64), np.sin(azimuth).astype(np.float64)
        transverse = self.momentum * np.sqrt(versine * (2 - versine) / (cosine * cosine + sine * sine))
        return np.array(self.frame.to_laboratory(parallel, transverse * cosine, transverse * sine))

    def encode_direction(self, momenta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `decode_direction`."""
        parallel, in_plane, normal = self.frame.from_laboratory(*momenta)
        parallel = np.where(self.is_last, self.decay.boost_to_rest(parallel), parallel)
        polar = np.arctan2(np.hypot(in_plane, normal), parallel)
        return 2 * np.sin(polar / 2) ** 2, np.arctan2(normal, in_plane)
