import shlex
from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.terminal import print_message, progress_bar
from surrogate_core.errors import SurrogateError


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="The study, its grid and its seeds.")],
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler instead of starting one.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and list the runs, and any job script.")] = False,
) -> None:
    """Run a grid of settings and seeds on Dask."""
    from surrogate_core.runs import Run
    from surrogate_core.studies.launcher import is_finished
    from surrogate_core.studies.sweep import Outcome, run_sweep
    from surrogate_core.studies.sweep_file import Sweep

    if dry_run:
        plan = Sweep.read(file.expanduser())
        for point in plan.points():
            print_message(f"{point.directory}{' (finished)' if is_finished(point.request, point.directory) else ''}")
        if batch := plan.batch():
            print_message(f"\n{batch.make_job_script()}")
        return

    with progress_bar("sweep") as progress:
        ended: list[Outcome] = []
        stage = None

        def watch(workers: int, total: int) -> None:
            nonlocal stage
            stage = f"sweep on {workers} worker{'s' * (workers > 1)}" if workers else "waiting for workers"
            progress(len(ended), total, stage)

        def report(outcome: Outcome, total: int) -> None:
            ended.append(outcome)
            state = f"failed. {outcome.error}" if outcome.error else f"finished{' before' * outcome.earlier}"
            if not outcome.error and (score := Run(outcome.directory).record.headline):
                state += f", {score.name} {score.value:.4g} (floor {score.floor:.4g})"
            print_message(f"[{len(ended)}/{total}] {outcome.directory.name}: {state}")
            progress(len(ended), total, stage)

        outcomes = run_sweep(file, scheduler, report, watch)
    print_message(f"See them:  surrogate dashboard {shlex.quote(str(outcomes[0].directory.parent))}")
    if failed := sum(outcome.error is not None for outcome in outcomes):
        raise SurrogateError(f"{failed} of {len(outcomes)} runs failed. Repeat the command to retry only those.")
