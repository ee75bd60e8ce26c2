"""From bare outgoing momenta to events that a parton shower can take."""

from surrogate_core.dressing.dresser import Dresser
from surrogate_core.dressing.requirements import why_not_dressable

__all__ = ["Dresser", "why_not_dressable"]
