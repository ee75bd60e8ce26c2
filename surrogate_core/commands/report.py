"""`surrogate report`."""

from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.terminal import print_message, progress_bar


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or directories of runs such as a sweep.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for report.html, figures/ and tables/.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier report's files.")] = False,
) -> None:
    """Write a report that works offline and as slides, with PDFs of its figures and its tables as LaTeX and CSV."""
    from surrogate_core.runs import Run, find_runs

    for path in runs:
        if not find_runs(path):
            Run(path)  # says what is wrong with it, before the seconds that drawing takes to import

    from surrogate_core.figures.report import write_report

    with progress_bar("report") as progress:
        page = write_report(runs, out, overwrite, progress)
    print_message(f"Wrote {page}, with figures/ and tables/ beside it.")
