"""What can be cut on, named as in MadGraph's run card: `ptj`, `etal`, `drjl`, `mmll`, `htjmin`, `pt_min_pdg:6`."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

from surrogate_core.physics import kinematics
from surrogate_core.physics.cuts.particles import DETECTED, Instances, Particles
from surrogate_core.physics.cuts.separations import measure_durham_kt, measure_isolation, measure_lund_pt
from surrogate_core.physics.kinematics import Array
from surrogate_core.physics.species import format_label, get_symbol

GEV = " GeV"
RANKS = (1, 2, 3, 4)
HEAVY_MASS_GEV = 10
JET_WINDOW = "cutuse:"
"""The prefix of the parameters that hold `ptj1min` and its like where `cutuse` is 1."""
_SYMBOLS = {"j": "j", "b": "b", "l": "ℓ", "a": "γ", "n": "ν", "t": "t", "z": "Z", "w": "W", "h": "H", "x": "other"}
_FLAVOURS = {11: ("e", "e"), 13: ("mu", "μ"), 15: ("ta", "τ")}

Measure = Callable[[Particles], Instances]


class Quantity(NamedTuple):
    label: str
    unit: str
    lower: str
    """The name of the cut from below, or "" if there is none."""
    upper: str
    measure: Measure
    search: Literal["range", "edge", "card"] = "edge"
    """Where a cut may come from: the events' range, else a sharp edge, else only the run card or the user."""
    general: Measure | None = None
    """What this is a special case of, such as the pT of all jets for the leading jet's."""
    requires: tuple[str, float] | None = None
    """A further limit that MadGraph applies along with the cut from below."""


def is_signed(name: str) -> bool:
    """Whether a limit may be zero or negative. For all others that turns the cut off, as in a run card."""
    return name.endswith(("low", "high"))


def _for_each(groups: str | int, compute: Callable[[Particles, int], Array]) -> Measure:
    return lambda particles: ((mask, compute(particles, i)) for mask, i in particles.masks.find_members(groups))


def _for_each_pair(
    first: str | int, second: str | int, compute: Callable[[Particles, int, int], Array], conjugate: bool = False
) -> Measure:
    return lambda p: ((mask, compute(p, i, j)) for mask, i, j in p.masks.find_pairs(first, second, conjugate))


def _for_each_event(groups: str, count: int, compute: Callable[[Particles], Array]) -> Measure:
    """In the events with at least `count` particles in `groups`."""
    return lambda p: iter([(mask, compute(p))] if (mask := p.masks.count(groups) >= count).any() else [])


def _compute_abs_eta(particles: Particles, index: int) -> Array:
    return abs(particles.get_eta(index))


def _compute_energy(particles: Particles, index: int) -> Array:
    return particles.centre_of_mass_momenta[:, index, 0]


def _compute_pair_mass(particles: Particles, i: int, j: int) -> Array:
    return kinematics.invariant_mass(particles.momenta[:, i] + particles.momenta[:, j])


def _compute_pair_kt(particles: Particles, i: int, j: int) -> Array:
    """MadGraph's clustering measure of massless partons, min(pT)² · 2 (cosh Δη − cos Δφ), in terms of their mass."""
    ratio = particles.get_pt(i) / particles.get_pt(j)
    return _compute_pair_mass(particles, i, j) * particles.xp.minimum(ratio, 1 / ratio) ** 0.5


def _compute_pair_pt(particles: Particles, i: int, j: int) -> Array:
    return kinematics.transverse_momentum(particles.momenta[:, i] + particles.momenta[:, j])


def _sum_ranked_pt(groups: str, ranks: slice, particles: Particles) -> Array:
    return particles.rank_by_pt(groups)[0][:, ranks].sum(1)


def _count_members(groups: str, particles: Particles) -> Array:
    """Plus one half, so that a whole limit is inclusive."""
    half = particles.xp.full_like(particles.total[:, 0], 0.5)
    return half + sum(particles.where(mask, 2 * half, 0) for mask, _ in particles.masks.find_members(groups))


def _for_leading_jets(compute: Callable[[Array, Array], Array]) -> Measure:
    """`compute` takes the η of the two hardest jets."""

    def compute_from_etas(particles: Particles) -> Array:
        etas = particles.xp.stack([particles.get_eta(i) for _, i in particles.masks.find_members("j")], axis=1)
        hardest = particles.xp.take_along_axis(etas, particles.rank_by_pt("j")[1][:, :2], axis=1)
        return compute(hardest[:, 0], hardest[:, 1])

    return _for_each_event("j", 2, compute_from_etas)


def _measure_leading_abs_eta(particles: Particles) -> Instances:
    return _for_leading_jets(lambda first, second: particles.xp.minimum(abs(first), abs(second)))(particles)


def _measure_lepton_pair_pt(particles: Particles) -> Instances:
    for first, second in ("ll", "ln", "nn"):
        yield from _for_each_pair(first, second, _compute_pair_pt, conjugate=second == "l")(particles)


def _compute_heavy_pt(particles: Particles) -> Array:
    """The largest pT of a heavy particle, and infinity in an event without one."""
    xp, pts = particles.xp, []
    for mask, i in particles.masks.find_members("twzhx"):
        is_heavy = kinematics.mass_squared(particles.momenta[:, i]) > HEAVY_MASS_GEV**2
        pts.append(particles.where(mask, xp.where(is_heavy, particles.get_pt(i), -1.0), -1))
    largest = reduce(xp.maximum, pts)
    return xp.where(largest < 0, math.inf, largest)


def _compute_best_jet_window(particles: Particles) -> Array:
    """Above 1 if any of the four hardest jets is inside its pT window."""
    pts, ratios = particles.rank_by_pt("j")[0], []
    for rank in RANKS[: pts.shape[1]]:
        low = particles.parameters.get(f"{JET_WINDOW}ptj{rank}min", 1e-9)
        high = particles.parameters.get(f"{JET_WINDOW}ptj{rank}max", math.inf)
        ratios.append(particles.xp.minimum(pts[:, rank - 1] / low, high / (pts[:, rank - 1] + 1e-30)))
    return reduce(particles.xp.maximum, ratios)


def _measure_pdg_pair_mass(kind: int, particles: Particles) -> Instances:
    default = particles.parameters.get("mxx_only_part_antipart:default", 0)
    conjugate = bool(particles.parameters.get(f"mxx_only_part_antipart:{kind}", default))
    return _for_each_pair(kind, kind, _compute_pair_mass, conjugate)(particles)


def _make_quantities() -> Iterator[Quantity]:
    """Simple quantities come first: an edge that earlier cuts explain is no cut of its own."""
    pt = {group: _for_each(group, Particles.get_pt) for group in _SYMBOLS}
    abs_eta = {group: _for_each(group, _compute_abs_eta) for group in _SYMBOLS}
    for group, label in _SYMBOLS.items():
        search: Literal["range", "edge"] = "range" if group in DETECTED else "edge"
        yield Quantity(f"pT({label})", GEV, f"pt{group}", f"pt{group}max", pt[group], search)
        yield Quantity(f"|η({label})|", "", f"eta{group}min", f"eta{group}", abs_eta[group], search)
        yield Quantity(f"η({label})", "", f"eta{group}low", f"eta{group}high", _for_each(group, Particles.get_eta))
    for a, b in combinations_with_replacement(DETECTED, 2):
        pair, delta_r = f"{_SYMBOLS[a]}, {_SYMBOLS[b]}", _for_each_pair(a, b, Particles.compute_delta_r)
        yield Quantity(f"ΔR({pair})", "", f"dr{a}{b}", f"dr{a}{b}max", delta_r, "range")
    for kind, (name, label) in _FLAVOURS.items():
        own_pt, own_eta = _for_each(kind, Particles.get_pt), _for_each(kind, _compute_abs_eta)
        yield Quantity(f"pT({label})", GEV, f"pt{name}", f"pt{name}max", own_pt, general=pt["l"])
        yield Quantity(f"|η({label})|", "", f"eta{name}min", f"eta{name}", own_eta, general=abs_eta["l"])
    for a, b in combinations_with_replacement(DETECTED, 2):
        mass = _for_each_pair(a, b, _compute_pair_mass, conjugate=a + b == "ll")
        yield Quantity(f"m({_SYMBOLS[a]}, {_SYMBOLS[b]})", GEV, f"mm{a}{b}", f"mm{a}{b}max", mass, "range")
    for group in DETECTED:
        label = _SYMBOLS[group]
        for rank in RANKS:
            name, ranked = f"pt{group}{rank}", f"pT({format_label(label, rank)})"
            measure = _for_each_event(group, rank, partial(_sum_ranked_pt, group, slice(rank - 1, rank)))
            required = f"n{group}min", rank
            yield Quantity(ranked, GEV, f"{name}min", f"{name}max", measure, "edge", pt[group], required)
            if rank == 1:
                yield Quantity(ranked, GEV, f"xpt{group}", "", measure, "card", None, required)
        yield Quantity(f"E({label})", GEV, f"e{group}", f"e{group}max", _for_each(group, _compute_energy), "card")
    for groups in (*DETECTED, "bj"):
        label, measure = (
            ", ".join(map(_SYMBOLS.__getitem__, groups)),
            _for_each_event("", 0, partial(_count_members, groups)),
        )
        yield Quantity(f"N({label})", "", f"n{groups}min", "", measure, "card")

    missing_pt = _for_each_event("n", 1, lambda p: kinematics.transverse_momentum(p.sum_momenta("n")))
    yield Quantity("missing pT", GEV, "misset", "missetmax", missing_pt, general=pt["n"])
    yield Quantity("pT(ℓ, ℓ)", GEV, "ptllmin", "ptllmax", _measure_lepton_pair_pt)
    lepton_mass = _for_each_event("ln", 1, lambda p: kinematics.invariant_mass(p.sum_momenta("ln")))
    yield Quantity("m(all ℓ, ν)", GEV, "mmnl", "mmnlmax", lepton_mass)
    for label, name, groups in (("HT(j)", "htj", "j"), ("HT(b, j)", "iht", "bj")):
        measure = _for_each_event(groups, 1, partial(_sum_ranked_pt, groups, slice(None)))
        yield Quantity(label, GEV, f"{name}min", f"{name}max", measure, requires=(f"n{groups}min", 1))
    for rank in RANKS[1:]:
        measure = _for_each_event("j", rank, partial(_sum_ranked_pt, "j", slice(rank)))
        yield Quantity(f"HT({rank} hardest j)", GEV, f"ht{rank}min", f"ht{rank}max", measure)
    total_mass = _for_each_event("", 0, lambda p: kinematics.invariant_mass(p.total))
    threshold = _for_each_event("", 0, lambda p: kinematics.invariant_mass(p.momenta).sum(1))
    yield Quantity("√ŝ", GEV, "dsqrt_shat", "dsqrt_shatmax", total_mass, general=threshold)

    gap, hemispheres = _for_leading_jets(lambda a, b: abs(a - b)), ("etaprodhigh", 0)
    yield Quantity("Δη(j₁, j₂)", "", "deltaeta", "deltaetamax", gap, requires=hemispheres)
    yield Quantity("|η(j₁)|, |η(j₂)|", "", "xetamin", "", _measure_leading_abs_eta, "edge", abs_eta["j"], hemispheres)
    yield Quantity("η(j₁) × η(j₂)", "", "", "etaprodhigh", _for_leading_jets(lambda a, b: a * b), "card")
    heavy_pt, window = _for_each_event("twzhx", 1, _compute_heavy_pt), _for_each_event("j", 1, _compute_best_jet_window)
    yield Quantity("pT(hardest heavy particle)", GEV, "ptheavy", "", heavy_pt, "card")
    yield Quantity("pT of any jet relative to its window", "", "cutuse", "", window, "card")
    yield Quantity("pT(γ)", GEV, "ptgmin", "", pt["a"], "card", requires=("isolation", 1))
    yield Quantity("pT around γ relative to Frixione's limit", "", "", "isolation", measure_isolation, "card")
    yield Quantity("kT", GEV, "ktdurham", "", measure_durham_kt, "card")
    yield Quantity("kT(j, j)", GEV, "ktjj", "", _for_each_pair("j", "j", _compute_pair_kt), "card")
    yield Quantity("Lund pT", GEV, "ptlund", "", measure_lund_pt, "card")


QUANTITIES = list(_make_quantities())
CUT_NAMES = {name: quantity for quantity in QUANTITIES for name in (quantity.lower, quantity.upper) if name}
PDG_CUT_NAMES = [*(f"{name}_{end}_pdg" for name in ("pt", "e", "eta") for end in ("min", "max")), "mxx_min_pdg"]
"""In a limit's name each is followed by a colon and a PDG id."""


def get_quantity(name: str) -> Quantity:
    """The quantity that the cut `name` limits. Raises KeyError if there is no such cut."""
    if match := re.fullmatch(rf"({'|'.join(PDG_CUT_NAMES)}):(\d{{1,9}})", name) if ":" in name else None:
        return _make_pdg_quantity(match[1].partition("_")[0], int(match[2]))
    return CUT_NAMES[name]


@cache
def _make_pdg_quantity(prefix: str, kind: int) -> Quantity:
    definitions: dict[str, tuple[str, str, Measure]] = {
        "pt": ("pT({})", GEV, _for_each(kind, Particles.get_pt)),
        "e": ("E({})", GEV, _for_each(kind, _compute_energy)),
        "eta": ("|y({})|", "", _for_each(kind, lambda p, i: abs(kinematics.rapidity(p.momenta[:, i])))),
        "mxx": ("m({0}, {0})", GEV, partial(_measure_pdg_pair_mass, kind)),
    }
    label, unit, measure = definitions[prefix]
    lower, upper = f"{prefix}_min_pdg:{kind}", "" if prefix == "mxx" else f"{prefix}_max_pdg:{kind}"
    return Quantity(label.format(get_symbol(kind).rstrip("⁺")), unit, lower, upper, measure, "card")
