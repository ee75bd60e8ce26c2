"""Finding the cuts that events were made with."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.physics.cuts.particles import Particles, iter_particles
from surrogate_core.physics.cuts.quantities import GEV, QUANTITIES, Measure, Quantity, get_quantity, is_signed
from surrogate_core.physics.cuts.region import (
    ROUNDING,
    Cuts,
    Origin,
    apply_limits,
    has_decays,
    is_mass_veto,
    select_unbroken_limits,
)
from surrogate_core.physics.cuts.settings import find_required_limits, parse_card_cuts, split_settings
from surrogate_core.physics.edges import MIN_VALUES, find_lower_edge, measure_edge_spacing
from surrogate_core.physics.species import find_distinct_rows

MAX_PARTICLES = 20
"""Events with more are no hard process, and are not searched."""
MIRRORED_VALUES, MIN_MISSING_EVENTS = 100, 30
"""An edge is a cut of its own only if this many events would be expected beyond it under the other cuts."""


class _Part(NamedTuple):
    """The finite values of a quantity for one particle or pair, in `rows` of `particles`."""

    values: np.ndarray
    rows: np.ndarray
    particles: Particles


def find_cuts(events: Events, corrections: Mapping[str, float | None] | None = None) -> Cuts:
    """The tighter of the run card's cuts and the events' sharp edges, overridden by the user's `corrections`.

    Without either, jets, leptons and photons are still held to the events' range in η and above their least pT, ΔR
    and pair mass. That gives up one part in N of phase space, and honours a cut too far out in a tail to be seen.
    """
    corrections = corrections or {}
    card = parse_card_cuts(events.metadata.run_card or "")
    card_limits, parameters = split_settings({name: value for name, value in card.items() if name not in corrections})
    user_limits, user_parameters = split_settings({name: x for name, x in corrections.items() if x is not None})
    parameters |= user_parameters | {"lepton_beams": _has_lepton_beams(events, card)}
    samples = _split_by_multiplicity(events, parameters)
    for name in user_limits:
        if not _is_applicable(get_quantity(name), samples):
            raise SurrogateError(
                f"The cut '{name}', on {get_quantity(name).label}, applies to no outgoing particle of these events. "
                "Cut on their decay products instead, such as 'ptllmin' for the pT of a Z, or remove it."
            )

    card_limits = _select_applicable_limits(find_required_limits(card_limits) | card_limits, samples)
    limits = select_unbroken_limits(card_limits, samples)
    prompt_cuts = _find_prompt_limits(events, {k: v for k, v in card_limits.items() if k not in limits}, parameters)
    origins: dict[str, Origin] = dict.fromkeys(limits, "run card")
    ranges: dict[str, float] = {}
    for quantity in dict.fromkeys([*QUANTITIES, *map(get_quantity, card_limits)]):
        if quantity.search != "card" or {quantity.lower, quantity.upper} & card_limits.keys():
            edges, extremes = _find_edges(quantity, samples, limits)
            limits, ranges = limits | edges, ranges | extremes
            origins |= dict.fromkeys(edges, "edge")
    if origins.get("deltaeta") == "edge" and "etaprodhigh" not in limits:
        hemispheres = select_unbroken_limits({"etaprodhigh": 0}, samples)
        limits, origins = limits | hemispheres, origins | dict.fromkeys(hemispheres, "edge")
    limits, origins = limits | ranges, origins | dict.fromkeys(ranges, "range")

    user_limits = find_required_limits(user_limits) | user_limits
    limits = {name: value for name, value in limits.items() if name not in corrections}
    limits |= {name: value for name, value in user_limits.items() if corrections.get(name, value) is not None}
    origins |= dict.fromkeys(user_limits, "user")
    return Cuts(
        limits=limits,
        origins={name: origins[name] for name in limits},
        parameters=parameters,
        prompt_limits=prompt_cuts.prompt_limits,
        decay_kinds=prompt_cuts.decay_kinds,
    )


def find_prompt_cuts(events: Events) -> Cuts | None:
    """The run card's cuts that hold for all particles but the decay products, if there are any."""
    card = parse_card_cuts(events.metadata.run_card or "")
    if not card or not has_decays(events):
        return None
    limits, parameters = split_settings(card)
    parameters |= {"lepton_beams": _has_lepton_beams(events, card)}
    samples = _split_by_multiplicity(events, parameters)
    limits = _select_applicable_limits(find_required_limits(limits) | limits, samples)
    unbroken = select_unbroken_limits(limits, samples)
    cuts = _find_prompt_limits(events, {k: v for k, v in limits.items() if k not in unbroken}, parameters)
    return cuts if cuts.prompt_limits else None


def _find_prompt_limits(events: Events, broken_limits: dict[str, float], parameters: dict[str, float]) -> Cuts:
    """A card's cut need not bind: decay products and NLO partons are often exempt."""
    if not broken_limits or not has_decays(events):
        return Cuts()
    samples = _split_by_multiplicity(events, parameters, prompt_only=True)
    limits = select_unbroken_limits(_select_applicable_limits(broken_limits, samples), samples)
    decay_kinds = set()
    for particles in samples if limits else []:
        rows = find_distinct_rows(np.where(particles.masks.exempt, particles.kinds, 0))[0]
        decay_kinds |= {tuple(sorted(filter(None, row))) for row in rows.tolist()}
    return Cuts(parameters=parameters, prompt_limits=limits, decay_kinds=tuple(sorted(decay_kinds)))


def _has_lepton_beams(events: Events, card: Mapping[str, float]) -> bool:
    """MadGraph's criterion is that neither beam has a parton density."""
    if "lpp1" in card:
        return card["lpp1"] == card.get("lpp2") == 0
    return all(abs(beam) in (11, 13) for beam in events.metadata.beam_ids or [0])


def _split_by_multiplicity(
    events: Events, parameters: Mapping[str, float], prompt_only: bool = False
) -> list[Particles]:
    groups = iter_particles(events, parameters, prompt_only)
    return [particles for _, particles in groups if 0 < particles.kinds.shape[1] <= MAX_PARTICLES]


def _measure_parts(measure: Measure, samples: Sequence[Particles]) -> list[_Part]:
    parts = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for particles in samples:
            for mask, values in measure(particles):
                if len(rows := np.flatnonzero(mask & np.isfinite(values))):
                    parts.append(_Part(values[rows], rows, particles))
    return parts


def _is_applicable(quantity: Quantity, samples: Sequence[Particles]) -> bool:
    return bool(_measure_parts(quantity.measure, samples))


def _select_applicable_limits(limits: Mapping[str, float], samples: Sequence[Particles]) -> dict[str, float]:
    """The limits on a quantity that some event has, unless conservation fixes that quantity at the limit."""
    return {
        name: limit
        for name, limit in limits.items()
        if any(
            (np.abs(part.values - limit) > 100 * ROUNDING * limit).any()
            for part in _measure_parts(get_quantity(name).measure, samples)
        )
    }


def _find_edges(
    quantity: Quantity, samples: Sequence[Particles], limits: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, float]]:
    """The sharp edges of `quantity` that `limits` do not explain, and else its extreme if that is to be enforced."""
    edges: dict[str, float] = {}
    ranges: dict[str, float] = {}
    parts = _measure_parts(quantity.measure, samples)
    values = np.concatenate([np.empty(0), *(part.values for part in parts)])
    if len(values) < MIN_VALUES or np.ptp(values) <= 100 * ROUNDING * max(values.max(), 1):
        return edges, ranges  # too few, or fixed by conservation
    for name, sign in ((quantity.lower, 1), (quantity.upper, -1)):
        if not name or is_mass_veto(name, limits) or name in ("cutuse", "isolation", "etaprodhigh") or name[0] == "n":
            continue
        extreme, edge = sign * float((sign * values).min()), find_lower_edge(sign * values, is_signed(name))
        has_range = quantity.search == "range" and name not in limits and name == _get_range_name(quantity)
        if (
            (edge is None and not has_range)
            or _has_edge_peak(parts, extreme)
            or (name.startswith("dr") and abs(extreme - math.pi) < 0.01)
            or (quantity.general and _exceeds_general_limit(sign, extreme, _measure_parts(quantity.general, samples)))
        ):
            continue
        missing_count = math.inf
        if quantity.unit == GEV:
            missing_count = _count_mirrored_events(parts, sign, extreme, limits)
        elif name in limits:
            missing_count = sign * (extreme - limits[name]) / max(measure_edge_spacing(sign * values) or 0, ROUNDING)
        if edge is not None and missing_count >= MIN_MISSING_EVENTS and not _is_one_side(name, edge, sign * values):
            edges[name] = sign * max(edge, sign * limits.get(name, -sign * math.inf))
        elif has_range and extreme > 0:
            ranges[name] = extreme
    return edges, ranges


def _get_range_name(quantity: Quantity) -> str:
    return quantity.upper if quantity.lower.startswith("eta") else quantity.lower


def _count_mirrored_events(parts: Sequence[_Part], sign: int, extreme: float, limits: Mapping[str, float]) -> int:
    """Scale the outermost events so that their values are mirrored about `extreme`, and count those inside `limits`.

    Few are where the edge follows from other cuts, as the least m(j, j) does from those on pT and ΔR.
    """
    values = np.concatenate([sign * part.values for part in parts])
    threshold, count = np.partition(values, MIRRORED_VALUES)[MIRRORED_VALUES], 0
    for part in parts:
        if len(outer := np.flatnonzero((sign * part.values <= threshold) & (part.values > 0))):
            factors = (extreme / part.values[outer]) ** 2 * (1 - 10 * sign * ROUNDING)
            count += apply_limits(limits, part.particles.rescale(part.rows[outer], factors), -ROUNDING).sum()
    return count


def _has_edge_peak(parts: Sequence[_Part], extreme: float) -> bool:
    """At a kinematic limit, such as a Jacobian peak, the density is infinite. At a cut it is not."""
    near = ((np.abs(part.values - extreme) <= 2 * ROUNDING * abs(extreme)).sum() for part in parts)
    return any(count >= max(3, 1e-3 * len(part.values)) for count, part in zip(near, parts, strict=True))


def _exceeds_general_limit(sign: int, extreme: float, general: Sequence[_Part]) -> bool:
    """Whether a special case, such as the leading jet, reaches about as far as all of its group do."""
    general_extreme = sign * min(float((sign * part.values).min()) for part in general)
    return abs(extreme - general_extreme) < 0.02 * abs(extreme)


def _is_one_side(name: str, edge: float, values: np.ndarray) -> bool:
    """Whether a lower `edge` in ±η is only one side of a cut on |η|."""
    return is_signed(name) and edge < 0 and int((values > abs(edge)).sum()) < 20
