"""A card of MadGraph commands, and the scripts that run it.

`launch` asks two questions in turn: which programs to run (the switches), and how to edit the cards. A line that is no
answer to the current question ends it with its default, so the two kinds of line must never interleave.
"""

import re
from pathlib import Path
from typing import NamedTuple

from surrogate_core.errors import SurrogateError

MAX_CARD_BYTES = 1 << 20
PROCESS_DIRECTORY = "process"
_SWITCH = re.compile(
    r"(?i)(shower|detector|analysis|madspin|reweight|order|fixed_order|madanalysis5?|pythia8?|pgs|delphes|parton"
    r"|n?lo|amc@n?lo|noshower(?:lo)?)\s*(?:=\s*(\S+))?"
)
_LAUNCH_OPTIONS = {"-M": "madspin=ON", "--madspin": "madspin=ON", "-R": "reweight=ON", "--reweight": "reweight=ON"}
_IGNORED_COMMANDS = ("", "output", "0", "done", "quit", "exit")


class Card(NamedTuple):
    process: list[str]
    """The commands before `launch`."""
    switches: list[str]
    """The answers to the first question of `launch`, such as `madspin=ON`."""
    settings: list[str]
    """The answers to its second question: `set` and `decay` lines, and the paths of cards."""

    def get_commands(self) -> list[str]:
        """The card in a form that MadGraph and `read_card` both accept."""
        return [*self.process, "launch", *self.switches, "done", *self.settings]


def read_card(name: str | Path) -> Card:
    """`name` is `w2j`, `w3j` or the path of a card. The card's own `output` is ignored."""
    path = Path(__file__).with_name("cards") / f"{name}.txt" if name in ("w2j", "w3j") else Path(name)
    if not path.is_file():
        raise SurrogateError(
            f"{name} is no process and no file. Give w2j, w3j, z-jets, ttbar, pion-proton, hadron-nucleus, "
            "or a MadGraph or Pythia card."
        )
    if path.stat().st_size > MAX_CARD_BYTES:
        raise SurrogateError(f"{path} exceeds the limit of {MAX_CARD_BYTES >> 20} MB for a card of MadGraph commands.")
    card, launch_count = Card([], [], []), 0
    for line in _split_commands(path.read_text("utf-8-sig", "replace")):
        command, *arguments = line.split() or [""]
        if command == "launch":
            launch_count += 1
            card.switches.extend(_LAUNCH_OPTIONS[option] for option in arguments if option in _LAUNCH_OPTIONS)
        elif command.lower() in _IGNORED_COMMANDS:
            continue
        elif not launch_count:
            card.process.append(_resolve_path(line, path.parent))
        elif switch := _SWITCH.fullmatch(line):
            card.switches.append("=".join(filter(None, switch.groups())))
        elif re.fullmatch(r"\d+(\s*=.*)?", line):
            raise SurrogateError(
                f"{path} answers {line!r} after `launch`. What a number selects depends on the installation: "
                "name the switch instead, as in `madspin=ON`."
            )
        elif re.match(r"(?i)set\s+(run_card\s+)?(iseed|nevents)\b", line):
            continue  # the request replaces them
        elif re.search(r"\sscan\d*\s*:", line):
            raise SurrogateError(f"{path} scans a parameter in {line!r}. Give each value a card of its own.")
        else:
            card.settings.append(_resolve_path(line, path.parent))
    if not any(line.startswith("generate") for line in card.process):
        raise SurrogateError(f"{path} has no line such as `generate p p > t t~`. Give a card of MadGraph commands.")
    if launch_count > 1:
        raise SurrogateError(f"{path} launches {launch_count} runs. Give each a card of its own.")
    return card


def build_output_script(card: Card) -> str:
    """The commands that write the process's code and default cards to `PROCESS_DIRECTORY`."""
    return "\n".join([*card.process, f"output {PROCESS_DIRECTORY} -nojpeg", ""])


def build_launch_script(card: Card, event_count: int, seed: int, core_count: int, leading_order: bool) -> str:
    """The commands for one run. `leading_order` is the kind of run card that `output` wrote."""
    options = [line for line in card.process if line.startswith("set ")]
    options += [f"set {option} --no_save" for option in ("automatic_html_opening False", "run_mode 2")]
    options.append(f"set nb_core {core_count} --no_save")
    if leading_order:
        # Scale and PDF weights need LHAPDF, so they are off unless the card asks for them. By default, MadGraph 3.5
        # gives Python's generator, which unweights and seeds MadSpin, the same seed in every run.
        switches, settings = card.switches, ["set use_syst False", *card.settings, f"set python_seed {seed}"]
    else:
        switches, settings = ["shower=OFF", *card.switches], card.settings
    # The seed comes last: a banner that has it shows that MadGraph read every line before it.
    request = [f"set nevents {event_count}", f"set iseed {seed}"]
    return "\n".join([*options, f"launch {PROCESS_DIRECTORY}", *switches, "done", *settings, *request, "done", ""])


def _split_commands(text: str) -> list[str]:
    lines = (line.partition("#")[0] for line in text.replace("\\\n", "").splitlines())
    return [part.strip() for line in lines for part in ([line] if _is_shell_command(line) else line.split(";"))]


def _is_shell_command(line: str) -> bool:
    return line.lstrip().startswith(("!", "shell "))


def _resolve_path(line: str, directory: Path) -> str:
    """MadGraph runs in another directory, so a model or a card in `directory` needs its absolute path."""
    prefix = match[0] if (match := re.match(r"import\s+\w+\s+", line)) else ""
    name = line.removeprefix(prefix)
    # A model may be followed by options, and its name by a restriction, as in `my_model-no_b_mass`.
    stem = name.split()[0].rsplit("-", 1)[0] if prefix else name
    if any(len(candidate) < 200 and (directory / candidate).exists() for candidate in (name, stem)):
        return f"{prefix}{(directory / name).absolute()}"
    return line
