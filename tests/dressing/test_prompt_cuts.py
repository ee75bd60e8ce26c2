import numpy as np
import pytest

from surrogate_core.dressing import Dresser
from surrogate_core.events import Events, Metadata
from surrogate_core.physics.kinematics import invariant_mass


def generate_events(count):
    """Made-up u ū → Z g with Z → d d̄, in which only the gluon passes a cut on pT."""
    momenta = np.random.default_rng(0).normal(0, 40, (8 * count, 6, 4))
    momenta[:, 5, 1:3] = -momenta[:, 3:5, 1:3].sum(1)
    momenta = momenta[np.hypot(momenta[:, 5, 1], momenta[:, 5, 2]) > 40][:count]
    momenta[..., 0] = np.linalg.norm(momenta[..., 1:], axis=2)
    total, momenta[:, 2] = momenta[:, 3:].sum(1), momenta[:, 3:5].sum(1)
    for index, sign in enumerate((1, -1)):
        momenta[:, index] = np.outer((total[:, 0] + sign * total[:, 3]) / 2, [1, 0, 0, sign])
    metadata = Metadata(sqrt_s_gev=13000, cross_section_pb=1, run_card="40 = ptj\nFalse = cut_decays")
    masses = np.outer(invariant_mass(momenta[:, 2]), [0, 0, 1, 0, 0, 0])
    columns = {"scale": np.full(count, 91.0)}
    events = Events.from_momenta([2, -2, 23, 1, -1, 21], momenta, masses, [-1, -1, 2, 1, 1, 1], columns, metadata)
    rows = {
        "mother1": [0, 0, 1, 3, 3, 1],
        "mother2": [0, 0, 2, 3, 3, 2],
        "color": [501, 0, 0, 503, 0, 501],
        "anticolor": [0, 502, 0, 0, 503, 502],
    }
    events.particles.update({name: np.tile(row, count) for name, row in rows.items()})
    return events


@pytest.mark.parametrize("count", [150, 400], ids=["table", "network"])
def test_the_jet_outside_the_resonance_passes_the_prompt_cut(count):
    events = generate_events(count)
    particles = Dresser.fit(events[:-30], events[-30:], 1).dress(events).particles
    pt, is_outgoing = np.hypot(particles["px"], particles["py"]), particles["status"] == 1
    is_prompt = is_outgoing & (particles["mother1"] == 1)
    assert is_prompt.sum() == count and pt[is_prompt].min() > 40 > pt[is_outgoing].min()
