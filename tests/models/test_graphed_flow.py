"""The replayed CUDA graph of a flow against its plain form, for each way of building an event."""

import pytest
import torch

from surrogate_core.models.collider.flow import EventFlow, EventFlowConfig
from surrogate_core.models.collider.graphed_flow import GraphedFlow
from surrogate_core.models.collider.layout import Layout
from surrogate_core.models.collider.peaks import Peak
from surrogate_core.models.collider.symmetries import Symmetries
from surrogate_core.models.collider.topology import Node
from surrogate_core.physics.cuts import Cuts

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:A kernel runs as plain PyTorch")]
LEAVES = tuple(Node(slots=(slot,), form="21") for slot in range(4))
PAIR = Node(
    slots=(2, 3), form="pair", children=LEAVES[2:], peak=Peak(mass=80, half_width=1, height=9, events=9, significance=9)
)
TRIPLE = Node(slots=(1, 2, 3), form="triple", children=(LEAVES[1], PAIR))
SYSTEM = Node(slots=(0, 1, 2, 3), form="system", children=(LEAVES[0], TRIPLE))
LAYOUTS = {
    "jets": {},
    "resonance": {"objects": (*LEAVES[:2], PAIR)},
    "radiating leptons": {"objects": (SYSTEM,), "light_cone": (500, 500), "radiates": True},
    "lepton and hadron": {"light_cone": (None, 55)},
    "unbalanced": {"balanced": False, "masses": {21: 0}},
}


def create_flow(changes):
    defaults = {
        "roles": (21,) * 4,
        "objects": LEAVES,
        "balanced": True,
        "light_cone": (None, None),
        "masses": {21: 0, 5: 0.1},
        "kinds": ((21, 5),) * 4,
        "symmetries": Symmetries(rotation=True, mirror=False, reversal=None),
        "cuts": Cuts(limits={"ptj": 0.5, "drjj": 0.4}),
        "beam_energies": (6500, 6500),
    }
    flow = EventFlow(EventFlowConfig(layout=Layout(**defaults | changes), hidden=16, layers=2))
    torch.nn.init.normal_(flow.density.weights[-1], std=0.03)
    return flow


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_graphed_flow_gives_the_events_of_the_plain_flow(name):
    torch.manual_seed(0)
    flow = create_flow(LAYOUTS[name]).cuda()
    graphed = GraphedFlow(flow)
    mixed_kinds = torch.where(torch.rand(4990, 4, device=flow.device) < 0.5, 21, 5)
    requests = [(flow.sample_latent(count), (21, 21, 5, 21)) for count in (5000, 40_000)]
    requests.append((flow.sample_latent(len(mixed_kinds)), mixed_kinds))
    with torch.inference_mode():
        graphed.generate(*requests[0])
    results = [graphed.generate(*request) for request in requests]
    for request, (momenta, masses, inside) in zip(requests, results, strict=True):
        expected = flow.generate(*request)
        # A rounding difference can change a discrete choice.
        is_close = torch.isclose(momenta, expected.momenta, 1e-3, 0.01, equal_nan=True).flatten(1).all(1)
        assert is_close.float().mean() > 0.995
        assert inside.any() and (inside == expected.inside).float().mean() > 0.999
        torch.testing.assert_close(masses[is_close], expected.masses[is_close], rtol=1e-3, atol=0.01)
