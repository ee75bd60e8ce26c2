"""Surrogate Lab: fast, precise neural event generators for particle physics.

Each name is imported at its first use, so that importing the package takes no time.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from surrogate_core.version import __version__

if TYPE_CHECKING:
    from surrogate_core.errors import SurrogateError
    from surrogate_core.events import Events, read_events, write_events
    from surrogate_core.metrics.compare import compare
    from surrogate_core.runs import Run
    from surrogate_core.studies.fitting import fit
    from surrogate_core.studies.loading import load_model as load

__all__ = ["Events", "Run", "SurrogateError", "__version__", "compare", "fit", "load", "read_events", "write_events"]

_EXPORTS = {
    "Events": "events.Events",
    "Run": "runs.Run",
    "SurrogateError": "errors.SurrogateError",
    "compare": "metrics.compare.compare",
    "fit": "studies.fitting.fit",
    "load": "studies.loading.load_model",
    "read_events": "events.read_events",
    "write_events": "events.write_events",
}

# By default OpenMP's idle threads spin for many milliseconds, on the cores that parallel.threads is about to use.
# These are read when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _EXPORTS[name].rpartition(".")
    return getattr(import_module(f"{__name__}.{module}"), attribute)


def __dir__() -> list[str]:
    return sorted(__all__)
