"""What a matrix element says about itself, and how it is called. Legs 0 and 1 are incoming."""

from typing import NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel


class Species(BaseModel, frozen=True):
    mass: float = 0.0
    width: float = 0.0
    charge: float = 0.0
    color: int = 1
    """The dimension of its representation, negative for an antitriplet."""


class Propagator(BaseModel, frozen=True):
    """An s-channel propagator, whose momentum is the sum over the outgoing `legs`."""

    legs: tuple[int, ...]
    pdg_id: int
    is_forced: bool = False
    """Whether a decay chain in the process line requires it to be near its mass shell."""


class Diagram(BaseModel, frozen=True):
    propagators: tuple[Propagator, ...]
    amplitudes: tuple[int, ...]
    flows: tuple[int, ...]
    """The colour flows to which it contributes at leading colour."""


class Subprocess(BaseModel, frozen=True):
    """One matrix element, which all rows of `flavors` share."""

    flavors: tuple[tuple[int, ...], ...]
    process_ids: tuple[int, ...]
    """For each row of `flavors`, the number after `@` in its process line."""
    has_mirror: bool
    """Whether the same process with the beams exchanged contributes too."""
    helicities: tuple[tuple[int, ...], ...]
    flows: tuple[tuple[tuple[int, int], ...], ...]
    """For each colour flow and leg, the colour and anticolour tags."""
    diagrams: tuple[Diagram, ...]
    """Those that have only the smallest vertices, as MadGraph's integration channels do."""
    amplitude_count: int
    cost: float
    """The number of helicity routines that one evaluation calls."""


class Amplitudes(NamedTuple):
    squared: np.ndarray
    """(events, helicities): |M|², averaged over initial states and divided by the factor for identical particles."""
    flows: np.ndarray
    amplitudes: np.ndarray
    """Squared moduli of the colour flows and diagram amplitudes, summed over each event's helicities."""


class MatrixElements(Protocol):
    subprocesses: list[Subprocess]
    species: dict[int, Species]

    def evaluate(self, index: int, momenta: np.ndarray, alpha_s: np.ndarray, helicities: np.ndarray) -> Amplitudes:
        """Subprocess `index` at (events, legs, 4) `momenta`, for (events, k) indices into its `helicities`."""
