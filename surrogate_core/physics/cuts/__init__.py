"""Phase-space cuts, named and defined as in MadGraph's leading-order run card: finding them, and applying them."""

from surrogate_core.physics.cuts.finding import find_cuts, find_prompt_cuts
from surrogate_core.physics.cuts.particles import DETECTED, group_of
from surrogate_core.physics.cuts.region import Cuts
from surrogate_core.physics.cuts.settings import parse_cuts

__all__ = ["DETECTED", "Cuts", "find_cuts", "find_prompt_cuts", "group_of", "parse_cuts"]
