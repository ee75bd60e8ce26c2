"""The stages that train the two networks."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.models.collider.config import ColliderConfig
from surrogate_core.models.reconstructed.config import FeaturesConfig, KinematicsConfig
from surrogate_core.models.reconstructed.dataset import Dataset
from surrogate_core.models.reconstructed.examples import MAX_REJECTED_DRAWS, compute_event_loss, tabulate_steps
from surrogate_core.models.reconstructed.feature_columns import FeatureColumn
from surrogate_core.models.reconstructed.features import FeatureNetwork
from surrogate_core.models.reconstructed.model import FEATURES_MODULE, KINEMATICS_MODULE
from surrogate_core.models.reconstructed.network import KinematicsNetwork, create_rng
from surrogate_core.models.stages import Stages

LEARNING_RATE, FEATURES_LEARNING_RATE = 0.008, 0.03
DECAY_EPOCHS, MAX_WEIGHT_DECAY = 4.0, 0.3
MAX_BATCH, MIN_STEPS, MAX_ROUNDS = 2000, 300, 14
MAX_ROUND_ROWS, MAX_MONITORED_EVENTS, STATISTICS_EVENTS = 400_000, 10_000, 30_000
CONTINUATION_FRACTION = 0.25
SMALL_HIDDEN_UNITS, SMALL_ROW_COUNT, MAX_SMALL_HEAD_UNITS = 48, 30_000, 30


def create_schedule(max_steps: int, epochs: float, row_count: float, learning_rate: float) -> Schedule:
    """For this effective number of training rows."""
    batch = min(max(250 * round(row_count / 25_000), 250), MAX_BATCH)
    steps = math.ceil(min(max(epochs * row_count / batch, MIN_STEPS), max_steps))
    return Schedule(
        steps=steps,
        batch=batch,
        learning_rate=learning_rate,
        weight_decay=min(batch / (row_count * DECAY_EPOCHS * learning_rate), MAX_WEIGHT_DECAY),
        average=0.08,
        rounds=min(MAX_ROUNDS, 1 + steps // 40),
    )


def choose_hidden_units(config: ColliderConfig, row_count: float, object_count: float) -> int:
    """Events of more objects have more structure. The kernels are fastest where the width is a multiple of 6."""
    width = SMALL_HIDDEN_UNITS if row_count < SMALL_ROW_COUNT else 12 * min(max(round(object_count), 5), 8)
    return config.hidden or width


def train_kinematics(
    stages: Stages,
    config: ColliderConfig,
    dataset: Dataset,
    training_count: int,
    previous: KinematicsNetwork | None = None,
) -> str:
    """Returns the module's name. The first `training_count` events of `dataset` train it, and the next validate it.

    With `previous`, that network's training continues briefly on all events.
    """
    structure, weight = dataset.structure, dataset.weight
    rows_per_event = max(np.maximum(structure.object_counts, 1) @ dataset.counts.mean(1), 0.1)
    row_count = compute_effective_sample_size(weight[:training_count]) * rows_per_event
    schedule = create_schedule(config.steps, config.epochs, row_count, LEARNING_RATE)
    if previous is not None:
        update = {name: math.ceil(getattr(schedule, name) * CONTINUATION_FRACTION) for name in ("steps", "rounds")}
        schedule = schedule.model_copy(update=update | {"learning_rate": LEARNING_RATE / 4, "average": 0.3})
    used_count = training_count if previous is None else len(weight)
    monitors: dict[str, Callable[[], float]] = {}

    def create_examples(network: KinematicsNetwork, event_count: int) -> Examples:
        rng = create_rng()
        events = rng.permutation(used_count)[:event_count]
        forest = dataset.assign(events, rng).reflect(structure.symmetries, rng)
        # The draws of an untrained network would be a poor start, from which the iteration recovers slowly.
        is_trained = bool(network.get_head("pt").network.last.weight.any())
        return tabulate_steps(network, forest, rng, MAX_REJECTED_DRAWS * is_trained).to_examples(weight[events])

    def prepare(network: KinematicsNetwork) -> tuple[Callable[[], Examples], Callable[[], float]]:
        if previous is None:
            network.fit_statistics(create_examples(network, STATISTICS_EVENTS).to(network.standardiser.mean.device))
        else:
            network.load_state_dict(previous.state_dict())
        count, rng = min(dataset.fitted_count - training_count, MAX_MONITORED_EVENTS), create_rng()
        for name, events in (("training", np.arange(count // 2)), ("validation", training_count + np.arange(count))):
            monitors[name] = partial(compute_event_loss, network, dataset.assign(events, rng), weight[events], 0)
        return partial(create_examples, network, _count_round_events(schedule, rows_per_event)), monitors["validation"]

    compositions, shares = dataset.tabulate_compositions(dataset.fitted_count if previous is None else None)
    hidden = choose_hidden_units(config, row_count, rows_per_event)
    network_config = KinematicsConfig(
        structure=structure,
        compositions=compositions,
        shares=shares,
        hidden=hidden,
        head_hidden=max(hidden // 3, min(hidden // 2, MAX_SMALL_HEAD_UNITS), 2),
        learns_anchors=True,
    )
    if previous is not None:
        network_config = previous.kinematics.model_copy(update={"compositions": compositions, "shares": shares})
    name = KINEMATICS_MODULE if previous is None else f"{KINEMATICS_MODULE} on all events"
    network = stages.train(name, KinematicsNetwork, network_config, prepare, schedule, lambda: monitors["training"]())
    if network.kinematics.structure.layout != structure.layout:
        raise SurrogateError(
            "This run's network has other resonances or coordinates than this release finds in the events. "
            "Finish the run with the release that began it, or choose another --out."
        )
    return name


def train_features(stages: Stages, config: ColliderConfig, dataset: Dataset, training_count: int) -> bool:
    """Store the network of the further columns, if the events have any. Returns whether they have."""
    events, structure, weight = dataset.events, dataset.structure, dataset.weight
    types = dataset.leaves.kind[: events.offsets[-1]]
    columns = _fit_columns(dataset, types)
    if not columns:
        return False
    rows_per_event = 1 + len(types) / len(events)
    row_count = compute_effective_sample_size(weight[:training_count]) * rows_per_event
    network_config = FeaturesConfig(
        columns=columns,
        overlaps=[overlap.find_constant_regions(events, columns) for overlap in dataset.overlaps],
        count_ranges=dataset.count_ranges,
        type_count=len(structure.types),
        kind_count=len(structure.kinds),
        hidden=choose_hidden_units(config, row_count, 0),
        uses_relations=True,
    )
    if not any(None in column.constants for column in columns):
        stages.run(
            FEATURES_MODULE,
            lambda _: stages.modules.put(FEATURES_MODULE, FeatureNetwork(network_config), network_config),
        )
        return True
    schedule = create_schedule(config.steps, config.epochs / 2, row_count, FEATURES_LEARNING_RATE)
    schedule = schedule.model_copy(update={"rounds": math.ceil(schedule.rounds / 2)})
    round_events = _count_round_events(schedule, rows_per_event)

    def create_examples(network: FeatureNetwork, start: int, stop: int, count: int) -> Examples:
        rng = create_rng()
        rows = start + np.sort(rng.permutation(stop - start)[:count])
        forest = dataset.leaves.select_events(rows)
        return network.tabulate(structure, forest, events.subsample(rows), weight[rows], rng)

    def prepare(network: FeatureNetwork) -> tuple[Callable[[], Examples], Examples]:
        examples = create_examples(network, 0, training_count, STATISTICS_EVENTS)
        network.fit_statistics(examples.to(network.standardiser.mean.device))
        validation = create_examples(network, training_count, dataset.fitted_count, MAX_MONITORED_EVENTS)
        return partial(create_examples, network, 0, training_count, round_events), validation

    stages.train(FEATURES_MODULE, FeatureNetwork, network_config, prepare, schedule)
    return True


def _fit_columns(dataset: Dataset, types: np.ndarray) -> list[FeatureColumn]:
    events, type_count = dataset.events, len(dataset.structure.types)
    columns = [FeatureColumn.fit(name, events.columns[name], None) for name in events.metadata.event_features or ()]
    for name in (*(events.metadata.object_features or ()), *(overlap.gate for overlap in dataset.overlaps)):
        column = FeatureColumn.fit(name, events.particles[name], types, type_count)
        columns.append(column.fit_edges(events.particles[name], types, dataset.leaves.momenta[:, : len(types)]))
    for overlap in dataset.overlaps:
        gate, rows = [column.name for column in columns].index(overlap.gate), events.particles[overlap.gate] > 0
        for name in overlap.columns:
            columns.append(FeatureColumn.fit(name, events.particles[name][rows], types[rows], type_count, gate))
    return columns


def _count_round_events(schedule: Schedule, rows_per_event: float) -> int:
    return math.ceil(min(schedule.steps * schedule.batch / schedule.rounds, MAX_ROUND_ROWS) / rows_per_event)
