"""Any text as LaTeX that prints it, in plain ASCII and without a package."""

import re
import unicodedata

_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩℓ±×·≤≥≈→√∞⟨⟩…"
_COMMANDS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell pm times cdot leq geq approx to surd infty "
    "langle rangle ldots"
)
_CHARACTERS = (
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # after a line break or a ! these are syntax
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "—": "---", "−": "$-$"}
    | {"′": "$'$", "’": "'", "µ": r"$\mu$", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}"}
    | {character: f"$_{{{index}}}$" for index, character in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {character: f"$^{{{raised}}}$" for character, raised in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)}
    | {character: f"$\\{name}$" for character, name in zip(_SYMBOLS, _COMMANDS.split(), strict=True)}
)
# A combining mark's command in text, and in mathematics.
_ACCENTS = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030c": ("v", "check"),
}


def escape_latex(text: str) -> str:
    """A character that LaTeX's own fonts lack is given by its code, as [U+4E2D]."""
    letters = re.findall(f"(.)([{''.join(_ACCENTS)}]?)", unicodedata.normalize("NFD", text), re.DOTALL)
    written = "".join(_format_accent(_escape_character(base), accent) for base, accent in letters)
    return re.sub(r"^-(?=\d)", "$-$", written)


def _escape_character(character: str) -> str:
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    if character.isspace():
        return " "
    return character if " " < character < "\x7f" else f"{{[}}U+{ord(character):04X}{{]}}"


def _format_accent(base: str, accent: str) -> str:
    if not accent:
        return base
    in_text, in_maths = _ACCENTS[accent]
    return f"$\\{in_maths}{{{base.strip('$')}}}$" if base.startswith("$") else f"\\{in_text}{{{base}}}"
