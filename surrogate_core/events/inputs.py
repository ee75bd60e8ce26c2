"""An argument of the Python API that is either events in memory or paths."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surrogate_core.errors import SurrogateError
from surrogate_core.events.checks import check_events, describe_weight_change
from surrogate_core.events.files import Paths, read_events
from surrogate_core.events.spelling import Layout
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)


def load_events(source: Events | Paths, layout: Layout | None = None) -> Events:
    """Events in memory get the same checks as those that are read."""
    if isinstance(source, Events):
        if not len(source):
            raise SurrogateError("The table has no events. Check the selection that made it.")
        check_events(source, 0)
        if message := describe_weight_change(source):
            log.warning("%s", message)
        return source
    paths: list[Any] = list(source) if isinstance(source, list | tuple | set | Iterator) else [source]
    for path in paths:
        if not isinstance(path, str | Path):
            raise SurrogateError(
                f"Expected one Events table or paths, but got {type(path).__name__}. Make a table with "
                "Events.from_awkward, Events.from_pandas, Events.from_momenta, Events.concatenate or model.sample."
            )
    return read_events(paths, layout)
