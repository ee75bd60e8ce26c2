"""One colour and one name for a variant, wherever it is drawn."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable

from bokeh.palettes import RdBu11, Viridis256, interp_palette

from surrogate_core.physics.observables import Axis
from surrogate_core.runs import FLOOR, TRUTH

INK, MUTED, RULE = "#1b1f27", "#717581", "#d9dde3"
# From Petroff's ten colours (arXiv:2107.02270) and Paul Tol's, both chosen to stay apart under colour blindness.
BLUE, AMBER, RED, GREY, VIOLET = "#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"
BROWN, ORANGE, KHAKI, CYAN = "#a96b59", "#e76300", "#b9ac70", "#92dadd"
GREEN, INDIGO, ROSE, TEAL = "#117733", "#332288", "#ee3377", "#009988"
PALETTE = (BLUE, RED, AMBER, VIOLET, TEAL, BROWN, ORANGE, INDIGO, KHAKI, CYAN, ROSE)
DENSITIES, DEVIATIONS = list(Viridis256), list(interp_palette(RdBu11, 255))
"""Colour scales: from low to high, and from below through white to above."""
DASHES = ("solid", "dashed", "dotted", "dashdot")
FONT_SIZE = "12px"

_GENERATORS = {
    TRUTH: ("Truth", INK),
    FLOOR: ("Floor", GREY),
    "4mom": ("4-Mom", BROWN),
    "minrep": ("MinRep", GREEN),
    "precisesiast": ("Precisesiast", AMBER),
    "mahambo": ("Mahambo", BLUE),
    "elfs": ("Elfs", CYAN),
    "baseline": ("Baseline", TEAL),
    "augmented": ("Augmented", ROSE),
    "flow": ("Flow", BLUE),
    "exact": ("Exact", GREEN),
    "fit_true": ("Fit, true weights", BLUE),
    "fit_classifier": ("Fit, classifier's estimate", RED),
    "proposal_true": ("Trained proposal, true weights", GREEN),
    "paper": ("Paper's flow", AMBER),
    "kinematic": ("Kinematic model", GREEN),
    "whole": ("Whole-event model", BLUE),
}
_REFINEMENTS = {
    "dctr": ("DCTR", RED),
    "laser": ("LASER", VIOLET),
    "hmc": ("HMC", KHAKI),
    "rejection": ("rejection", ORANGE),
    "refiner": ("refiner", ROSE),
    "pullback": ("pull-back", BROWN),
    "refined": ("refined", RED),
}
_KNOWN = _GENERATORS | _REFINEMENTS
# These share plots with another variant of their refinement's colour.
_SET_APART = {
    "mahambo_dctr": INDIGO,
    "mahambo_dctr_mahambo": AMBER,
    "mahambo_dctr_precisesiast": TEAL,
    "mahambo_laser": AMBER,
    "laser_refiner": AMBER,
    "elfs_laser": ROSE,
}


def colour(variant: str, among: Iterable[str] = ()) -> str:
    """A refined generator has its refinement's colour. Other names avoid the colours of those `among` them."""
    names = list(dict.fromkeys([*among, variant]))
    chosen = {name: fixed for name in names if (fixed := _get_fixed_colour(name))}
    for name in names:
        if name not in chosen:
            start = zlib.crc32(name.encode()) % len(PALETTE)
            order = PALETTE[start:] + PALETTE[:start]
            chosen[name] = min(order, key=list(chosen.values()).count)
    return chosen[variant]


def label(variant: str) -> str:
    """`mahambo_dctr` reads as `Mahambo + DCTR`. A user's own name stays as it is."""
    parts = [variant] if variant in _KNOWN else variant.split("_")
    if not all(part in _KNOWN for part in parts):
        return variant
    first, *others = parts
    text = _KNOWN[first][0] + "".join(f" {'in' if part in _GENERATORS else '+'} {_KNOWN[part][0]}" for part in others)
    return text[0].upper() + text[1:]


def format_axis_label(axis: Axis) -> str:
    return f"{axis.label} [{axis.unit}]" if axis.unit else axis.label


def assign_dash_styles(colours: list[str]) -> list[str]:
    """Lines that share a colour, such as one variant of two runs, differ by their dashes."""
    return [DASHES[colours[:index].count(shared) % len(DASHES)] for index, shared in enumerate(colours)]


def truncate_text(text: str, length: int = 48) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def shorten_names(names: Iterable[str], length: int = 48) -> dict[str, str]:
    """Each name within about `length` characters. Names that would become equal keep the words in which they differ."""
    short_names = {name: truncate_text(name, length) for name in names}
    if len(set(short_names.values())) == len(short_names):
        return short_names
    words = {name: re.findall(r"[^\s,/_·…-]+", name) for name in short_names if len(name) > length}
    common = set.intersection(*map(set, words.values()))
    for name, own in words.items():
        differing = truncate_text(",".join(word for word in own if word not in common), length - 5)
        short_names[name] = f"{name[: length - 1 - len(differing)]}…{differing}"
    counts = Counter(short_names.values())
    return {name: short_name if counts[short_name] == 1 else name for name, short_name in short_names.items()}


def label_variants(variants: Iterable[str], length: int = 48) -> dict[str, str]:
    """The `label` of each variant, shortened, and distinct from the others."""
    labels = {variant: label(variant) for variant in variants}
    counts = Counter(labels.values())
    labels = {variant: text if counts[text] == 1 else f"{text} ({variant})" for variant, text in labels.items()}
    short_names = shorten_names(labels.values(), length)
    return {variant: short_names[text] for variant, text in labels.items()}


def _get_fixed_colour(variant: str) -> str | None:
    known = _KNOWN.get(variant) or _REFINEMENTS.get(variant.rpartition("_")[2])
    return _SET_APART.get(variant) or (known[1] if known else None)
