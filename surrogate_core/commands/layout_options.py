"""The options that say what a flat table or an array does not say about itself."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from surrogate_core.errors import SurrogateError

if TYPE_CHECKING:
    from surrogate_core.events import Layout

Columns = Annotated[
    str,
    typer.Option("--layout", metavar="NAMES", help="What unnamed columns mean, such as E,px,py,pz or pt,eta,phi,m."),
]
PdgIds = Annotated[
    str,
    typer.Option(metavar="IDS", help="The ids, where the file has none: 24,21,21, or 13,-13,21... to repeat the last."),
]
Unit = Annotated[str, typer.Option(help="The unit of momenta in a table whose column names give none.")]
Collection = Annotated[
    str | None, typer.Option(metavar="NAMES", help="Which tree, array or collections to read, of several: Muon,Jet.")
]
Features = Annotated[
    str, typer.Option(metavar="NAMES", help="Further columns of the objects or events to read: Jet_btagDeepFlavB,rho.")
]
Weight = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The nominal weight of a table, or `none` for no weights.")
]


def build_layout(
    columns: str, pdg_ids: str, unit: str, collection: str | None, weight: str | None, features: str = ""
) -> "Layout":
    from surrogate_core.events import Layout

    listed_ids, repeat_count = re.subn(r"(?:\.{2,}|…)\W*$", "", pdg_ids)
    ids = parse_integers(listed_ids, "--pdg-ids")
    return Layout(
        tuple(_split_words(columns)), (*ids, ...) if repeat_count else ids, unit, collection, weight, features
    )


def parse_integers(text: str, option: str) -> tuple[int, ...]:
    if not all(re.fullmatch(r"[-+]?\d{1,10}", word) for word in _split_words(text)):
        raise SurrogateError(f"{option} takes PDG ids, such as 11,-11, not {text!r}.")
    return tuple(map(int, _split_words(text)))


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", text)
