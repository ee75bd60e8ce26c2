import shlex
from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.terminal import print_message


def notebooks(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where the copies go.")] = Path("notebooks"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace notebooks that are there.")] = False,
) -> None:
    """Copy the studies' notebooks, to edit and run them."""
    from surrogate_core.studies.catalog import copy_notebooks

    for path, written in copy_notebooks(directory, overwrite).items():
        print_message(f"Wrote {path}" if written else f"Kept {path}, which was there already (--overwrite replaces it)")
    print_message(f"Open them with `jupyter lab {shlex.quote(str(directory))}`, or give one's path to `surrogate run`.")
