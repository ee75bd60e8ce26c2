import shlex
from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.layout_options import Collection, Columns, Features, PdgIds, Unit, Weight, build_layout
from surrogate_core.commands.terminal import print_message, progress_bar


def compare(
    truth: Annotated[str, typer.Argument(metavar="TRUTH", help="The simulator's events: a file or a quoted pattern.")],
    others: Annotated[list[str], typer.Argument(metavar="OTHER...", help="The samples to score, one an argument.")],
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run's directory. [default: under runs/]")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the halves of the truth and the classifier.")] = 0,
    columns: Columns = "",
    pdg_ids: PdgIds = "",
    unit: Unit = "GeV",
    collection: Collection = None,
    weight: Weight = None,
    features: Features = "",
) -> None:
    """Score any generator's events against a simulator's."""
    from surrogate_core.studies.compare import compare_files

    table_layout = build_layout(columns, pdg_ids, unit, collection, weight, features)
    with progress_bar("compare") as progress:
        run = compare_files(truth, others, out, seed=seed, table_layout=table_layout, progress=progress)
    for line in run.record.summary:
        print_message(line)
    print_message(f"See it:  surrogate dashboard {shlex.quote(str(run.path))}")
