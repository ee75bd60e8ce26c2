"""The five sets of coordinates of ELSA §3. A new one needs its own file and a line in `PARAMETRIZATIONS`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surrogate_core.parametrizations.base import Parametrization, Process

# Imported on demand, so that settings can check a name without loading torch.
PARAMETRIZATIONS = {
    "4mom": "four_momenta.FourMomenta",
    "minrep": "minrep.MinRep",
    "precisesiast": "precisesiast.Precisesiast",
    "mahambo": "mahambo.Mahambo",
    "elfs": "elfs.Elfs",
}


def parametrization(name: str, process: "Process") -> "Parametrization":
    module, kind = PARAMETRIZATIONS[name].split(".")
    return getattr(import_module(f"{__name__}.{module}"), kind)(process)
