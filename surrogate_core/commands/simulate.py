"""`surrogate simulate`"""

from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.terminal import parse_count, print_message, progress_bar
from surrogate_core.errors import SurrogateError


def simulate(
    process: Annotated[
        str | None,
        typer.Argument(help="w2j, w3j, z-jets, ttbar, pion-proton, hadron-nucleus, or a MadGraph or Pythia card."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option("-n", metavar="N", parser=parse_count, help="How many events; for Geant4, at each energy."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Its suffix chooses the format.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="The same seed gives the same events. Default: a fresh one, which is printed.")
    ] = None,
    energy: Annotated[
        list[float] | None,
        typer.Option(
            metavar="GEV", help="The projectile's kinetic energy; repeat for several. Default: 39 from 0.1 to 30 GeV."
        ),
    ] = None,
    projectile: Annotated[
        str | None, typer.Option(metavar="HADRON", help="For hadron-nucleus: p, n, pi+, pi-, K+ or K-.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="ISOTOPE", help="For hadron-nucleus: a natural isotope, such as Fe56.")
    ] = None,
    two_body: Annotated[
        bool, typer.Option("--two-body", help="Only inelastic collisions with two outgoing particles.")
    ] = False,
    elastic: Annotated[bool, typer.Option("--elastic", help="Elastic instead of inelastic collisions.")] = False,
    cores: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    install: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="First install madgraph, geant4 or pythia from conda-forge.")
    ] = None,
) -> None:
    """Make events with MadGraph, Pythia or Geant4."""
    from surrogate_core.seeds import draw_fresh_seed
    from surrogate_core.simulators.installation import install_program
    from surrogate_core.simulators.simulation import simulate_events

    if install is not None:
        print_message(f"{install} is installed in {install_program(install)}.")
        if process is None:
            return
    if process is None or count is None or out is None:
        raise SurrogateError("Give a process, -n and --out, as in `surrogate simulate w2j -n 10000 --out w2j.lhe.gz`.")
    seed = draw_fresh_seed() if seed is None else seed
    with progress_bar("simulate") as progress:
        written = simulate_events(
            process,
            count,
            out,
            seed=seed,
            energies=energy or (),
            projectile=projectile,
            target=target,
            two_body=two_body,
            elastic=elastic,
            cores=cores,
            overwrite=overwrite,
            progress=progress,
        )
    print_message(f"Wrote {written:,} events (seed {seed}) to {out}.")
