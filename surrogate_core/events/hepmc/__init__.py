"""HepMC3 text through pyhepmc, which also reads HepMC2.

A hard process is written as beams (status 4), incoming partons (21), resonances (22) and outgoing particles (1).
"""

from surrogate_core.events.hepmc.reading import count_events, read_chunks
from surrogate_core.events.hepmc.writing import write_chunks

__all__ = ["count_events", "read_chunks", "write_chunks"]
