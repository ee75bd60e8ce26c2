"""Reading cuts from a run card and from the setting `cuts`, and turning either into limits and parameters."""

import math
import re
from collections.abc import Iterator, Mapping

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.events.cards import parse_run_card
from surrogate_core.physics.cuts.particles import DEFAULT_PARAMETERS
from surrogate_core.physics.cuts.quantities import CUT_NAMES, JET_WINDOW, PDG_CUT_NAMES, get_quantity, is_signed
from surrogate_core.physics.cuts.separations import MERGING_IDS

_PARAMETER_CUTS = dict.fromkeys(("r0gamma", "xn", "epsgamma", "isoem"), "ptgmin") | {"dparameter": "ktdurham"}
_DICTIONARY_NAMES = [*PDG_CUT_NAMES, "mxx_only_part_antipart"]
_BOTTOM_CUT = re.compile(r"(x?pt|eta|e|dra?|mm)b[bjl1-4]?(min|max)?")
_BOOLEANS = {"true": 1.0, "t": 1.0, "false": 0.0, "f": 0.0}


def parse_cuts(text: str) -> dict[str, float | None]:
    """Read corrections such as `ptj=25 mmll=none pt_min_pdg={6: 200}`. None turns a cut off."""
    cuts: dict[str, float | None] = {}
    for item in re.findall(r"(?:\{[^{}]*\}|[^\s,;])+", re.sub(r"\s*=\s*", "=", text.lower())):
        name, _, value = item.partition("=")
        check_known_name("cut", name, [*CUT_NAMES, *_DICTIONARY_NAMES, *DEFAULT_PARAMETERS])
        for key, word in dict(_expand_dictionary(name, value)).items() or [(name, "")]:
            number = _parse_number(word)
            if number is None and word != "none":
                example = "{6: 200}" if name in _DICTIONARY_NAMES else "0.4"
                raise SurrogateError(f"Cannot read the cut {item[:100]!r}. Write it as {name}={example}.")
            is_off = _is_limit(key) and not is_signed(key) and number is not None and number <= 0
            cuts[key] = None if is_off else number
    for name, cut in _PARAMETER_CUTS.items():
        if name in cuts and cuts.get(cut) is None:
            raise SurrogateError(f"'{name}' is a parameter of the cut '{cut}'. Set '{cut}' too.")
        if name in cuts and name not in ("xn", "isoem") and (cuts[name] or 0) <= 0:
            raise SurrogateError(f"'{name}' must be positive.")
    if cuts.get("maxjetflavor", 4) not in (4, 5):
        raise SurrogateError("'maxjetflavor' must be 4 or 5: lighter quarks are always jets.")
    if cuts.get("cutuse") is not None and (cuts["cutuse"] != 1 or not any(map(_is_jet_window, cuts))):
        raise SurrogateError("'cutuse' must be 0 or 1, and 1 needs a cut such as 'ptj1min'.")
    return cuts


def parse_card_cuts(card: str) -> dict[str, float]:
    """The card's numbers as MadGraph applies them. `{6: 200} = pt_min_pdg` gives the key `pt_min_pdg:6`."""
    values: dict[str, float] = {}
    for name, value in parse_run_card(card).items():
        if f"{name}:" == MERGING_IDS:
            values |= {MERGING_IDS + number: 1 for number in re.findall(r"\d{1,9}", value)}
        for key, word in _expand_dictionary(name, value):
            if (number := _parse_number(word)) is not None:
                values[key] = number
    if (xqcut := values.get("xqcut", 0)) > 0:  # as in setcuts.f
        values["drjj"] = values["drjl"] = 0
        if values.get("ktscheme", 1) == 1:
            values["ktjj"] = xqcut
        for name, follows_xqcut in (("ptj", values.get("ktscheme", 1) == 1), ("mmjj", True)):
            if values.get("auto_ptj_mjj", 1) and follows_xqcut and values.get(name, 0) >= 0:
                values[name] = xqcut
            elif values.get(name, 0) > xqcut:
                values[name] = 0
    if values.get("maxjetflavor", 4) >= 5:  # b quarks are jets, so no particle is left for the cuts on b
        values = {name: value for name, value in values.items() if not _BOTTOM_CUT.fullmatch(name)}
    return values


def split_settings(values: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """The limits that are turned on, and the parameters of their quantities."""
    limits = {name: value for name, value in values.items() if _is_limit(name) and (value > 0 or is_signed(name))}
    parameters = {
        name: value
        for name, value in values.items()
        if name in DEFAULT_PARAMETERS or name.startswith((MERGING_IDS, "mxx_only_part_antipart:"))
    }
    if limits.pop("cutuse", 0) and (windows := list(filter(_is_jet_window, limits))):
        parameters |= {JET_WINDOW + name: limits.pop(name) for name in windows}
        limits["cutuse"] = 1
    return limits, parameters


def find_required_limits(limits: Mapping[str, float]) -> dict[str, float]:
    """What MadGraph asks along with `limits`: a second jet for `ptj2min`, opposite hemispheres for `deltaeta`."""
    quantities = (quantity for name in limits if name == (quantity := get_quantity(name)).lower)
    return dict(sorted(quantity.requires for quantity in quantities if quantity.requires))  # the largest count wins


def _is_limit(name: str) -> bool:
    prefix, _, key = name.partition(":")
    return name in CUT_NAMES or (prefix in PDG_CUT_NAMES and key.isdecimal())


def _is_jet_window(name: str) -> bool:
    return re.fullmatch(r"ptj\d(min|max)", name) is not None


def _expand_dictionary(name: str, value: str) -> Iterator[tuple[str, str]]:
    if name not in _DICTIONARY_NAMES:
        yield name, value.strip()
        return
    for key, word in re.findall(r"""(?<![\w.])(\d{1,9}|default)['"]?\s*:([^,}]*)""", value):
        yield f"{name}:{key if key == 'default' else int(key)}", word.strip()


def _parse_number(word: str) -> float | None:
    """Also Fortran's `2d1` and `.true.`."""
    try:
        number = _BOOLEANS[word.strip(".")] if word.strip(".") in _BOOLEANS else float(word.replace("d", "e"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
