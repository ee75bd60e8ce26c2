"""The state of an event between two emissions, and the features that the network sees of it.

The remainder is everything that has not been emitted yet. Its excitation is its invariant mass above `min_mass`.
"""

import numpy as np

from surrogate_core.flows.sequence.sampling import Columns
from surrogate_core.models.nuclear.config import NuclearConfig
from surrogate_core.models.nuclear.kinematics import TINY, Frame
from surrogate_core.models.nuclear.nuclides import GROUP_COUNT, GROUP_IDS, MEV, PHOTON, NuclideTable

SLOW_KINETIC = 20 * MEV
"""About the energy that separates evaporation from the cascade."""
FAST_KINETIC = 300 * MEV
COUNTER_COUNT = GROUP_COUNT + 4
"""The groups, net strangeness, K⁰S and K⁰L, and slow and fast particles."""
PARTICLE_SUMMARY_SIZE = 6


def describe_beam_energy(config: NuclearConfig, energy: np.ndarray) -> list[np.ndarray]:
    """Its logarithm, and a ramp between each two knots."""
    log_energy, knots = np.log(energy), np.log(config.energies)[:, None]
    return [log_energy, *np.clip((log_energy - knots[:-1]) / np.diff(knots, axis=0), 0, 1)]


def create_state(table: NuclideTable, energy: np.ndarray, four_momentum: np.ndarray) -> Columns:
    """The initial state, from the beam's kinetic `energy` and the total (4, events) `four_momentum`."""
    beam, count = table.config.beam, len(energy)
    beam_features = [energy, *describe_beam_energy(table.config, energy)]
    if (imbalance := table.config.imbalance) is not None:
        beam_features += imbalance.compute_features(four_momentum[0] - beam.total_energy(energy))
    counters = np.zeros((COUNTER_COUNT, count), np.float32)
    counters[GROUP_COUNT] = -table.config.strangeness
    return {
        "four_momentum": np.ascontiguousarray(four_momentum),
        "cell": np.full(count, table.initial_cell),
        "position": np.zeros(count, np.int64),
        "order_key": energy + beam.projectile_mass + 1,  # no kinetic energy reaches it
        "beam": np.array(beam_features, np.float32),
        "counters": counters,
        "kinetic_sums": np.zeros((GROUP_COUNT, count), np.float32),
        "pt_sum": np.zeros(count, np.float32),
        "leading": np.zeros((PARTICLE_SUMMARY_SIZE, count), np.float32),
        "previous": np.zeros((PARTICLE_SUMMARY_SIZE, count), np.float32),
    }


def update_state(
    table: NuclideTable, state: Columns, species: np.ndarray, momenta: np.ndarray, kinetic: np.ndarray
) -> Columns:
    """The state after emitting `species` with (3, events) `momenta`."""
    properties, mass = table.properties.take(species, axis=1), table.mass[species]
    energy, (px, py, pz) = kinetic.astype(np.float32), momenta.astype(np.float32)
    pt_squared = px * px + py * py
    pt, cos_beam = np.sqrt(pt_squared), pz / np.sqrt(pt_squared + pz * pz + TINY)
    summary = np.array([energy / state["beam"][0], np.sqrt(pt), cos_beam, *properties[-3:]])
    counters, four_momentum = state["counters"].copy(), state["four_momentum"].copy()
    counters[:-2] += properties[: GROUP_COUNT + 2]
    counters[-2] += (energy < SLOW_KINETIC) & (mass > 0)
    counters[-1] += energy > FAST_KINETIC
    four_momentum[0] -= kinetic + mass
    four_momentum[1:] -= momenta
    return {
        "four_momentum": four_momentum,
        "cell": table.get_daughter_cell(state["cell"], species),
        "position": state["position"] + 1,
        "order_key": table.compute_order_key(species, kinetic),
        "beam": state["beam"],
        "counters": counters,
        "kinetic_sums": state["kinetic_sums"] + properties[:GROUP_COUNT] * energy,
        "pt_sum": state["pt_sum"] + pt,
        "leading": state["leading"] + summary * (state["position"] == 0),
        "previous": summary,
    }


def compute_features(table: NuclideTable, state: Columns, frame: Frame, excitation: np.ndarray) -> np.ndarray:
    """(features, events) in float32."""
    cell_features = table.cell_features.take(state["cell"], axis=0).T.copy()
    energy_left = (excitation + frame.energy - frame.mass).astype(np.float32)
    columns = excitation, frame.momentum, frame.pt, frame.pz, frame.cos_beam, state["order_key"], state["position"]
    excitation, momentum, pt, pz, cos_beam, order_key, position = np.array(columns, np.float32)
    counters, excitation_mev = state["counters"], np.maximum(excitation, 0) / MEV
    positive = [
        excitation_mev + 0.05,
        excitation_mev + 30,
        order_key + 0.02 * MEV,
        order_key + 5 * MEV,
        momentum + 20 * MEV,
        pt + 50 * MEV,
        position + 1,
        state["pt_sum"] + 0.3,
        np.abs(1 - state["leading"][0]) + 0.01,
    ]
    logs = np.log(np.concatenate([positive, state["kinetic_sums"] + 3 * MEV]))
    # x / (|x| + scale) resolves a threshold at x = 0, and is cheaper than tanh.
    margins = excitation_mev - cell_features[:3]
    light_cone = energy_left - pz
    others = [
        logs[0] - logs[3],
        np.minimum(excitation_mev, 25),
        np.minimum(state["kinetic_sums"][GROUP_IDS.index(PHOTON)], 25 * MEV) / MEV,
        np.sqrt(np.maximum(energy_left, 0) / state["beam"][0] + 1e-6),
        momentum / (energy_left + 0.3),
        light_cone / (np.abs(light_cone) + 0.5),
        pz / (np.abs(pz) + 0.3),
        cos_beam,
        pt / momentum,
        position == 0,
        order_key == 0,
        counters[GROUP_COUNT],
        (counters[GROUP_COUNT] + counters[GROUP_COUNT + 1]) % 2,
    ]
    blocks = [state["beam"][1:], logs, margins / (np.abs(margins) + 5), cell_features, others]
    blocks += [
        np.sqrt(counters[:GROUP_COUNT]),
        np.sqrt(counters[GROUP_COUNT + 1 :]),
        state["leading"],
        state["previous"][1:],
    ]
    return np.concatenate(blocks, dtype=np.float32)
