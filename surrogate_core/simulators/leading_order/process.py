"""A process as a model's name and validated `define` and process lines. No other line of a card is ever run."""

import re
from collections.abc import Iterable
from typing import NoReturn, Self

from pydantic import BaseModel, Field, model_validator

from surrogate_core.errors import SurrogateError

_MODEL_NAME = re.compile(r"\w+(-\w+)?( --?modelname)?", re.ASCII)
_COMMAND = re.compile(r"(define|generate|add process) [\w +\-~<>=,()/$@{}|.]{1,2000}", re.ASCII)
_REQUIRED_OPTIONS = {
    "complex_mass_scheme": "False",
    "gauge": "unitary",
    "zerowidth_tchannel": "True",
    "ignore_six_quark_processes": "False",
    "include_lepton_initiated_processes": "False",
    "default_unset_couplings": "99",
}
_UNSUPPORTED_SYNTAX = {
    r"\[": "NLO and loop-induced processes",
    r"\^2": "constraints on squared coupling orders",
    r"(?<!\$)\$(?!\$)": "on-shell vetoes with a single `$`",
    r"\s--": "options of a process line",
}
_DEFAULT_DEFINES = (
    *(f"define {label} = g u c d s u~ c~ d~ s~" for label in "pj"),
    *("define l+ = e+ mu+", "define l- = e- mu-", "define vl = ve vm vt", "define vl~ = ve~ vm~ vt~"),
)


class ProcessDefinition(BaseModel, frozen=True):
    model: str = "sm"
    commands: tuple[str, ...] = Field(max_length=1000)
    has_t_channel_widths: bool = False

    @model_validator(mode="after")
    def _check_lines(self) -> Self:
        if not _MODEL_NAME.fullmatch(self.model):
            remedy = "Copy the model into MadGraph's directory MG5_aMC/models, and import it by name"
            raise_unsupported("models that are imported from a path", f"import model {self.model}", remedy)
        for line in self.commands:
            for pattern, feature in _UNSUPPORTED_SYNTAX.items():
                if re.search(pattern, line):
                    raise_unsupported(feature, line, "Change that line")
            if not _COMMAND.fullmatch(line):
                raise_unsupported("this syntax", line, "Change that line")
        if not any(line.startswith("generate") for line in self.commands):
            raise SurrogateError("The process card has no `generate` line. Give a MadGraph card: -p card FILE.")
        return self


def parse_process(lines: Iterable[str]) -> ProcessDefinition:
    """From the commands of a card that precede `launch`. Options that change the matrix element are refused."""
    model, commands = "sm", []
    for line in (" ".join(line.split()) for line in lines):
        match line.split():
            case ["import", "model", *name]:
                model = " ".join(name)
            case ["define" | "generate", *_] | ["add", "process", *_]:
                commands.append(line)
            case ["set", option, *values] if option in _REQUIRED_OPTIONS:
                expected = _REQUIRED_OPTIONS[option]
                if "".join(values[:1]).lower() != expected.lower():
                    raise_unsupported(f"the option {option}", line, f"Change it to `set {option} {expected}`")
            case ["import" | "add" | "customize_model", *_]:
                raise_unsupported("this way of building a model", line, "Use `import model NAME`")
    return ProcessDefinition(model=model, commands=tuple(commands))


def parse_process_card(text: str) -> ProcessDefinition:
    """From the history of commands in the header of MadGraph's event file."""
    lines = [line.partition("#")[0].strip() for line in text.replace("\\\n", "").splitlines()]
    if not any(line.startswith("import model") for line in lines):
        # The implicit import logs its default labels after the command that caused it, although they came first.
        for line in _DEFAULT_DEFINES:
            if line in lines:
                lines.remove(line)
    return parse_process(lines)


def raise_unsupported(feature: str, line: str, remedy: str) -> NoReturn:
    raise SurrogateError(f"Exact events do not support {feature} (`{line[:200]}`). {remedy}, or use the study `fit`.")
