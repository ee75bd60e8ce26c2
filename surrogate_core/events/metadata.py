"""What is known about a whole sample of events."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from surrogate_core.errors import SurrogateError
from surrogate_core.events.normalisation import Normalisation

PROTON = 2212
GENERATOR = "Surrogate Lab"
"""The `generator` of sampled events."""
RECONSTRUCTED = "reconstructed"
"""The `event_level` of jets and leptons after the shower."""
_TEXTS = (
    "generator", "process", "run_card", "param_card", "provenance", "weight_unit", "process_card", "madspin_card",
    "cross_section_table", "event_level", "file_schema",
)  # fmt: skip
_NAME_LISTS = ("object_features", "event_features", "unread_columns")
_POSITIVE = ("sqrt_s_gev", "cross_section_pb", "cross_section_error_pb")
_PAIRS = {"beam_ids": int, "beam_energies_gev": float, "pdf_ids": int}


@dataclass(frozen=True)
class Metadata:
    """`None` means unknown."""

    generator: str | None = None
    process: str | None = None
    sqrt_s_gev: float | None = None
    cross_section_pb: float | None = None
    beam_ids: tuple[int, int] | None = None
    beam_energies_gev: tuple[float, float] | None = None
    pdf_ids: tuple[int, int] | None = None
    run_card: str | None = None
    """The text of MadGraph's run card, where the file has one."""
    param_card: str | None = None
    """Masses, widths and decays in SLHA text, which a shower needs for a particle that it does not know."""
    provenance: str | None = None
    """What it takes to make these events again."""
    cross_section_error_pb: float | None = None
    weighting: int | None = None
    """Les Houches' IDWTUP, as the file stated it."""
    subprocesses: Sequence[Sequence[float]] | None = None
    """Les Houches' process lines: cross-section, its error, largest weight and id."""
    weight_labels: Mapping[str, str] | None = None
    """What each further weight column stands for."""
    weight_unit: str | None = None
    """Either "pb" or "relative", once the file's convention has been translated into `normalisation`."""
    process_card: str | None = None
    """The MadGraph commands that define the model and the process, which MadSpin needs."""
    madspin_card: str | None = None
    cross_section_table: str | None = None
    """Fixed-target cross-sections against the beam energy, as JSON (`physics/hadron_cross_sections.py`)."""
    lhe_version: int | None = None
    """1 for events from a Les Houches file of version 1.0, whose scales Pythia reads by other rules."""
    event_level: str | None = None
    """`RECONSTRUCTED`, where that is stated and need not be inferred from the events."""
    object_features: tuple[str, ...] | None = None
    """The further particle columns that are modelled and scored."""
    event_features: tuple[str, ...] | None = None
    """The same for event columns."""
    file_schema: str | None = None
    """The input's collections and column names: a `FileSchema` as JSON."""
    unread_columns: tuple[str, ...] | None = None
    """The columns of a file with collections that the reader skipped. They are not written."""

    @property
    def normalisation(self) -> Normalisation:
        return Normalisation(self.cross_section_pb, self.cross_section_error_pb, self.weight_unit == "pb")

    def with_normalisation(self, normalisation: Normalisation) -> Self:
        """The process lines are dropped if they add up to another cross-section."""
        relative = None if self.weighting is None else "relative"
        return replace(
            self,
            cross_section_pb=normalisation.cross_section_pb,
            cross_section_error_pb=normalisation.error_pb,
            weight_unit="pb" if normalisation.weights_in_pb else relative,
            subprocesses=self.subprocesses if normalisation.cross_section_pb == self.cross_section_pb else None,
        )

    def beams(self) -> tuple[tuple[int, int] | None, tuple[float, float] | None]:
        """The beams' ids and energies. A collision energy with no beams means two equal proton beams."""
        if self.sqrt_s_gev is None or self.beam_energies_gev is not None:
            return self.beam_ids, self.beam_energies_gev
        return self.beam_ids or (PROTON, PROTON), (self.sqrt_s_gev / 2, self.sqrt_s_gev / 2)

    def for_generated(self, generator: str | None, kept_fraction: float = 1.0, fraction_error: float = 0.0) -> Self:
        """The metadata of a model that generates `kept_fraction` of these events' weight, with weights of its own."""
        metadata = replace(
            self, generator=generator, provenance=None, weighting=None, subprocesses=None, weight_labels=None
        )
        metadata = replace(metadata, unread_columns=None)
        return metadata.with_normalisation(self.normalisation.restrict(kept_fraction, fraction_error))

    def to_text(self) -> dict[str, str]:
        """What is known, as the pairs of strings that event files store."""
        known = {key: value for key, value in asdict(self).items() if value is not None and key != "unread_columns"}
        return {key: value if key in _TEXTS else json.dumps(value) for key, value in known.items()}

    @classmethod
    def from_text(cls, stored: Mapping[str, str]) -> Self:
        """The inverse of `to_text`. A pair may also be spelled `2212 2212`, `2212,2212` or `(2212, 2212)`."""
        known: dict[str, Any] = {}
        for key in cls.__dataclass_fields__:
            text = stored.get(key, "")
            if text.strip().lower() in ("", "null", "none", "nan", "unknown"):
                continue
            try:
                known[key] = _parse(key, text)
            except (ValueError, TypeError, AttributeError, OverflowError):
                expected = "two numbers" if key in _PAIRS else "a plain number" if key in _POSITIVE else "valid JSON"
                raise SurrogateError(f"its metadata has {key} = {text[:40]!r}. Write it as {expected}.") from None
        energies = known.get("beam_energies_gev")
        if energies and known.get("sqrt_s_gev") is None and min(energies) > 0:
            known["sqrt_s_gev"] = compute_collision_energy(known.get("beam_ids"), energies)
        return cls(**known)


def sum_process_lines(lines: Sequence[Sequence[float]]) -> float:
    """The header's cross-section with its sign, or 0 for Sherpa's and POWHEG's marks for "not known"."""
    is_unknown = all(tuple(line[:3]) == (1, 1, 1) for line in lines) or any(line[0] == -1 for line in lines)
    return 0.0 if is_unknown else sum(line[0] for line in lines)


def compute_collision_energy(ids: tuple[int, int] | None, energies: tuple[float, float]) -> float:
    """√s of head-on beams. A nucleon's mass is kept, since it matters for a fixed target."""
    if energies[0] == energies[1]:
        return 2 * energies[0]
    masses = [0.938272 if abs(beam) in (PROTON, 2112) else 0.0 for beam in ids or (0, 0)]
    momenta = [math.sqrt(max(energy**2 - mass**2, 0)) for energy, mass in zip(energies, masses, strict=True)]
    return math.sqrt(sum(energies) ** 2 - (momenta[0] - momenta[1]) ** 2)


def _parse(key: str, text: str) -> Any:
    if key in _TEXTS:
        return text
    if key in _POSITIVE:
        number = float(re.sub(r"(?i)\s*" + key.rpartition("_")[2] + "$", "", text.strip()))
        return number if 0 < number < math.inf else None  # generators write −1 for "not known"
    if key in _PAIRS:
        numbers = [float(word) for word in re.findall(r"""[^\s,;()\[\]"']+""", text)]
        first, second = numbers * 2 if len(numbers) == 1 else numbers
        return _PAIRS[key](first), _PAIRS[key](second)
    value = json.loads(text)
    if key in _NAME_LISTS:
        return tuple(map(str, value))
    if key == "subprocesses":
        return tuple(
            (float(size), float(error), float(max_weight), int(name)) for size, error, max_weight, name in value
        )
    return (
        int(value) if key in ("weighting", "lhe_version") else {str(name): str(label) for name, label in value.items()}
    )
