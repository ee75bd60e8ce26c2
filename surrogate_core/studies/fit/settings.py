"""The settings of `fit`."""

from typing import Any, ClassVar

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout
from surrogate_core.events.features import select_features
from surrogate_core.models.collider.config import ColliderConfig
from surrogate_core.models.collider.inputs import MIN_EVENTS, check_event_count, check_event_kind
from surrogate_core.models.reconstructed.inputs import check_reconstructed_input
from surrogate_core.physics.event_kind import is_reconstructed
from surrogate_core.studies.settings import EventFiles, Settings


class _InputSettings(Settings):
    events: EventFiles | None = None
    """An event file, a list or a pattern. By default the bundled W + 2 jet sample."""
    collections: tuple[str, ...] | None = None
    """The collections of reconstructed events to read, such as Muon,Jet. By default all, if they cannot overlap."""
    features: tuple[str, ...] | None = None
    """Further columns of reconstructed objects or events to model, such as btag,PV_npvs."""


class FitSettings(ColliderConfig, _InputSettings):
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"steps": 40, "epochs": 10, "classifier_steps": 20, "dressing_steps": 10, "scored_events": 1500}
        | {"hidden": 8, "most_events": 5000},
        "quick": {"steps": 900, "epochs": 10, "classifier_steps": 300, "dressing_steps": 300, "scored_events": 50_000},
        "standard": {"steps": 5000, "epochs": 20, "classifier_steps": 1000, "dressing_steps": 1500},
        "paper": {"steps": 30_000, "epochs": 40, "classifier_steps": 3000, "dressing_steps": 4000},
    }

    def get_layout(self) -> Layout:
        return Layout(collection=",".join(self.collections or ()) or None, features=self.features or ())

    def check_input(self, setting: str, head: Events) -> None:
        check_event_kind(head)
        if is_reconstructed(head):
            check_reconstructed_input(select_features(head, self.features or ())[0], self)
        elif self.features:
            raise SurrogateError(
                "The setting `features` applies only to reconstructed events, and these are the parton-level events "
                "of a hard process. Leave it out."
            )
        if len(head) < MIN_EVENTS:  # then it is the whole file
            check_event_count(head, "The input has")
