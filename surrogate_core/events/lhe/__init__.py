"""Les Houches event files (hep-ph/0609017, with the weights of arXiv:1405.1067), plain or gzipped.

Events go through Arrow's string kernels, thousands at a time, and the tests check both directions against pylhe.
pylhe itself will not do here: it takes a truncated file for a shorter one, and rounds further weights to five digits.
"""

from surrogate_core.events.lhe.reading import read_chunks, read_event_columns
from surrogate_core.events.lhe.writing import write_chunks

__all__ = ["read_chunks", "read_event_columns", "write_chunks"]
