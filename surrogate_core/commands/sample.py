import os
import time
from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.terminal import parse_count, print_message, progress_bar
from surrogate_core.cores import MAX_THREADS, get_thread_environment


def sample(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's directory, or a saved model.")],
    count: Annotated[
        int, typer.Option("-n", "--events", metavar="N", parser=parse_count, help="How many, at each energy.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Its suffix chooses the format.")],
    seed: Annotated[
        int | None, typer.Option(metavar="S", help="Repeats a sample. [default: a fresh seed, which is printed]")
    ] = None,
    variant: Annotated[str | None, typer.Option(metavar="V", help="[default: the run's best]")] = None,
    energy: Annotated[
        list[float] | None, typer.Option(metavar="GEV", help="A hadronic run's beam energy. May be repeated.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="Only events with, say, 'm_j1_j2>1000'. May be repeated."),
    ] = None,
    no_dress: Annotated[
        bool, typer.Option("--no-dress", help="Only the outgoing momenta, with jets as gluons. This is faster.")
    ] = False,
    threads: Annotated[int | None, typer.Option(min=1, max=MAX_THREADS, help="[default: one a core]")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Sample on this Dask scheduler. FILE is a directory of shards."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Draw events from a finished run or a saved model."""
    os.environ.update(get_thread_environment(threads))
    from surrogate_core.seeds import draw_fresh_seed
    from surrogate_core.studies.loading import get_model_record, open_model_source
    from surrogate_core.studies.sampling import sample_to_file

    started, source = time.monotonic(), open_model_source(run)
    if seed is None and scheduler is not None:
        from surrogate_core.studies.shards import find_interrupted_seed

        seed = find_interrupted_seed(out)
    record, seed = get_model_record(source, variant), draw_fresh_seed() if seed is None else seed
    options: dict = {"seed": seed, "variant": variant, "energies": energy or (), "device": device, "where": where or ()}
    options["dress"] = False if no_dress else None
    with progress_bar("sampling") as progress:
        if scheduler is None:
            written = sample_to_file(source, count, out, overwrite=overwrite, progress=progress, **options)
            destination = str(out)
        else:
            from surrogate_core.studies.shards import sample_shards

            shards = sample_shards(source, count, out, scheduler, overwrite=overwrite, progress=progress, **options)
            written = count * len(energy or [None])
            destination = f"{len(shards)} shard{'s' * (len(shards) > 1)} in {out}"
    seconds = time.monotonic() - started
    print_message(
        f"Wrote {written:,} events (variant '{record.variant}', seed {seed}) to {destination} in {seconds:.1f} s."
    )
    if record.verdict is not None and record.verdict.grade == "poor":
        typer.echo(f"Do not trust this variant. {record.verdict.lines[0]}", err=True)
