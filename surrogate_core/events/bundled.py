"""The simulator events that ship with the package; samples/README.md gives their provenance."""

from pathlib import Path


def bundled_sample(name: str) -> Path:
    """The path of `w2j`, `w3j`, `pion_proton`, `pion_proton_elastic` or `pion_iron`."""
    return Path(__file__).with_name("samples") / f"{name}.parquet"
