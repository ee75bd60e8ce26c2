"""The settings of `exact`."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.exact.config import ExactConfig
from surrogate_core.simulators.installation import find_program
from surrogate_core.simulators.leading_order.run_settings import check_card, check_metadata
from surrogate_core.simulators.madgraph_card import Card, read_card
from surrogate_core.studies.settings import EventFiles, Settings

ANALYTIC = "analytic"
DEFAULT_CARD = Path(__file__).parents[2] / "simulators" / "cards" / "ttj.txt"


def _check_card_path(card: Any) -> Any:
    """The absolute path, since a kernel or a worker may start in another directory."""
    if card == ANALYTIC or not isinstance(card, str | Path):
        return card
    path = Path(card).expanduser().absolute()
    if not path.is_file():
        raise SurrogateError(f"There is no MadGraph card {card}. Give a file of MadGraph commands, or '{ANALYTIC}'.")
    check_card(read_card(path))
    return str(path)


class _InputSettings(Settings):
    card: Annotated[str | None, BeforeValidator(_check_card_path)] = None
    """A file of MadGraph commands, or `analytic`. By default the cards of `events`, or else p p > t t~ j."""
    events: EventFiles | None = None
    """MadGraph events from which the proposal starts. By default a sample is generated from the card."""


class ExactSettings(ExactConfig, _InputSettings):
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"reference_events": 600, "scored_events": 400, "start_steps": 30, "steps": 12, "hidden": 8}
        | {"calibration_events": 8000, "precision": 0.05},
        "quick": {"reference_events": 5000, "scored_events": 20_000, "start_steps": 200, "steps": 500}
        | {"calibration_events": 60_000, "precision": 0.002},
        "paper": {"reference_events": 100_000, "scored_events": 300_000, "start_steps": 2000, "steps": 30_000}
        | {"hidden": 64, "calibration_events": 2_000_000, "precision": 0.0003},
    }

    reference_events: int = Field(10_000, ge=200, le=10**7)
    """Events that MadGraph generates from the card, to start the proposal and to check the result."""
    scored_events: int = Field(50_000, ge=200, le=10**7)
    """Exact events that are compared with them."""

    @property
    def is_analytic(self) -> bool:
        """The preset `smoke` needs no MadGraph unless it is given an input."""
        return self.card == ANALYTIC or (self.preset == "smoke" and not self.card and not self.events)

    def read_card(self) -> Card | None:
        """None where the process is analytic, or comes from the header of `events`."""
        return None if self.is_analytic or (self.events and not self.card) else read_card(self.card or DEFAULT_CARD)

    def check_programs(self) -> None:
        if not self.is_analytic:
            find_program("madgraph")

    def check_input(self, setting: str, head: Events) -> None:
        if not self.card:
            check_metadata(head.metadata)

    def stored(self) -> dict[str, Any]:
        """The card goes by its bare name and a hash of its commands, so that an edited card resumes no run."""
        if not self.card or (card := self.read_card()) is None:
            return super().stored()
        digest = hashlib.sha256("\n".join(card.get_commands()).encode())
        for path in filter(Path.is_file, (Path(line) for line in card.settings if line.startswith("/"))):
            digest.update(path.read_bytes())
        return super().stored() | {"card": f"{Path(self.card).name} (SHA-256 {digest.hexdigest()[:10]})"}
