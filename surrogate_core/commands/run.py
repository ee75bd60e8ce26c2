import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from surrogate_core.commands.terminal import print_message, progress_bar
from surrogate_core.cores import MAX_THREADS

if TYPE_CHECKING:
    from surrogate_core.runs import Run
    from surrogate_core.studies.request import Request


def run(
    study: Annotated[
        str,
        typer.Argument(metavar="STUDY", help="fit, exact, hadronic, toys, two_jet, three_jet, or a notebook's path."),
    ],
    preset: Annotated[str | None, typer.Option(help="smoke, quick, standard (the default) or paper.")] = None,
    parameter: Annotated[
        list[tuple[str, str]] | None,
        typer.Option("-p", "--parameter", metavar="NAME VALUE", help="Set a parameter. Repeat a name to give a list."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's directory, new or to resume. [default: under runs/]")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, max=MAX_THREADS, help="[default: one a core]")] = None,
) -> None:
    """Carry out a study by executing its notebook."""
    from surrogate_core.studies.catalog import TAKE_ENERGIES
    from surrogate_core.studies.request import make_request

    pairs = [*(parameter or []), *([("preset", preset)] if preset else [])]
    values = {name: [value for key, value in pairs if key == name] for name, _ in pairs}
    request = make_request(study, {name: given[0] if len(given) == 1 else given for name, given in values.items()})
    request.check_inputs()
    finished = run_in_terminal(request, out, threads)
    directory = shlex.quote(str(finished.path))
    print_message(f"See it:     surrogate dashboard {directory}")
    if finished.record.best:
        energy = " --energy GEV" if finished.record.study in TAKE_ENERGIES else ""
        print_message(f"Sample it:  surrogate sample {directory} -n 100000{energy} --out events.parquet")


def run_in_terminal(request: "Request", out: Path | None, threads: int | None = None) -> "Run":
    from surrogate_core.progress import format_duration
    from surrogate_core.runs import Run, layout
    from surrogate_core.runs.record import Step
    from surrogate_core.studies.launcher import is_finished, launch

    def opened(path: Path) -> None:
        print_message(f"{'Resuming' if (path / layout.PROGRESS).exists() else 'Running'} {request.study} in {path}")
        if request.settings and (forecast := request.settings.forecast()):
            print_message(forecast)

    if out and is_finished(request, out.expanduser()):
        finished = Run(out.expanduser())
        print_message(f"{finished.path} has already finished, and is left as it is.")
    else:
        with progress_bar(request.study) as progress:
            announced = set()

            def watch(step: Step) -> None:
                if step.stage not in announced:
                    announced.add(step.stage)
                    print_message(f"  {step.stage}")
                progress(step.done, step.total, step.stage, step.left)

            finished = launch(request, out, threads=threads, watch=watch, opened=opened)
        print_message(f"Finished in {format_duration(finished.record.seconds)}.")
    for line in finished.record.summary:
        print_message(line)
    return finished
