"""`surrogate convert`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.layout_options import (
    Collection,
    Columns,
    Features,
    PdgIds,
    Unit,
    Weight,
    build_layout,
    parse_integers,
)
from surrogate_core.commands.terminal import parse_count, print_message, progress_bar
from surrogate_core.errors import SurrogateError


def convert(
    inputs: Annotated[list[str], typer.Argument(metavar="IN...", help="Event files of one process.")],
    out: Annotated[Path, typer.Argument(help="Its suffix chooses the format.")],
    layout: Columns = "",
    pdg_ids: PdgIds = "",
    unit: Unit = "GeV",
    collection: Collection = None,
    weight: Weight = None,
    features: Features = "",
    sqrt_s: Annotated[float | None, typer.Option(metavar="GEV", min=1e-6, help="Record this collision energy.")] = None,
    beams: Annotated[str, typer.Option(metavar="IDS", help="Record these beams, if not protons: 11,-11.")] = "",
    cross_section: Annotated[float | None, typer.Option(metavar="PB", help="Normalise to this cross-section.")] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", parser=parse_count, help="Take only the first N events.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT if it exists.")] = False,
) -> None:
    """Convert between Parquet, Les Houches, HepMC, ROOT, HDF5, NumPy and CSV."""
    from surrogate_core.events.conversion import convert_events

    if limit is not None and limit < 1:
        raise typer.BadParameter("It must be 1 or more.", param_hint="'--limit'")
    known: dict[str, object] = {}
    if sqrt_s:
        known |= {"sqrt_s_gev": sqrt_s, "beam_energies_gev": None}
    if cross_section is not None:
        known["cross_section_pb"] = cross_section
    if beams:
        known["beam_ids"] = ids = parse_integers(beams, "--beams")
        if len(ids) != 2:
            raise SurrogateError(f"--beams takes two ids, such as 11,-11, not {beams!r}.")
    logging.getLogger("surrogate_core.events").setLevel(logging.INFO)  # what a reader passes over is lost here
    with progress_bar("convert") as progress:
        count = convert_events(
            inputs,
            out,
            layout=build_layout(layout, pdg_ids, unit, collection, weight, features),
            known=known,
            limit=limit,
            overwrite=overwrite,
            progress=progress,
        )
    print_message(f"Wrote {count:,} events to {out}.")
