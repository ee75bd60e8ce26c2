"""Shower a Les Houches file and find its jets. Pythia's own Python runs this, so it imports nothing of ours.

Arguments: the file, the most events to take, the file for the results, and then Pythia settings.
"""

import json
import sys
from pathlib import Path

import pythia8

ANTI_KT, RADIUS, MIN_PT, MAX_ETA, VISIBLE = -1, 0.4, 30.0, 5.0, 2

source, most, results, *settings = sys.argv[1:]
pythia = pythia8.Pythia("", False)
for setting in ["Beams:frameType = 4", f"Beams:LHEF = {source}", "Next:numberCount = 0", *settings]:
    if not pythia.readString(setting):
        sys.exit(f"Error: Pythia does not know the setting {setting!r}")
if not pythia.init():
    sys.exit("Error: Pythia could not start on this file")

finder = pythia8.SlowJet(ANTI_KT, RADIUS, MIN_PT, MAX_ETA, VISIBLE)
jets: list[list[float]] = []
weights, failed = [], 0
while len(jets) + failed < int(most):
    if pythia.next():
        finder.analyze(pythia.event)
        jets.append([finder.pT(index) for index in range(finder.sizeJet())])
        weights.append(pythia.infoPython().weight())
    elif pythia.infoPython().atEndOfFile():
        break
    else:
        failed += 1
    if (len(jets) + failed) % 100 == 0:
        print("showered", len(jets) + failed, flush=True)
pythia.stat()
picobarns = 1e9 * pythia.infoPython().sigmaGen()
Path(results).write_text(
    json.dumps({"jet_pt": jets, "weights": weights, "failed": failed, "cross_section_pb": picobarns})
)
