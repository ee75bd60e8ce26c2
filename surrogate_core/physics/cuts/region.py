"""A set of cuts, and which events pass it."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Literal, Self

import numpy as np
from array_api_compat import is_torch_array
from pydantic import BaseModel, field_validator

from surrogate_core.events import Events
from surrogate_core.physics.cuts.particles import DEFAULT_PARAMETERS, Particles, find_groups, iter_particles
from surrogate_core.physics.cuts.quantities import JET_WINDOW, get_quantity
from surrogate_core.physics.kinematics import Array, array_namespace

Origin = Literal["edge", "range", "run card", "user"]

_ORIGINS = {"edge": "a sharp edge", "range": "the events' range", "run card": "the run card", "user": "your setting"}
ROUNDING = 1e-5
"""A relative margin that outlasts writing momenta as float32."""


class Cuts(BaseModel, frozen=True):
    limits: dict[str, float] = {}
    origins: dict[str, Origin] = {}
    parameters: dict[str, float] = {}
    """What quantities depend on, such as `maxjetflavor` and `r0gamma`."""
    prompt_limits: dict[str, float] = {}
    """The run card's cuts from which decay products are exempt, as under `cut_decays = False`."""
    decay_slots: tuple[int, ...] | None = None
    """Which particles `passes` takes for decay products. If that is unknown, it skips `prompt_limits`."""
    decay_kinds: tuple[tuple[int, ...], ...] = ()
    """Each sorted tuple of kinds that the decay products of an input event have."""
    any_assignment_limits: dict[str, float] = {}
    """Prompt limits that must hold for at least one choice of decay products with `decay_kinds`."""

    @field_validator("limits", "prompt_limits", "any_assignment_limits")
    @classmethod
    def _check_names(cls, limits: dict[str, float]) -> dict[str, float]:
        try:
            list(map(get_quantity, limits))
        except KeyError as error:
            raise ValueError(f"unknown cut {error}") from None
        return limits

    def passes(self, kinds: tuple[int, ...] | Array, momenta: Array, margin: float = ROUNDING) -> Array:
        """Which of the (events, particles, 4) `momenta`, NumPy's or torch's, lie inside by a relative `margin`.

        `kinds` is one tuple for all events, or an (events, particles) array.
        """
        table = np.atleast_2d(np.asarray(kinds.cpu() if is_torch_array(kinds) else kinds, np.int64))
        table = table[:1] if len(table) and (table == table[:1]).all() else table
        inside = apply_limits(self.limits, Particles(table, momenta, self.parameters), margin)
        if self.prompt_limits and self.decay_slots is not None:
            inside &= self.passes_prompt_limits(table, momenta, self.decay_slots, margin)
        if self.any_assignment_limits:
            inside &= self._passes_any_assignment(table, momenta, margin)
        return inside

    def passes_prompt_limits(self, kinds: np.ndarray, momenta: Array, slots: Sequence[int], margin: float) -> Array:
        """Which events pass `prompt_limits` if `slots` hold the decay products. `kinds` is two-dimensional."""
        return apply_limits(self.prompt_limits, self._apply_slot_exemptions(kinds, momenta, slots), margin)

    def _passes_any_assignment(self, kinds: np.ndarray, momenta: Array, margin: float) -> Array:
        inside = array_namespace(momenta).zeros_like(momenta[:, 0, 0]) > 0
        for size in set(map(len, self.decay_kinds)):
            expected = np.array([own for own in self.decay_kinds if len(own) == size], np.int64)
            for slots in combinations(range(kinds.shape[1]), size):
                if (mask := (np.sort(kinds[:, list(slots)], 1)[:, None] == expected).all(2).any(1)).any():
                    particles = self._apply_slot_exemptions(kinds, momenta, slots)
                    inside |= apply_limits(self.any_assignment_limits, particles, margin) & particles.convert_mask(mask)
        return inside

    def _apply_slot_exemptions(self, kinds: np.ndarray, momenta: Array, slots: Sequence[int]) -> Particles:
        return Particles(kinds, momenta, self.parameters, np.isin([range(kinds.shape[1])], slots))

    def contains(self, events: Events) -> np.ndarray:
        """Which events lie inside, allowing for their file's rounding."""
        inside = np.ones(len(events), bool)
        for limits, prompt_only in ((self.limits, False), (self.prompt_limits | self.any_assignment_limits, True)):
            if limits and (not prompt_only or has_decays(events)):
                for rows, particles in iter_particles(events, self.parameters, prompt_only):
                    inside[rows] &= apply_limits(limits, particles, -ROUNDING)
        return inside

    def only(self, origin: Origin) -> Self:
        """The cuts of one origin."""
        origins = {name: own for name, own in self.origins.items() if own == origin}
        limits = {name: self.limits[name] for name in origins}
        return type(self)(limits=limits, origins=origins, parameters=self.parameters)

    def with_decay_slots(self, slots: Sequence[int], kinds: np.ndarray, momenta: np.ndarray) -> Self:
        """Exempt `slots` from the `prompt_limits`.

        If these (events, particles) then break a limit, `slots` are not the decay products, so any assignment may pass.
        """
        unbroken = select_unbroken_limits(self.prompt_limits, [self._apply_slot_exemptions(kinds, momenta, slots)])
        update: dict[str, object] = {"prompt_limits": unbroken, "decay_slots": tuple(slots)}
        if unbroken != self.prompt_limits and self.decay_kinds:
            update["any_assignment_limits"] = self.prompt_limits
        return self.model_copy(update=update)

    def min_pt(self, kind: int) -> float:
        return max(self.limits.get(f"pt{group}", 0.0) for group in self._find_groups(kind))

    def min_separation(self, first: int, second: int) -> float:
        pairs = (sorted(a + b) for a in self._find_groups(first) for b in self._find_groups(second))
        return max(self.limits.get(f"dr{a}{b}", 0.0) for a, b in pairs)

    def describe(self, origins: bool = True) -> list[str]:
        """A line a cut. Of the mere ranges only those in η are listed: the others remove next to nothing."""
        entries = [(name, self.limits, self.origins.get(name, "user"), "") for name in self.limits]
        if self.decay_slots is not None:
            prompt_limits = self.prompt_limits | self.any_assignment_limits
            entries += [(name, prompt_limits, "run card", " except in decays") for name in prompt_limits]
        lines = []
        for name, limits, origin, exception in entries:
            if origin != "range" or name.startswith("eta"):
                source = f" ({name}, from {_ORIGINS[origin]})" if origins else ""
                lines.append(self._describe_limit(name, limits) + exception + source)
        return list(dict.fromkeys(lines))

    def __str__(self) -> str:
        return "; ".join(self.describe(origins=False)) or "no cuts"

    def _describe_limit(self, name: str, limits: Mapping[str, float]) -> str:
        quantity = get_quantity(name)
        if name == "cutuse":
            windows = {
                key.removeprefix(JET_WINDOW): value for key, value in self.parameters.items() if JET_WINDOW in key
            }
            return f"any jet within {', '.join(self._describe_limit(key, windows) for key in windows)}"
        if is_mass_veto(name, limits):
            return (
                f"{quantity.label} not in {limits[quantity.upper]:.5g} to {limits[quantity.lower]:.5g}{quantity.unit}"
            )
        sign = "≥" if quantity.label.startswith("N(") else ">" if name == quantity.lower else "<"
        return f"{quantity.label} {sign} {limits[name]:.5g}{quantity.unit}"

    def _find_groups(self, kind: int) -> str:
        return find_groups(kind, {**DEFAULT_PARAMETERS, **self.parameters}["maxjetflavor"])


def has_decays(events: Events) -> bool:
    return "mother1" in events.particles and bool((events.particles["status"] == 2).any())


def is_mass_veto(name: str, limits: Mapping[str, float]) -> bool:
    """MadGraph takes a pair's least mass above its largest for a window that is excluded."""
    quantity = get_quantity(name)
    return name[:2] == "mm" and name[2] != "n" and limits.get(quantity.lower, 0) > limits.get(quantity.upper, np.inf)


def apply_limits(limits: Mapping[str, float], particles: Particles, margin: float) -> Array:
    """Which events lie inside all `limits` by a relative `margin`."""
    inside = particles.xp.isfinite(particles.momenta[..., 0].sum(1))
    with np.errstate(divide="ignore", invalid="ignore"):
        for quantity, name in {get_quantity(name): name for name in limits}.items():
            low, high = limits.get(quantity.lower), limits.get(quantity.upper)
            is_veto = is_mass_veto(name, limits)
            for mask, values in quantity.measure(particles):
                checks = [] if low is None else [values > low + abs(low) * margin]
                checks += [] if high is None else [values < high - abs(high) * margin]
                for check in [checks[0] | checks[1]] if is_veto else checks:
                    inside &= check if mask.all() else check | particles.convert_mask(~mask)
    return inside


def select_unbroken_limits(limits: Mapping[str, float], samples: Sequence[Particles]) -> dict[str, float]:
    """The `limits` that every event passes."""
    unbroken: dict[str, float] = {}
    for name in limits:
        quantity = get_quantity(name)
        own = {key: limits[key] for key in ((quantity.lower, quantity.upper) if is_mass_veto(name, limits) else [name])}
        if all(apply_limits(own, particles, -ROUNDING).all() for particles in samples):
            unbroken |= own
    return unbroken
