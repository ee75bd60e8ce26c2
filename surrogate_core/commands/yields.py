"""`surrogate yields`"""

from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.terminal import print_message, progress_bar


def yields(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's directory, or a saved model.")],
    where: Annotated[
        list[str] | None, typer.Option(metavar="CONDITION", help="Such as 'm_j1_j2>1000'. May be repeated.")
    ] = None,
    variant: Annotated[str | None, typer.Option(metavar="V", help="[default: the run's best]")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Give a model's cross-section in a region, with its error."""
    from surrogate_core.studies.loading import load_model

    with progress_bar("integrating"):
        model = load_model(run, variant, device)
        result = model.yields(where or ())
    print_message(result.model_dump_json() if as_json else str(result))
    if model.verdict is not None and model.verdict.grade == "poor":
        typer.echo(f"Do not trust this variant. {model.verdict.lines[0]}", err=True)
