"""Scores of the elastic model, and the variant that mixes its events with inelastic ones."""

from collections.abc import Callable
from functools import partial
from typing import cast

from surrogate_core.events import Events
from surrogate_core.metrics.verdict import Verdict, judge_variant
from surrogate_core.models.hadronic.fitting import ELASTIC, KINEMATIC, MIXED
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.split import EnergySplit, get_beam_energies, split_in_halves
from surrogate_core.models.scoring import StagedComparison
from surrogate_core.models.stages import Stage
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_observables import measure_momentum_transfer
from surrogate_core.physics.observables import Sample
from surrogate_core.runs import Variant

GROUP = "momentum transfer"
RANGE_KEYS = "lowest energy [GeV]", "highest energy [GeV]"
"""The diagnostics of a variant that hold its energy range."""
_GRADES = "poor", "close", "inconclusive", "good"


def score_momentum_transfer(
    compare: Callable[..., StagedComparison], model: CollisionGenerator, split: EnergySplit, preset: str
) -> Verdict:
    """Compare each held-out energy and then all of them, from which the verdict follows."""

    def measure(events: Events) -> Sample:
        return measure_momentum_transfer(Collisions.from_events(events))

    def generate(truth: Events, stage: Stage) -> Sample:
        return measure(model.sample(get_beam_energies(truth), seed=stage.seed))

    def score(truth: Events, floor: Events, **options: float | bool) -> StagedComparison:
        comparing = compare(measure(truth), measure(floor), GROUP, **options)
        comparing.score(KINEMATIC, partial(generate, truth))
        return comparing

    for energy, events in split.held_out.items():
        score(*split_in_halves(events), auc=False, energy=energy, trained=energy in split.trained)
    pooled = score(*split.pool_halves(), auc=True).scorer.record
    return judge_variant(pooled, KINEMATIC, preset=preset, training_weight=split.training.weight)


def describe_mixture(whole: Variant, elastic: Variant, inelastic_events: Events) -> tuple[Variant | None, str]:
    """The variant `mixed` with the worse of the two verdicts, if it can be made, and a line for the summary."""
    low_key, high_key = RANGE_KEYS
    low = max(cast(float, part.diagnostics[low_key]) for part in (whole, elastic))
    high = min(cast(float, part.diagnostics[high_key]) for part in (whole, elastic))
    spec = whole.recipe or {}
    reasons = {
        "the events record no cross-sections": "cross_section_table" not in spec,
        "`events` has only two-body collisions, a part of the inelastic ones": inelastic_events.counts.max() <= 4,
        "`events` and `elastic_events` share no energy range": low > high,
    }
    line = "" if elastic.verdict is None else f"The variant '{ELASTIC}' has the verdict '{elastic.verdict.grade}'. "
    if reason := next((text for text, applies in reasons.items() if applies), None):
        return None, f"{line}There is no variant '{MIXED}', because {reason}."
    verdicts = [part.verdict for part in (whole, elastic) if part.verdict is not None]
    process = inelastic_events.metadata.process
    variant = Variant(
        description="Elastic and inelastic collisions in the ratio of their cross-sections",
        recipe=spec | {"elastic": ELASTIC, "process": process and f"{process} and elastic"},
        diagnostics={low_key: low, high_key: high},
        verdict=min(verdicts, key=lambda verdict: _GRADES.index(verdict.grade)),
    )
    return variant, f"{line}The variant '{MIXED}' has elastic and inelastic events from {low:g} to {high:g} GeV."
