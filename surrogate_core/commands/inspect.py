"""`surrogate inspect`"""

import json
from typing import Annotated

import typer

from surrogate_core.commands.layout_options import Collection, Columns, Features, PdgIds, Unit, Weight, build_layout
from surrogate_core.commands.terminal import print_message, progress_bar


def inspect(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Event files of one process.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every final state.")] = False,
    layout: Columns = "",
    pdg_ids: PdgIds = "",
    unit: Unit = "GeV",
    collection: Collection = None,
    weight: Weight = None,
    features: Features = "",
) -> None:
    """Show a file's process, final states, weights, cross-section and apparent cuts."""
    from surrogate_core.physics.summary import describe, summarise

    with progress_bar("inspect") as progress:
        summary = summarise(files, build_layout(layout, pdg_ids, unit, collection, weight, features), progress)
    print_message(json.dumps(summary, indent=2) if as_json else describe(summary))
