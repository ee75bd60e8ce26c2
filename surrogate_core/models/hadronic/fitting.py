"""The stages that fit and judge the whole-event model. The study runs the same ones, with a run as their cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from surrogate_core.events import Events
from surrogate_core.flows.schedule import Schedule
from surrogate_core.metrics.comparison import ComparisonRecord
from surrogate_core.metrics.memorization import MemorizationCheck, check_memorization
from surrogate_core.metrics.verdict import Verdict, judge_variant
from surrogate_core.models.hadronic.config import CollisionConfig
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.hyperparameters import HadronicConfig
from surrogate_core.models.hadronic.memorization import check_nuclear_memorization
from surrogate_core.models.hadronic.mixture import WholeGenerator
from surrogate_core.models.hadronic.model import HadronicModel
from surrogate_core.models.hadronic.split import (
    EnergySplit,
    find_violations,
    get_beam_energies,
    requires_nuclear_model,
    select_usable,
    split_validation,
    split_whole_events,
)
from surrogate_core.models.hadronic.training import MAX_VALIDATION_EVENTS, fit_collisions
from surrogate_core.models.nuclear.fitting import fit_nuclear
from surrogate_core.models.nuclear.generator import NuclearGenerator
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.scoring import StagedComparison, run_memorization_stage
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_observables import compute_event_observables
from surrogate_core.physics.observables import Sample

WHOLE, KINEMATIC, ELASTIC, MIXED = "whole", "kinematic", "elastic", "mixed"
LEARNING_RATE = 0.012
NUCLEAR_TOLERANCE = 2e-3
"""GeV. The nuclear model reproduces the simulator's own energy imbalance, up to 1 MeV."""


def fit_hadronic_model(
    events: Events, config: HadronicConfig, stages: Stages, preset: str | None = None
) -> HadronicModel:
    """The whole-event model of unweighted fixed-target `events`, with its verdict on held-out ones."""
    split = split_whole_events(
        select_usable(events, "events", config.most_events, stages.seed), None, config, stages.seed
    )
    generator = train_whole_generator(stages, config, split.training)
    comparison = score_pooled_events(stages, partial(StagedComparison, stages, measure_events), generator, split)
    verdict = judge_whole_model(comparison, split, check_generated_events(stages, generator, split), preset)
    record = ModelRecord(
        kind="hadronic",
        variant=WHOLE,
        spec=get_whole_spec(generator),
        metadata=events.metadata,
        seed=stages.seed,
        preset=preset,
        verdict=verdict,
    )
    return HadronicModel(record, stages.modules)


def train_whole_generator(stages: Stages, config: HadronicConfig, events: Events) -> WholeGenerator:
    if not requires_nuclear_model(events):
        return train_generator(stages, config, WHOLE, events)
    order = np.random.default_rng(stages.seed_for("validation", WHOLE)).permutation(len(events))
    subsets = split_validation(Collisions.from_events(events), order, MAX_VALIDATION_EVENTS)
    validation, training = (Collisions.from_events(events[np.sort(rows)]) for rows in subsets)
    return fit_nuclear(stages, WHOLE, training, validation, config.nuclear)


def get_whole_spec(generator: WholeGenerator) -> dict[str, Any]:
    if not isinstance(generator, NuclearGenerator):
        return {"model": WHOLE}
    return {"nuclear": WHOLE} | ({} if generator.refiner is None else {"refiner": generator.refiner.spec.model_dump()})


def train_generator(stages: Stages, config: HadronicConfig, name: str, events: Events) -> CollisionGenerator:
    """`name` is `WHOLE`, or `KINEMATIC` or `ELASTIC` for a smaller generator of two-body events."""
    steps, batch, hidden, layers = config.steps, config.batch, (config.hidden, config.high_energy_hidden), config.layers
    if name != WHOLE:
        steps, batch, hidden, layers = config.two_body_steps, min(batch, 2000), (min(config.hidden, 64),) * 2, 1
    rounds = int(np.clip(steps // 200, 4, 20))
    handover = None if name == ELASTIC else (config.handover_start, config.handover_end)

    def train(stage: Stage) -> None:
        generator = fit_collisions(
            Collisions.from_events(events),
            Schedule(
                steps=steps, batch=batch, learning_rate=LEARNING_RATE, average=0.05, weight_decay=0.01, rounds=rounds
            ),
            hidden=hidden,
            layers=layers,
            handover=handover,
            seed=stage.seed,
            device=stages.device,
            checkpoint=stage.checkpoint,
            progress=stage.progress,
        )
        stages.modules.put(name, generator, generator.config)

    stages.run(f"train {name}", train)
    return stages.modules.get(name, CollisionGenerator, CollisionConfig)


def measure_events(events: Events) -> Sample:
    return compute_event_observables(Collisions.from_events(events))


def score_pooled_events(
    stages: Stages,
    compare: Callable[[Events, Events], StagedComparison],
    generator: WholeGenerator,
    split: EnergySplit,
) -> ComparisonRecord:
    """Score the held-out events of all energies together. `compare(truth, floor)` opens the comparison."""
    truth, floor = split.pool_halves()
    comparing = compare(truth, floor)
    comparing.score(
        WHOLE, lambda _: generator.sample(get_beam_energies(truth), seed=stages.seed_for("generate", "all"))
    )
    return comparing.scorer.record


def check_generated_events(stages: Stages, generator: WholeGenerator, split: EnergySplit) -> MemorizationCheck:
    """Write the tables `closeness` and `conservation`."""

    def check(stage: Stage) -> MemorizationCheck:
        truth = Events.concatenate([events[:500] for events in split.held_out.values()])
        generated = generator.sample(get_beam_energies(truth), seed=stage.seed)
        tolerance = NUCLEAR_TOLERANCE if isinstance(generator, NuclearGenerator) else 1e-3
        violations = find_violations(Collisions.from_events(generated), tolerance)
        rows = [{"law": law, "broken": broken.sum(), "events": len(broken)} for law, broken in violations.items()]
        stages.write_rows("conservation", rows)
        compare = check_nuclear_memorization if isinstance(generator, NuclearGenerator) else check_memorization
        return compare(split.training, truth, generated)

    return run_memorization_stage(stages, "measure closeness", WHOLE, check)


def judge_whole_model(
    comparison: ComparisonRecord, split: EnergySplit, memorization: MemorizationCheck | None, preset: str | None
) -> Verdict:
    weight = split.training.weight
    verdict = judge_variant(comparison, WHOLE, preset=preset, training_weight=weight, memorization=memorization)
    unseen_count = len(split.held_out.keys() - split.trained)
    scope = f"Beam energies in the pooled test events: {len(split.held_out)}, of which {unseen_count} not trained."
    if not unseen_count:
        scope += " Interpolation between the trained energies is not tested."
    return verdict.model_copy(update={"lines": [verdict.lines[0], scope, *verdict.lines[1:]]})
