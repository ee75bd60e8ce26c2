"""A classifier test of a dresser: true records against learned ones, on the same momenta."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from surrogate_core.dressing.dresser import Dresser
from surrogate_core.dressing.records import RecordReader
from surrogate_core.events import Events
from surrogate_core.metrics.two_sample import MIN_EVENTS, ClassifierTest, run_tree_test
from surrogate_core.physics import kinematics
from surrogate_core.physics.observables import Sample
from surrogate_core.physics.species import FinalState, iter_final_states


def run_record_test(dresser: Dresser, training: Events, test: Events, seed: int) -> ClassifierTest | None:
    """Trees train on `training` and are scored on `test`. None if too few events can be dressed."""
    sides = [events[dresser.mask_dressable(events)] for events in (training, test)]
    if min(map(len, sides)) < MIN_EVENTS:
        return None
    pairs = [measure_pair(side, dresser.dress(side, seed + index)) for index, side in enumerate(sides)]
    return run_tree_test(pairs[0], pairs[1], seed, is_paired=True)


def measure_pair(truth: Events, dressed: Events) -> tuple[Sample, Sample]:
    """Each leg's flavour and colour partner, the resonances and the scale, beside the momenta of `truth`."""
    shared = _tabulate_states(truth, _compute_kinematics)
    ht = np.nansum([column for name, column in shared.items() if name.startswith("pt ")], 0)
    samples = []
    for events in (truth, dressed):
        values = _tabulate_states(events, partial(_read_records, RecordReader(events, [])))
        # At half precision, the rounding of a text format is no difference.
        scale = events.get_column("scale").astype(np.float16).astype(np.float32)
        samples.append(Sample(shared | values | {"scale": scale, "scale / ht": scale / (ht + 1)}, {}, truth.weight))
    return samples[0], samples[1]


def _tabulate_states(events: Events, measure: Callable[[FinalState], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The columns of each (events, columns) array that `measure` returns, with NaN where a final state has fewer."""
    values: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(events), np.nan, np.float32))
    for state in iter_final_states(events):
        for name, block in measure(state).items():
            for index, column in enumerate(block.T):
                values[f"{name} {index}"][state.rows] = column
    return dict(values)


def _compute_kinematics(state: FinalState) -> dict[str, np.ndarray]:
    energy, _, _, pz = state.momenta.sum(1).T
    return {
        "pt": kinematics.transverse_momentum(state.momenta),
        "eta": kinematics.pseudorapidity(state.momenta),
        "light cone": np.column_stack([energy + pz, energy - pz]),
    }


def _read_records(reader: RecordReader, state: FinalState) -> dict[str, np.ndarray]:
    records = reader.read(state)[0]
    resonances = records.resonances.sum(1)
    return {"flavour": records.flavours, "colour partner": records.partners, "resonances": resonances}
