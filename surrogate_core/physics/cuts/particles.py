"""The outgoing particles that cuts are measured on, in events of one multiplicity."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from itertools import combinations
from typing import Self

import numpy as np
from array_api_compat import device

from surrogate_core.events import INTERMEDIATE, Events
from surrogate_core.physics import kinematics
from surrogate_core.physics.kinematics import Array, array_namespace
from surrogate_core.physics.species import JET, group_by_multiplicity

DETECTED = "abjl"
"""The groups with cuts on pairs, in the order in which MadGraph spells those."""
DEFAULT_PARAMETERS = {"maxjetflavor": 4, "r0gamma": 0.4, "xn": 1, "epsgamma": 1, "isoem": 1, "dparameter": 0.4}
_GROUPS = {JET: "j", 5: "b", 22: "a", 6: "t", 23: "z", 24: "w", 25: "h"}
_GROUPS |= dict.fromkeys((11, 13, 15), "l") | dict.fromkeys((12, 14, 16), "n")

Instances = Iterator[tuple[np.ndarray, Array]]
"""For each particle or pair that a quantity applies to: the mask of the events in which it does, and its values."""


def group_of(kind: int) -> str:
    return _GROUPS.get(abs(kind), "x")


@cache
def find_groups(kind: int, max_jet_flavor: float) -> str:
    """The letters of all groups that hold `kind`. A b quark that `maxjetflavor` makes a jet is in both j and b."""
    return group_of(kind) + "j" * (abs(kind) <= max_jet_flavor)


class GroupMasks:
    """Which particles and pairs are in which groups. Those in the mask `exempt` are in none.

    `kinds` and all masks have a row for each event, or one row for all. So many final states cost no more than one.
    """

    def __init__(self, kinds: np.ndarray, exempt: np.ndarray, max_jet_flavor: float) -> None:
        self.kinds, self.exempt = kinds, exempt
        distinct, self._kind_index = np.unique(kinds, return_inverse=True)
        self._groups = [set(find_groups(kind, max_jet_flavor)) for kind in distinct.tolist()]
        self._masks: dict[str | int, np.ndarray] = {}
        self._pairs: dict[tuple[str | int, str | int, bool], list[tuple[np.ndarray, int, int]]] = {}

    def select(self, groups: str | int) -> np.ndarray:
        """The mask of the particles in any of the letters `groups`, or of that absolute PDG id."""
        if groups not in self._masks:
            if isinstance(groups, int):
                mask = np.abs(self.kinds) == groups
            else:
                mask = np.array([not own.isdisjoint(groups) for own in self._groups], bool)[self._kind_index]
            self._masks[groups] = mask & ~self.exempt
        return self._masks[groups]

    def count(self, groups: str) -> np.ndarray:
        return self.select(groups).sum(1)

    def find_members(self, groups: str | int) -> list[tuple[np.ndarray, int]]:
        return list_columns(self.select(groups))

    def find_pairs(self, first: str | int, second: str | int, conjugate: bool) -> list[tuple[np.ndarray, int, int]]:
        """With `conjugate`, only the pairs of a particle and its antiparticle."""
        if (first, second, conjugate) not in self._pairs:
            a, b, pairs = self.select(first), self.select(second), []
            for i, j in combinations(np.flatnonzero((a | b).any(0)).tolist(), 2):
                mask = (a[:, i] & b[:, j]) | (b[:, i] & a[:, j])
                pairs.append((mask & (self.kinds[:, i] == -self.kinds[:, j]) if conjugate else mask, i, j))
            self._pairs[first, second, conjugate] = [pair for pair in pairs if pair[0].any()]
        return self._pairs[first, second, conjugate]


def list_columns(mask: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """Each column of `mask` that is not all False, with its index."""
    return [(mask[:, index], index) for index in np.flatnonzero(mask.any(0)).tolist()]


@lru_cache(maxsize=256)
def _get_shared_masks(kinds: tuple[int, ...], exempt: tuple[bool, ...], max_jet_flavor: float) -> GroupMasks:
    """Sampling asks for the same final state in every batch."""
    return GroupMasks(np.array([kinds], int), np.array([exempt], bool), max_jet_flavor)


class Particles:
    """(events, particles, 4) `momenta`, NumPy's or torch's, with kinematics that are computed once, on demand.

    `kinds` and `exempt` are NumPy arrays, as for `GroupMasks`.
    """

    def __init__(
        self, kinds: np.ndarray, momenta: Array, parameters: Mapping[str, float], exempt: np.ndarray | None = None
    ) -> None:
        self.kinds, self.momenta, self.xp = kinds, momenta, array_namespace(momenta)
        self.parameters: dict[str, float] = {**DEFAULT_PARAMETERS, **parameters}
        exempt = np.zeros((1, kinds.shape[1]), bool) if exempt is None else exempt
        flavor = self.parameters["maxjetflavor"]
        if len(kinds) == len(exempt) == 1:
            self.masks = _get_shared_masks(tuple(kinds[0].tolist()), tuple(exempt[0].tolist()), flavor)
        else:
            self.masks = GroupMasks(kinds, exempt, flavor)
        self._cache: dict[tuple[str, int | str], Array] = {}

    def rescale(self, rows: np.ndarray, factors: np.ndarray) -> Self:
        """The events in `rows`, each with its four-momenta multiplied by a factor."""
        kinds, exempt = (mask[rows] if len(mask) > 1 else mask for mask in (self.kinds, self.masks.exempt))
        return type(self)(kinds, self.momenta[rows] * factors[:, None, None], self.parameters, exempt)

    def where(self, mask: np.ndarray, values: Array, default: Array) -> Array:
        return values if mask.all() else self.xp.where(self.convert_mask(mask), values, default)

    def convert_mask(self, mask: np.ndarray) -> Array:
        return self.xp.asarray(mask, device=device(self.momenta))

    def get_pt(self, index: int) -> Array:
        if ("pt", index) not in self._cache:
            self._cache["pt", index] = kinematics.transverse_momentum(self.momenta[:, index])
        return self._cache["pt", index]

    def get_phi(self, index: int) -> Array:
        if ("phi", index) not in self._cache:
            self._cache["phi", index] = kinematics.azimuth(self.momenta[:, index])
        return self._cache["phi", index]

    def get_eta(self, index: int) -> Array:
        """What MadGraph calls η is the rapidity, which differs for a b or a τ."""
        if ("eta", index) not in self._cache:
            p, kinds = self.momenta[:, index], np.abs(self.kinds[:, index])
            is_massive = (kinds == 5) | (kinds == 15)
            eta = kinematics.rapidity(p) if is_massive.any() else None
            if not is_massive.all():
                eta = self.where(~is_massive, kinematics.pseudorapidity(p), eta)
            self._cache["eta", index] = eta
        return self._cache["eta", index]

    def compute_delta_r(self, i: int, j: int, eta_difference: Array = None) -> Array:
        delta_eta = self.get_eta(i) - self.get_eta(j) if eta_difference is None else eta_difference
        return (kinematics.wrap_angle(self.get_phi(i) - self.get_phi(j)) ** 2 + delta_eta**2) ** 0.5

    def rank_by_pt(self, groups: str) -> tuple[Array, Array]:
        """The members' pT in falling order padded with zeros, and that order within `find_members`."""
        if ("ranks", groups) not in self._cache:
            pts = self.xp.stack(
                [self.where(mask, self.get_pt(i), 0) for mask, i in self.masks.find_members(groups)], axis=1
            )
            order = self.xp.argsort(-pts, axis=1, stable=True)
            self._cache["ranks", groups] = self.xp.take_along_axis(pts, order, axis=1), order
        return self._cache["ranks", groups]

    def sum_momenta(self, groups: str) -> Array:
        members = self.masks.find_members(groups)
        components = [sum(self.where(mask, self.momenta[:, i, axis], 0) for mask, i in members) for axis in range(4)]
        return self.xp.stack(components, axis=-1)

    @cached_property
    def total(self) -> Array:
        return self.momenta.sum(1)

    @cached_property
    def centre_of_mass_momenta(self) -> Array:
        """In the rest frame of all outgoing particles, in which MadGraph applies its cuts."""
        total = self.total[:, None]
        return kinematics.boost_to_rest(self.momenta, total, kinematics.invariant_mass(total))


def iter_particles(
    events: Events, parameters: Mapping[str, float], prompt_only: bool = False
) -> Iterator[tuple[np.ndarray, Particles]]:
    """For each multiplicity, its rows in `events` and their particles. `prompt_only` exempts decay products."""
    momenta = events.four_momenta()
    if prompt_only:
        mother = events.mothers()[0]
        mother_row = np.minimum(events.offsets[events.event_index] + mother - 1, len(mother) - 1)
        is_decay_product = (mother > 0) & (events.particles["status"][mother_row] == INTERMEDIATE)
    for group in group_by_multiplicity(events):
        kinds = group.state_kinds if len(group.state_kinds) == 1 else group.state_kinds[group.state_index]
        exempt = is_decay_product[group.positions] if prompt_only else None
        yield group.rows, Particles(kinds, momenta[group.positions], parameters, exempt)
