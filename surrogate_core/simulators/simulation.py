"""Events from the real simulators, written to a file."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from surrogate_core.cores import count_cores
from surrogate_core.errors import SurrogateError
from surrogate_core.events import check_output, write_events
from surrogate_core.events.output import check_reconstructed_output
from surrogate_core.seeds import resolve_seed
from surrogate_core.simulators.geant4 import simulate_collisions
from surrogate_core.simulators.geant4_reaction import Mode, Reaction
from surrogate_core.simulators.installation import find_program
from surrogate_core.simulators.madgraph import iter_madgraph_events
from surrogate_core.simulators.madgraph_card import read_card
from surrogate_core.simulators.pythia_jets import find_pythia_card, generate_pythia_events

MAX_EVENTS = 1_000_000_000


def simulate_events(
    process: str | Path,
    count: int,
    out: str | Path,
    *,
    seed: int | None = None,
    energies: Sequence[float] = (),
    projectile: str | None = None,
    target: str | None = None,
    two_body: bool = False,
    elastic: bool = False,
    cores: int | None = None,
    overwrite: bool = False,
    progress: Callable[..., None] = lambda *_: None,
) -> int:
    """Write `count` events of `w2j`, `w3j` or a MadGraph card, or `count` Geant4 collisions at each energy.

    `z-jets`, `ttbar` or a Pythia card give showered events with clustered jets.
    Geant4's processes are `pion-proton`, and `hadron-nucleus` with a `projectile` and a `target`.
    Without `seed`, a fresh one is drawn and printed. The output's provenance records it either way.
    `progress(done, total, stage)` is called as the work advances. Returns the number of events written.
    """
    if not 1 <= count <= MAX_EVENTS:
        raise SurrogateError(f"Ask for 1 to {MAX_EVENTS:,} events, not {count:,}.")
    check_output(out, overwrite)
    cores = cores or count_cores()
    if process in ("pion-proton", "pion_proton", "hadron-nucleus", "hadron_nucleus"):
        reaction = _parse_reaction(str(process), projectile, target, two_body, elastic)
        reaction.check_energies(energies)
        prefix = find_program("geant4")
        chunks = simulate_collisions(prefix, count, energies, resolve_seed(seed), reaction, cores, progress)
    elif energies or projectile or target or two_body or elastic:
        raise SurrogateError(
            "--energy, --projectile, --target, --two-body and --elastic are for pion-proton and hadron-nucleus. "
            "In a MadGraph card, use `set ebeam`, and in a Pythia card `Beams:eCM`."
        )
    elif pythia_card := find_pythia_card(process):
        check_reconstructed_output(out)
        chunks = generate_pythia_events(find_program("pythia"), pythia_card, count, resolve_seed(seed), cores, progress)
    else:
        card, prefix = read_card(process), find_program("madgraph")
        chunks = iter_madgraph_events(prefix, card, count, resolve_seed(seed), cores, progress)
    with closing(chunks):
        return write_events(out, chunks, overwrite)


def _parse_reaction(
    process: str, projectile: str | None, target: str | None, two_body: bool, elastic: bool
) -> Reaction:
    if two_body and elastic:
        raise SurrogateError("--two-body selects inelastic collisions. Give either --two-body or --elastic.")
    mode: Mode = "elastic" if elastic else "two-body" if two_body else "inelastic"
    if process.startswith("pion"):
        if projectile or target:
            raise SurrogateError("pion-proton takes no --projectile or --target. Use the process hadron-nucleus.")
        return Reaction(mode=mode)
    if not projectile or not target:
        raise SurrogateError("hadron-nucleus requires --projectile and --target, as in --projectile pi- --target Fe56.")
    return Reaction.parse(projectile, target, mode)
