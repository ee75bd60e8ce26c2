"""Which of HepMC's weights is the nominal one. HepMC2 sorts them by name, so it need not come first."""

import re

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.normalisation import TRIALS
from surrogate_core.events.spelling import WEIGHT_PREFIX

_NOMINAL_NAME = re.compile(r"(?i)(default|weight|nominal|central|0|)(_+merging=[\d.]+)?")
_SCALE_FACTOR = re.compile(r"(?i)mu_?[rf](?:fac)?[=_ ]*(\d*\.?\d+(?:[ed][+-]?\d+)?)")
_AUXILIARY_NAME = re.compile(r"(?i)^(extra|irreg|aux)|ntrials|meweight|weightnormalisation|dyn_scale|^[if]sr")
_TRIAL_NAMES = ("NTrials", "EXTRA__NTrials")


def find_nominal_index(names: list[str]) -> int:
    """The weight with a nominal name, or else the first that its name does not mark as a variation."""
    matches = {index: match for index, name in enumerate(names) if (match := _NOMINAL_NAME.fullmatch(name))}
    if plain := [index for index, match in matches.items() if not match[2]]:
        return plain[0]
    if len(matches) > 1 and 0 not in matches:
        raise SurrogateError(
            f"its weights {', '.join(names[index] for index in list(matches)[:3])} differ in the merging scale, and "
            "none is marked as nominal. Rename the nominal one to Weight."
        )
    candidates = list(matches) or [index for index, name in enumerate(names) if not _is_variation(name)]
    if not candidates and len(names) > 1:
        raise SurrogateError(
            f"all of its weights are named as variations, such as {names[0][:60]!r}. Rename the nominal one to Weight."
        )
    return candidates[0] if candidates else 0


def _is_variation(name: str) -> bool:
    factors = [float(text.lower().replace("d", "e")) for text in _SCALE_FACTOR.findall(name)]
    return any(factor != 1 for factor in factors) or _AUXILIARY_NAME.search(name) is not None


def name_weight_columns(table: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
    """Event columns from a table of shape (weights, events). Without a name for each, weights are numbered."""
    names = names if len(names) == len(table) else [str(index) for index in range(len(table))]
    nominal = find_nominal_index(names)
    return {"weight": table[nominal]} | {
        TRIALS if name in _TRIAL_NAMES else WEIGHT_PREFIX + name: table[index]
        for index, name in enumerate(names)
        if index != nominal
    }
