"""Which model the events get."""

from typing import Any

from surrogate_core.events import Events
from surrogate_core.models.collider.fitting import ColliderFit
from surrogate_core.models.event_fit import EventFit
from surrogate_core.models.reconstructed.fitting import ReconstructedFit
from surrogate_core.models.stages import Stages
from surrogate_core.physics.event_kind import is_reconstructed
from surrogate_core.studies.fit.settings import FitSettings


def create_fit(events: Events, settings: FitSettings, stages: Stages) -> EventFit[Any]:
    if is_reconstructed(events):
        return ReconstructedFit(events, settings, stages, settings.preset, settings.features or ())
    settings.check_input("events", events)
    return ColliderFit(events, settings, stages, settings.preset)
