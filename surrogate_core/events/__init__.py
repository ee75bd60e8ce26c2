"""The event table, its readers and writers, and the bundled samples."""

from surrogate_core.events.bundled import bundled_sample
from surrogate_core.events.files import (
    Paths,
    count_events,
    iter_events,
    read_events,
    resolve_event_paths,
)
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import Normalisation
from surrogate_core.events.output import check_output, write_events
from surrogate_core.events.spelling import Layout
from surrogate_core.events.split import Split, split_events
from surrogate_core.events.table import INCOMING, INTERMEDIATE, OUTGOING, Events

__all__ = [
    "INCOMING",
    "INTERMEDIATE",
    "OUTGOING",
    "Events",
    "Layout",
    "Metadata",
    "Normalisation",
    "Paths",
    "Split",
    "bundled_sample",
    "check_output",
    "count_events",
    "iter_events",
    "read_events",
    "resolve_event_paths",
    "split_events",
    "write_events",
]
