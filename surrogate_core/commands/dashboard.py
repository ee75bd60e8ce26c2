"""`surrogate dashboard`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.terminal import print_message


def dashboard(
    runs: Annotated[Path, typer.Argument(help="A directory of runs, or one run.")] = Path("runs"),
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 5006, or a free one if that is taken.")
    ] = None,
    address: Annotated[
        str, typer.Option(help="Where to listen. The connection is not encrypted, so prefer an SSH tunnel.")
    ] = "127.0.0.1",
    open_browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse to start or stop any job.")] = False,
) -> None:
    """Start, explore and compare runs in the browser."""
    from surrogate_core.dashboards.server import serve

    with suppress(KeyboardInterrupt):
        serve(
            runs,
            port,
            address,
            open_browser,
            lambda url: print_message(f"Dashboard at {url} (Ctrl-C stops it)"),
            read_only,
        )
