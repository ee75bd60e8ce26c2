"""Which suffix is which format. A format is a module, imported when it is first needed.

It has `read_chunks(path, size, layout)` and `write_chunks(path, chunks)`. It may have `count_events(path)`, and
`read_event_columns(path)` if the weights alone are much faster to read.
"""

import gzip
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from surrogate_core.errors import SurrogateError


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    module: str

    def load(self) -> ModuleType:
        try:
            return importlib.import_module(f"surrogate_core.events.{self.module}")
        except ModuleNotFoundError as error:
            raise SurrogateError(
                f"{self.name} files need the package {error.name}. Install it: pip install 'surrogate-core[formats]'"
            ) from None


PARQUET = Format("Parquet", (".parquet", ".pq"), "parquet")
LES_HOUCHES = Format("Les Houches", (".lhe", ".lhe.gz", ".lhef", ".lhef.gz"), "lhe")
HEPMC = Format("HepMC", (".hepmc", ".hepmc.gz", ".hepmc3", ".hepmc3.gz", ".hepmc2", ".hepmc2.gz"), "hepmc")
RECORD_FORMATS = LES_HOUCHES, HEPMC
"""Those of generators' event records, which cannot hold reconstructed objects."""
FORMATS = (
    PARQUET,
    *RECORD_FORMATS,
    Format("ROOT", (".root",), "root"),
    Format("HDF5", (".h5", ".hdf5", ".hdf"), "hdf5"),
    Format("NumPy", (".npz", ".npy"), "npy"),
    Format("CSV", (".csv", ".csv.gz", ".tsv", ".txt"), "text_table"),
)
_SIGNATURES = {
    b"PAR1\x15": ".parquet",
    b"<LesHouchesEvents": ".lhe",
    b"HepMC::": ".hepmc",
    b"root\0": ".root",
    b"\x89HDF": ".h5",
    b"\x93NUMPY": ".npy",
}
_COMPRESSION_SIGNATURES = {b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY": "bzip2"}


def format_of(path: str | Path) -> Format:
    for candidate in FORMATS:
        if str(path).lower().endswith(candidate.suffixes):
            return candidate
    known = ", ".join(suffix for candidate in FORMATS for suffix in candidate.suffixes[:2] if suffix != ".pq")
    raise SurrogateError(f"The suffix of {path} names no event format. Use one of {known}.")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_binary(path: Path, mode: Literal["rb", "wb"] = "rb") -> Any:
    """Through gzip if the name ends in .gz."""
    return gzip.GzipFile(path, mode, compresslevel=1) if is_gzipped(path) else path.open(mode)


def check_content(path: Path) -> None:
    """Refuse an intact file whose suffix names another compression or format than its first bytes."""
    with path.open("rb") as file:
        opening = file.read(64)
    if opening.startswith(b"\x1f\x8b"):
        if not is_gzipped(path):
            raise SurrogateError("it is gzip-compressed, but its name does not end in .gz. Decompress or rename it.")
        return
    for signature, compression in _COMPRESSION_SIGNATURES.items():
        if opening.startswith(signature):
            raise SurrogateError(f"it is compressed with {compression}, which is not supported. Decompress it.")
    content = next(
        (suffix for signature, suffix in _SIGNATURES.items() if opening.lstrip().startswith(signature)), None
    )
    if content and format_of(content) != format_of(path):
        raise SurrogateError(f"its content is {format_of(content).name}. Rename it to end in {content}.")
    if is_gzipped(path) and len(opening) > 1:
        raise SurrogateError("its name ends in .gz, but it is not gzip-compressed. Remove .gz from its name.")


def describe_error(error: BaseException) -> str:
    """A library's error as part of a one-line message."""
    return " ".join(str(error).split())[:160] or type(error).__name__
