"""The steps that the collider fit and the fit of reconstructed events share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Split, split_events
from surrogate_core.metrics.bias import Calibration, measure_difference_ratios
from surrogate_core.metrics.comparison import FLOOR
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.metrics.memorization import MemorizationCheck, check_memorization
from surrogate_core.metrics.regions import find_discrepancy_regions
from surrogate_core.metrics.tails import check_tails_and_angles
from surrogate_core.metrics.two_sample import ClassifierTest
from surrogate_core.metrics.verdict import Verdict, judge_variant
from surrogate_core.models.base import Model
from surrogate_core.models.collider import variation_fitting
from surrogate_core.models.collider.config import ColliderConfig
from surrogate_core.models.collider.inputs import check_event_count, check_event_kind
from surrogate_core.models.dressing import RECORD_TEST_TABLE
from surrogate_core.models.neural_test import run_neural_test
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.scoring import StagedComparison, run_memorization_stage
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.models.training_events import MAX_TRAINING_EVENTS, TRAINING_TABLE, measure_table, tabulate_events
from surrogate_core.physics.observables import Sample, collider_observables

TEST_FRACTION, MAX_TEST_EVENTS = 0.15, 40_000
VALIDATION_FRACTION, MAX_VALIDATION_EVENTS = 0.08, 25_000
MEMORIZATION_EVENTS, NORMALISATION_EVENTS = 10_000, 200_000
CHUNK_EVENTS, SAMPLING_FRACTION = 25_000, 0.5


class EventFit[FittedModel: Model]:
    """The constructor holds events out. A subclass trains, and puts each variant's spec in `specs`.

    A spec has the fields `calibration` and `variations`, and the model has the attribute `variations`.
    """

    kind: str
    model_type: type[FittedModel]
    comparing: StagedComparison
    best: str

    def __init__(self, events: Events, config: ColliderConfig, stages: Stages, preset: str) -> None:
        check_event_kind(events)
        self.config, self.stages, self.preset = config, stages, preset
        self.specs: dict[str, Any] = {}
        self.diagnostics: dict[str, dict[str, Any]] = {}
        self._scored_specs: dict[str, Any] = {}
        self._input = events
        self._notes: dict[str, str] = {}
        self._dressing: dict[str, Any] = {}
        self._excluded_fraction = 0.0
        if not events.weight.all():  # a selection is often recorded as zero weights, which would hide its edges
            events = events[events.weight != 0]
        if config.most_events and len(events) > config.most_events:
            order = np.random.default_rng(stages.seed_for("subset")).permutation(len(events))
            events = events.subsample(order[: config.most_events])
        check_event_count(events, "The input has")
        validation_fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_EVENTS / len(events))
        test_fraction = min(TEST_FRACTION, MAX_TEST_EVENTS / len(events))
        self.split = split_events(events, stages.seed, validation_fraction, test_fraction)

    def run_steps(self) -> FittedModel:
        """All steps in order, as the notebook of `fit` calls them."""
        self.find_structure()
        self.train_flows()
        self.refine()
        self.score(partial(StagedComparison, self.stages, collider_observables))
        self.learn_dressing()
        self.train_on_all_events()
        self.learn_variations()
        model = self.create_model(self.best, verdict=self.judge(self.best), notes=self.get_notes())
        model.load_training_sample = partial(measure_table, self.stages.read_table(TRAINING_TABLE), model.metadata)
        return model

    def find_structure(self) -> list[Any]:
        raise NotImplementedError

    def train_flows(self) -> None:
        raise NotImplementedError

    def refine(self) -> None:
        """Add a variant that a classifier corrects, if the model has one."""

    def train_on_all_events(self) -> None:
        """After scoring, continue the best variant's training with the held-out events, if the model supports that."""

    def learn_dressing(self) -> str:
        raise NotImplementedError

    def get_notes(self) -> list[str]:
        """What a user should know beside the verdict, a sentence each."""
        raise NotImplementedError

    def score(self, compare: Callable[..., StagedComparison]) -> None:
        """Score each variant on test events. The classifier trains on training events, which makes it stronger."""
        training, _, test = split = self._get_learned_split()
        self._all_weights = np.concatenate([side.weight for side in split])
        self._kept = kept = Events.concatenate([side[:MAX_TRAINING_EVENTS] for side in split])[:MAX_TRAINING_EVENTS]
        self.specs |= self._scored_specs
        self._scored_specs.clear()
        self.stages.write_table(TRAINING_TABLE, tabulate_events(kept))
        size = self.config.scored_events
        floor_size = min(len(training) * 2 // 5, size)
        self.comparing = compare(
            test,
            training[:floor_size],
            classifier_events=size // 2,
            training=training[floor_size : floor_size + size // 2],
            examine=self._examine_variant,
        )
        for variant in self.specs:
            self.comparing.score(variant, partial(self._draw, variant, size))
            self._set_calibration(variant, f"bias {variant}")

        def check_copies(stage: Stage) -> MemorizationCheck:
            return check_memorization(training, test, self._draw(self.best, min(size, MEMORIZATION_EVENTS), stage))

        self._memorization = run_memorization_stage(self.stages, "look for copies", self.best, check_copies)

    def learn_variations(self) -> None:
        """Learn the ratios of the file's further weights to the nominal one, if it has any."""
        split = self._get_learned_split()
        names, incomplete = variation_fitting.find_variation_names(split)
        if incomplete:
            self._notes["incomplete weights"] = (
                f"Left out: {len(incomplete)} further weights that some events lack, such as {incomplete[0]}."
            )
        if not names:
            return
        model: Any = self.create_model(self.best)
        count = min(self.config.scored_events, NORMALISATION_EVENTS)
        model.variations = None

        def draw(seed: int, dress: bool) -> Events:
            return model.sample(count, seed=seed, dress=dress)

        steps, has_flavours = self.config.classifier_steps, model.dressing_refusal is None
        error = variation_fitting.learn_variations(self.stages, split, names, steps, has_flavours, draw)
        for variant, spec in self.specs.items():
            self.specs[variant] = spec.model_copy(update={"variations": variation_fitting.MODULE_NAME})
        self._notes["weights"] = (
            f"Further weights: {len(names)} are learned as ratios to the nominal one. In fifths of the test events by "
            f"their scalar sum of pT, the largest deviation of a ratio is {error:.2%}."
        )

    def judge(self, variant: str) -> Verdict:
        comparison = self.comparing.scorer.record
        has_regions = comparison.variants[variant].auc is not None
        model = self.create_model(variant)
        return judge_variant(
            comparison,
            variant,
            preset=self.preset,
            training_weight=self.split.training.weight,
            final_count=len(self._all_weights) if variant in self._scored_specs else None,
            memorization=self._memorization,
            regions=self.stages.read_table(f"objections {variant}") if has_regions else None,
            checks=self._read_optional_table(f"checks {variant}"),
            neural_auc=self._read_auc(f"neural test {variant}"),
            record_auc=self._read_auc(RECORD_TEST_TABLE),
            calibration=model.calibration,
            cross_section_pb=model.cross_section_pb,
            excluded_fraction=self._excluded_fraction,
        )

    def create_model(self, variant: str, **fields: Any) -> FittedModel:
        """`fields` are further ones of its record."""
        fields = {"spec": self.specs[variant].model_dump()} | self._dressing | fields
        record = ModelRecord(
            kind=self.kind,
            variant=variant,
            metadata=self._input.metadata,
            seed=self.stages.seed,
            preset=self.preset,
            **fields,
        )
        return self.model_type(record, self.stages.modules)

    def _get_scored_spec(self, variant: str) -> Any:
        return self._scored_specs.get(variant, self.specs[variant])

    def _create_scored_model(self, variant: str) -> FittedModel:
        """The variant before any training on the test events. No other model may be scored on them."""
        return self.create_model(variant, spec=self._get_scored_spec(variant).model_dump())

    def _replace_best(self, spec: Any, is_smooth: bool) -> None:
        """Make `spec`, which was trained on all events, the best variant, and measure its bias."""
        variant, table = self.best, f"bias {self.best} on all events"
        self._scored_specs[variant], self.specs[variant] = self._get_scored_spec(variant), spec

        def measure_bias(stage: Stage) -> None:
            events = _draw_events(self.create_model(variant), self.config.scored_events, stage)
            self._write_bias_table(table, collider_observables(events))

        self.stages.run("measure the bias on all events", measure_bias)
        self._set_calibration(variant, table, is_smooth)

    def _write_bias_table(self, name: str, sample: Sample) -> None:
        kept, share = collider_observables(self._kept, ()), len(self._kept) / len(self._all_weights)
        self.stages.write_table(name, measure_difference_ratios(kept, sample, share))

    def _set_calibration(self, variant: str, table_name: str, is_smooth: bool = False) -> None:
        if (table := self._read_optional_table(table_name)) is not None:
            calibration = Calibration(
                event_count=len(self._all_weights),
                effective_count=compute_effective_sample_size(self._all_weights),
                difference_ratios=list(
                    zip(table["fraction"].tolist(), table["difference_ratio"].tolist(), strict=True)
                ),
                is_smooth=is_smooth,
            )
            self.specs[variant] = self.specs[variant].model_copy(update={"calibration": calibration})

    def _get_learned_split(self) -> Split:
        return self.split

    def _draw(self, variant: str, count: int, stage: Stage) -> Events:
        return _draw_events(self._create_scored_model(variant), count, stage)

    def _examine_variant(self, variant: str, sample: Sample, test: ClassifierTest | None) -> None:
        if variant == FLOOR:
            return
        if test is not None:
            self.stages.write_table(f"objections {variant}", find_discrepancy_regions(test))
        self.stages.write_table(f"checks {variant}", check_tails_and_angles(self.comparing.scorer.truth, sample))
        self._write_bias_table(f"bias {variant}", sample)
        truth, seed = self.comparing.scorer.truth, self.stages.seed_for("neural test", variant)
        training = collider_observables(self._get_learned_split().training[: self.config.scored_events // 2], ())
        training = training.select_observables(truth.axes)
        # An observable that a user added cannot be measured here.
        axes = {name: axis for name, axis in truth.axes.items() if np.isfinite(training.values[name]).any()}
        training, truth, sample = (item.select_observables(axes) for item in (training, truth, sample))
        if result := run_neural_test(training, truth, sample, self.config.classifier_steps, seed, self.stages.device):
            self.stages.write_rows(f"neural test {variant}", [{"auc": result[0], "error": result[1]}])

    def _read_auc(self, table_name: str) -> tuple[float, float] | None:
        table = self._read_optional_table(table_name)
        return None if table is None else (float(table["auc"][0]), float(table["error"][0]))

    def _read_optional_table(self, name: str) -> dict[str, np.ndarray] | None:
        """A test may have had too few events, and an earlier version's run lacks some tables of its stages."""
        try:
            return self.stages.read_table(name)
        except (SurrogateError, KeyError):
            return None


def _draw_events(model: Model, count: int, stage: Stage) -> Events:
    """Sampling is reported as the first `SAMPLING_FRACTION` of `stage`, which then measures the events."""
    parts: list[Any] = []
    for start in range(0, count, CHUNK_EVENTS):
        stage.progress(SAMPLING_FRACTION * start, count)
        parts.append(model.draw(min(CHUNK_EVENTS, count - start), stage.seed + start))
    stage.progress(SAMPLING_FRACTION * count, count)
    return Events.concatenate(parts)
