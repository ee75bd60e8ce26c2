"""Whether MadGraph did what a card asked. It only warns of a line that it cannot use, and runs on without it."""

import math
import re

from surrogate_core.events import Metadata
from surrogate_core.events.cards import is_equal_setting, parse_param_card, parse_run_card
from surrogate_core.simulators.madgraph_card import PROCESS_DIRECTORY

_REJECTED_LINE = re.compile(
    # A program that is not installed has no valid option, not even OFF.
    r"""(?i)"(?!off")[^"]*" not valid option for|found line : |not valid command|unknow command|invalid command"""
    r"|is not a valid (?:argument|option|answer)|not available\. Ignore|fail to determine the type of the file"
    r"|command decay not valid"
)
_EXCEPTION = re.compile(r"^\s*(?:\w*Error|Invalid[A-Z]\w*|\w*Exception|ZeroResult)\s*: .*|Survey return zero.*")
_ABORTED_COMMAND = re.compile(r'Command ".*" interrupted|Error detected in ')
_RUN_SETTING = re.compile(r"modify parameter (\S+) of the run_card\.dat to (.*)")
_MODEL_PARAMETER = re.compile(r"modify param_card information BLOCK (\S+) with id \((.*)\) set to (.*)")
_RESULT = re.compile(r"Cross-section :\s+([\d.]+(?:e[+-]\d+)?) \+- ([\d.]+(?:e[+-]\d+)?) pb")
_CARD_REPLACED = re.compile(
    r"copy .* as (\w+)_card\.dat|replace (\w+)_card by the default"
    r"|remove all cuts from the (run)_card|Splitting the banner"
)


class LogMonitor:
    """Reads MadGraph's log line by line, and collects the values that it confirms for the card's settings."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.expected: dict[str, dict[str, str]] = {"run": {}, "param": {}}
        self._unconfirmed_setting: str | None = None
        self._is_editing_cards = False

    def add_line(self, raw_line: str) -> str | None:
        """Returns the reason to stop the run, if this line gives one."""
        self.lines.append(line := re.sub(r"\x1b\[[\d;]*m", "", raw_line).rstrip())
        if line == f"launch {PROCESS_DIRECTORY}":
            self._is_editing_cards = True
        elif line.startswith("set iseed "):  # the script's last setting
            self._is_editing_cards = False
        if match := _RUN_SETTING.search(line):
            self.expected["run"][match[1].lower()] = match[2]
        elif match := _MODEL_PARAMETER.search(line):
            self.expected["param"][" ".join([match[1].upper(), *re.findall(r"-?\d+", match[2])])] = match[3]
        elif match := _CARD_REPLACED.search(line):
            for card in filter(None, match.groups()) if match.lastindex else self.expected:
                self.expected.get(card, {}).clear()
        if not self._is_editing_cards:
            return None
        if _REJECTED_LINE.search(line):
            return f"it rejected a line of the card ({line.strip()})"
        if line.startswith("set "):
            self._unconfirmed_setting = line
        elif line.startswith("INFO:"):
            self._unconfirmed_setting = None
        elif self._unconfirmed_setting and line.startswith("WARNING:") and not _is_remark(line):
            return f"it did not apply `{self._unconfirmed_setting}` ({line.removeprefix('WARNING:').strip()})"
        return None

    def find_exception(self) -> str | None:
        return next((match[0].strip() for line in self.lines if (match := _EXCEPTION.search(line))), None)

    def find_relative_error(self) -> float:
        """Of the cross-section in the run's summary, or 0 if there is none."""
        results = [(float(match[1]), float(match[2])) for line in self.lines if (match := _RESULT.search(line))]
        return next((error / cross_section for cross_section, error in results if cross_section), 0.0)

    def find_aborted_command(self) -> str | None:
        """Events may exist although a later step, such as MadSpin or reweighting, failed."""
        aborted = next((line.strip() for line in self.lines if _ABORTED_COMMAND.search(line)), None)
        return aborted and (self.find_exception() or aborted)

    def find_banner_mismatch(self, banner: Metadata, event_count: int, seed: int) -> str | None:
        """The first requested value that the banner, which is the header of the event file, does not have."""
        run_card, param_card = parse_run_card(banner.run_card or ""), parse_param_card(banner.param_card or "")
        # The log spells lists and dictionaries as Python does, and the card in its own way.
        settings = {k: v for k, v in self.expected["run"].items() if k in run_card and not v.startswith(("[", "{"))}
        for name, value in (settings | {"iseed": str(seed), "nevents": str(event_count)}).items():
            expected, actual = re.sub(r"[\s'\"]", "", value.lower()), run_card.get(name, "absent")
            if actual != expected and (name == "iseed" or not is_equal_setting(expected, actual)):
                return f"the events have {name} = {actual} in their run card, not the requested {value}"
        for name, value in self.expected["param"].items():
            is_number = name in param_card and re.fullmatch(r"-?[\d.]+(e[+-]\d+)?", value)  # not `Auto`
            if is_number and not math.isclose(float(value), float(param_card[name]), rel_tol=1e-5):
                return (
                    f"the events have {name} = {float(param_card[name]):g} in their parameter card, not the "
                    f"requested {value}, because MadGraph derives it from other settings"
                )
        if settings.get("use_syst") == "True" and not banner.weight_labels:
            return "the card sets use_syst, but the events have no scale and PDF weights, which need LHAPDF"
        return None


def _is_remark(warning: str) -> bool:
    """Whether MadGraph goes on to apply the setting. The banner shows whether the value stayed."""
    return any(text in warning for text in ("Will assume it", "seems to be ignore"))
