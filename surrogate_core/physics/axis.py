"""The axis of an observable."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """How an observable is shown. A missing limit is taken from the truth."""

    label: str
    unit: str = ""
    low: float | None = None
    high: float | None = None
    bins: int = 40
    log: bool = False
    """Whether the spectrum falls steeply enough for a logarithmic scale of counts."""
    integer: bool = False
    """One bin for each whole number."""
    categories: tuple[str, ...] = ()
    """The names of the values 0, 1, … of an integer observable."""
