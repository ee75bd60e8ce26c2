"""Generate events and cluster their jets. Pythia's own Python runs this, so it imports nothing of ours.

Arguments: the card, the number of events, the seed, and the directory for the results.
"""

import json
import math
import sys
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pythia8

ANTI_KT, VISIBLE, TRUE_MASSES, JET_ID = -1, 2, 2, 21
FIRST_OUTGOING_INDEX = 5
MAX_CONSECUTIVE_FAILURES, MAX_CONSECUTIVE_REJECTIONS = 100, 20_000
PARAMETERS = {"Jets:radius": 0.4, "Jets:pTMin": 25.0, "Jets:etaMax": 4.5, "Jets:nMin": 0.0}
PARAMETERS |= {"Leptons:pTMin": 15.0, "Leptons:etaMax": 2.7, "Leptons:nMin": 0.0}
PARAMETERS |= {"Photons:pTMin": 20.0, "Photons:etaMax": 2.5, "Photons:nMin": 0.0}
FLAGS = ("Output:missingMomentum", "Output:bTag")
GROUPS = {11: "Leptons", 13: "Leptons", 22: "Photons"}


def create_generator(card: str, seed: str) -> Any:
    pythia = pythia8.Pythia("", False)
    for name, default in PARAMETERS.items():
        pythia.settings.addParm(name, default, False, False, 0.0, 0.0)
    for name in FLAGS:
        pythia.settings.addFlag(name, False)
    if not pythia.readFile(card):
        sys.exit("Error: the card has an invalid setting")
    for name in PARAMETERS:
        if pythia.settings.parm(name) < 0 or (name == "Jets:radius" and not pythia.settings.parm(name)):
            sys.exit(f"Error: {name} = {pythia.settings.parm(name):g} must be positive")
    for setting in ("Random:setSeed = on", f"Random:seed = {seed}", "Next:numberCount = 0", "Init:showProcesses = off"):
        pythia.readString(setting)
    for listing in ("LHA", "Info", "Process", "Event"):
        pythia.readString(f"Next:numberShow{listing} = 0")
    if not pythia.init():
        sys.exit("Error: Pythia could not initialise")
    return pythia


def iter_prompt_particles(event: Any) -> Iterator[Any]:
    """The last copies of the products of the hard process, of its resonances and of its τ leptons."""
    pending, index = [], FIRST_OUTGOING_INDEX
    while index < event.size() and event[index].statusAbs() in (22, 23):
        pending.append(index)
        index += 1
    visited = set()
    while pending:
        index = event[pending.pop()].iBotCopyId()
        if index not in visited:
            visited.add(index)
            particle = event[index]
            if not particle.isFinal() and (particle.isResonance() or particle.idAbs() == 15):
                pending += particle.daughterList()
            else:
                yield particle


def select_objects(event: Any, finder: Any, cuts: dict[str, float]) -> tuple[list[tuple], tuple[float, float]] | None:
    """Rows of (id, px, py, pz, mass, b-tag) and the missing momentum, or None if the event fails the selection."""
    rows, b_quarks, missing_px, missing_py = [], [], 0.0, 0.0
    counts = dict.fromkeys(GROUPS.values(), 0)
    for particle in list(iter_prompt_particles(event)):
        if particle.idAbs() == 5:
            b_quarks.append((particle.y(), particle.phi()))
        elif particle.isFinal() and not particle.isVisible():
            missing_px, missing_py = missing_px + particle.px(), missing_py + particle.py()
        elif particle.isFinal() and (group := GROUPS.get(particle.idAbs())):
            if particle.pT() > cuts[f"{group}:pTMin"] and abs(particle.eta()) < cuts[f"{group}:etaMax"]:
                rows.append((particle.id(), particle.px(), particle.py(), particle.pz(), particle.m(), 0))
                counts[group] += 1
            particle.statusNeg()  # excludes it from the jets
    if any(count < cuts[f"{group}:nMin"] for group, count in counts.items()):
        return None
    finder.analyze(event)
    if finder.sizeJet() < cuts["Jets:nMin"]:
        return None
    rows.sort(key=lambda row: -math.hypot(row[1], row[2]))
    for jet in map(finder.p, range(finder.sizeJet())):
        distances = (math.hypot(y - jet.rap(), math.remainder(phi - jet.phi(), math.tau)) for y, phi in b_quarks)
        is_tagged = any(distance < cuts["Jets:radius"] for distance in distances)
        rows.append((JET_ID, jet.px(), jet.py(), jet.pz(), max(jet.mCalc(), 0.0), is_tagged))
    return rows, (missing_px, missing_py)


def generate_events(card: str, event_count: int, seed: str, output_directory: Path) -> None:
    pythia = create_generator(card, seed)
    cuts = {name: pythia.settings.parm(name) for name in PARAMETERS}
    finder = pythia8.SlowJet(
        ANTI_KT, cuts["Jets:radius"], cuts["Jets:pTMin"], cuts["Jets:etaMax"], VISIBLE, TRUE_MASSES
    )
    objects, events = array("d"), array("d")
    accepted_count = failure_count = rejection_count = trial_count = 0
    weight_sum = 0.0
    while accepted_count < event_count:
        if not pythia.next():
            if pythia.infoPython().atEndOfFile():
                sys.exit(f"Error: the Les Houches file ended after {accepted_count:,} accepted events")
            if (failure_count := failure_count + 1) >= MAX_CONSECUTIVE_FAILURES:
                sys.exit(f"Error: {failure_count} consecutive events failed")
            continue
        weight = pythia.infoPython().weight()
        failure_count, trial_count, weight_sum = 0, trial_count + 1, weight_sum + weight
        if not weight or (selected := select_objects(pythia.event, finder, cuts)) is None:
            if (rejection_count := rejection_count + 1) >= MAX_CONSECUTIVE_REJECTIONS:
                sys.exit(f"Error: {rejection_count:,} consecutive events failed the card's nMin and pTMin cuts")
            continue
        rejection_count, accepted_count = 0, accepted_count + 1
        objects.extend(value for row in selected[0] for value in row)
        events.extend((len(selected[0]), weight, *selected[1]))
        if accepted_count % 100 == 0:
            print("accepted 100", flush=True)
    info = pythia.infoPython()
    summary = {
        "version": f"{pythia.settings.parm('Pythia:versionNumber'):.3f}",
        "beam_ids": [info.idA(), info.idB()],
        "beam_energies_gev": [info.eA(), info.eB()],
        "cross_section_pb": 1e9 * info.sigmaGen(),
        "cross_section_error_pb": 1e9 * info.sigmaErr(),
        "trial_count": trial_count,
        "weight_sum": weight_sum,
        "flags": [name for name in FLAGS if pythia.settings.flag(name)],
    }
    (output_directory / "objects").write_bytes(objects.tobytes())
    (output_directory / "events").write_bytes(events.tobytes())
    (output_directory / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    generate_events(sys.argv[1], int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
