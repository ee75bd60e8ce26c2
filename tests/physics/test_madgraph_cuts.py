"""MadGraph's own events must pass each of our cuts, and reach its edge."""

import pytest

from surrogate_core.events import read_events
from surrogate_core.physics.cuts import find_cuts, parse_cuts
from surrogate_core.simulators.simulation import simulate_events


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("process", "settings"),
    [
        ("u u~ > z g g, z > d d~", "ptj=36 etaj=3 ptlund=40"),
        (
            "u u~ > t t~ g g QED=0",
            "pt_min_pdg={6:60} e_max_pdg={6:500} eta_max_pdg={6:1.8} mxx_min_pdg={6:450} ptheavy=150",
        ),
    ],
)
def test_madgraph_events_pass_the_cuts_and_reach_their_edges(process, settings, tmp_path):
    commands = [f"generate {process}", "launch", *(f"set {item.replace('=', ' ')}" for item in settings.split())]
    (tmp_path / "card").write_text("\n".join(commands))
    simulate_events(tmp_path / "card", 400, tmp_path / "events.lhe", seed=5, cores=1)
    events = read_events(tmp_path / "events.lhe")
    cuts = find_cuts(events)
    for name, limit in parse_cuts(settings).items():
        field = "prompt_limits" if name in cuts.prompt_limits else "limits"
        assert getattr(cuts, field)[name] == limit
        tighter = limit * (0.9 if "max" in name or name == "etaj" else 1.1)
        assert not cuts.model_copy(update={field: {name: tighter}}).contains(events).all()
    assert cuts.contains(events).all()
