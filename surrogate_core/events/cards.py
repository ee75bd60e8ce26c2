"""The settings in MadGraph's run card and in an SLHA parameter card, and where two cards differ in physics."""

import math
import re
from functools import lru_cache

_RUN_SETTING = re.compile(r"(?m)^[ \t]*+(?P<value>[^#!\n]*)=[ \t]*(?P<name>[\w()]+)[ \t]*(?:[#!].*)?$")
_TECHNICAL_SETTINGS = re.compile(
    # the job
    r"run_tag|nevents|iseed|python_seed|gseed|gridpack|gridrun|issgridfile|nevt_job|keep_log|vector_size|nb_warp"
    r"|\w*_flag|\w*_backend|floating_type|limhel"
    # the output's format and further weights
    r"|event_norm|lhe_version|clusinfo|use_syst|systematics_\w+|sys_\w+|reweight_\w+|rw_\w+|pdf_set_m\w+"
    r"|store_rwgt_info|pineappl|iappl|lhapdfsetname"
    # the integration
    r"|req_acc\w*|npoints_\w+|niters_\w+|folding|nhel|hel_\w+|\w+_strategy|hard_survey|survey_\w+|\w*refine_\w+"
    r"|tmin_for_channel|mc_grouped_subproc"
)
_PHYSICS_COMMAND = re.compile(r"(?m)^[ \t]*+((?:import model|define|generate|add process|decay|set spinmode)\s[^#\n]*)")
_DISABLED_VALUES = ("0", "-1", "false", "none", "{}", "[]", "")
_BOOLEANS = {"t": "true", ".true.": "true", "f": "false", ".false.": "false"}


@lru_cache(maxsize=8)
def parse_run_card(text: str) -> dict[str, str]:
    """Each setting's value, both in lower case and without quotes."""
    matches = _RUN_SETTING.finditer(text.lower())
    return {match["name"]: re.sub(r"[\s'\"]", "", match["value"]) for match in matches}


def replace_run_setting(text: str, name: str, value: str) -> str:
    return _RUN_SETTING.sub(
        lambda match: (
            f"  {value} {text[match.end('value') : match.end()]}" if match["name"].lower() == name else match[0]
        ),
        text,
    )


@lru_cache(maxsize=8)
def parse_param_card(text: str) -> dict[str, str]:
    """Block entries such as `MASS 25`, widths such as `DECAY 25`, and branching ratios such as `DECAY 25 -> -5 5`."""
    entries, block = {}, ""
    for line in text.upper().splitlines():
        match line.partition("#")[0].split():
            case ["BLOCK", "QNUMBERS", particle, *_]:
                block = f"QNUMBERS {particle}"
            case ["BLOCK", name, *_]:
                block = name
            case ["DECAY", particle, width, *_]:
                block = f"DECAY {particle}"
                entries[block] = width
            case [ratio, _, *daughters] if block.startswith("DECAY"):
                entries[f"{block} -> {' '.join(sorted(daughters))}"] = ratio
            case [*indices, value] if block not in ("SPINFO", "DCINFO"):  # these name the program and its version
                entries[" ".join([block, *indices])] = value
    return entries


def find_run_card_difference(first: str, second: str) -> str | None:
    """MadGraph hides many settings until they are set, so an absent one equals a disabled one."""
    one, other = parse_run_card(first), parse_run_card(second)
    return _find_difference(one, other, [name for name in one | other if not _TECHNICAL_SETTINGS.fullmatch(name)])


def find_param_card_difference(first: str, second: str) -> str | None:
    one, other = parse_param_card(first), parse_param_card(second)
    return _find_difference(one, other, list(one | other))


def find_command_difference(first: str, second: str) -> str | None:
    """Compares what process cards or MadSpin cards say about the model, particle labels, processes and decays."""
    one, other = (
        {" ".join(line.split()) for line in _PHYSICS_COMMAND.findall(card.lower())} for card in (first, second)
    )
    return f"only one has {min(one ^ other)[:80]!r}" if one != other else None


def _find_difference(one: dict[str, str], other: dict[str, str], names: list[str]) -> str | None:
    for name in names:
        if name in one and name in other:
            is_equal = is_equal_setting(one[name], other[name])
        else:
            is_equal = any(is_equal_setting(one.get(name) or other.get(name, ""), value) for value in _DISABLED_VALUES)
        if not is_equal:
            return f"{name[:60]} is {one.get(name, 'absent')[:60]} and {other.get(name, 'absent')[:60]}"
    return None


def is_equal_setting(first: str, second: str) -> bool:
    try:
        return math.isclose(*(float(text.lower().replace("d", "e")) for text in (first, second)), rel_tol=1e-6)
    except ValueError:
        return _BOOLEANS.get(first, first) == _BOOLEANS.get(second, second)
