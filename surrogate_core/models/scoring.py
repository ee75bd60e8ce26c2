"""A comparison with held-out truth, in which scoring a variant is a stage."""

from collections.abc import Callable
from typing import Any

import numpy as np

from surrogate_core.metrics.comparator import KEPT_EVENTS
from surrogate_core.metrics.comparison import FLOOR, MAIN_COMPARISON, Scores
from surrogate_core.metrics.memorization import MemorizationCheck
from surrogate_core.metrics.two_sample import ClassifierTest
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.observables import Sample


class StagedComparison:
    """Scores `floor`, other simulator events, against `truth` at once, and each variant on request.

    `measure(events)` gives the observables. `classifier_events=0` leaves out the AUC. `extra(truth, sample)` gives
    further scores. `training` is more truth for the classifier to train on, and `examine(variant, sample, test)` is
    part of each scoring stage.
    """

    def __init__(
        self,
        stages: Stages,
        measure: Callable[[Any], Sample],
        truth: Any,
        floor: Any,
        group: str = MAIN_COMPARISON,
        *,
        energy: float | None = None,
        trained: bool | None = None,
        classifier_events: int = 100_000,
        kept_events: int = KEPT_EVENTS,
        extra: Callable[[Sample, Sample], dict[str, float]] | None = None,
        training: Any = None,
        examine: Callable[[str, Sample, ClassifierTest | None], None] | None = None,
    ) -> None:
        self._stages, self._measure = stages, measure
        self._create_scorer = lambda: stages.create_comparator(measure(truth), group, energy, trained, kept_events)
        self._classifier_events, self._extra = classifier_events, extra
        self._training, self._examine = training, examine
        self._generators: dict[str, Callable[[Stage], Any]] = {}
        self.scorer = self._create_scorer()
        self.name = self.scorer.record.name
        self.score(FLOOR, lambda _: floor)

    def score(self, variant: str, make: Callable[[Stage], Any]) -> Scores:
        """Score the events that `make(stage)` returns."""
        self._generators[variant] = make
        self._score_with(self._stages.run, variant)
        if variant not in self.scorer.record.variants:  # an earlier process scored it in other observables
            self._score_with(self._stages.rerun, variant)
        return self.scorer.record.variants[variant]

    def rescore(self) -> None:
        """Score every variant again, after the observables have changed."""
        self.scorer = self._create_scorer()
        for variant in self._generators:
            self._score_with(self._stages.rerun, variant)

    def remove(self, variant: str) -> None:
        self.scorer.record.variants.pop(variant, None)
        self._generators.pop(variant, None)

    def _score_with(self, run_stage: Callable[..., None], variant: str) -> None:
        def work(stage: Stage) -> None:
            truth, sample = self.scorer.truth, self._measure(self._generators[variant](stage))
            training = None if self._training is None else self._measure(self._training)
            extra = self._extra(truth, sample) if self._extra else None
            _, test = self.scorer.score(variant, sample, stage.seed, self._classifier_events, training, extra)
            if self._examine:
                self._examine(variant, sample, test)

        run_stage(f"score {variant}" + ("" if self.name == MAIN_COMPARISON else f": {self.name}"), work)


def run_memorization_stage(
    stages: Stages, name: str, variant: str, check: Callable[[Stage], MemorizationCheck]
) -> MemorizationCheck:
    """Run `check` as the stage `name`. Its distances go into the table `closeness`, and not into the result."""

    def work(stage: Stage) -> tuple[float | None, float | None]:
        result = check(stage)
        stages.write_table("closeness", result.to_columns(variant))
        return result.nearer_fraction, result.error

    empty = np.zeros(0), np.zeros(0)
    return MemorizationCheck(empty, empty, *stages.run(name, work) or ())  # format 1 stored no result
