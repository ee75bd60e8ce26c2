"""The steps of `exact`, in the order in which its notebook calls them."""

from contextlib import closing
from functools import cache

import numpy as np
import torch

from surrogate_core.events import Events, write_events
from surrogate_core.metrics.tails import check_tails_and_angles
from surrogate_core.metrics.verdict import judge_variant
from surrogate_core.models.exact.channel import create_channels
from surrogate_core.models.exact.consistency import check_reference_events, compare_cross_sections, compare_flavors
from surrogate_core.models.exact.fitting import ExactFit
from surrogate_core.models.exact.model import ExactModel, load_theory
from surrogate_core.models.exact.reference import draw_analytic_events
from surrogate_core.models.exact.spec import ExactSpec, Source
from surrogate_core.models.exact.weight_comparison import DESCRIPTIONS, compare_weights
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.stages import Stage
from surrogate_core.physics.observables import Sample, collider_observables
from surrogate_core.runs import Headline, Run, Variant
from surrogate_core.simulators.installation import find_program
from surrogate_core.simulators.leading_order.run_settings import check_metadata
from surrogate_core.simulators.madgraph import iter_madgraph_events
from surrogate_core.studies.exact.settings import ExactSettings
from surrogate_core.studies.study import Study

VARIANT, REFERENCE_FILE, CHECKS_TABLE = "exact", "reference.parquet", "checks exact"
SPLIT_FRACTIONS = np.array([0.6, 0.75])
"""The indices, as fractions, that split the reference into test events, the floor and the classifier's training set."""
ADVICE = {
    "inconclusive": "For a conclusive test, use a reference of at least 5,000 events. Training does not affect it.",
    "close": "Training does not affect this test. MadGraph can undersample a tail: to check one, put its cut in the "
    "card, and compare the cross-section of `surrogate simulate` with `surrogate yields RUN --where CUT`.",
}
DESCRIPTION = "The proposal's events, unweighted against the true matrix element."


class ExactStudy(Study[ExactSettings]):
    name = "exact"
    reference: Events
    fit: ExactFit
    model: ExactModel

    @property
    def source(self) -> Source:
        return "analytic" if self.settings.is_analytic else "madgraph"

    def observables(self, events: Events) -> Sample:
        return collider_observables(events)

    def load(self) -> Events:
        """Generate or read the reference events, and build the integrand that their cards define."""
        settings = self.settings
        settings.check_programs()
        given = self.read(settings.events) if settings.events else None
        if given is not None and not settings.card:
            self.reference = given
        else:
            self.stage("generate the reference events", self._write_reference)
            self.reference = self.read(self.path / REFERENCE_FILE, "reference")
        metadata = self.reference.metadata
        if not settings.is_analytic:
            check_metadata(metadata)
        self.stage("build the matrix element", lambda _: len(load_theory(self.source, metadata).elements.subprocesses))
        theory = load_theory(self.source, metadata)
        channels = create_channels(theory)
        check_reference_events(theory, self.reference)
        self.fit = ExactFit(channels, self.reference if given is None else given, settings, self.stages)
        self.stages.write_table("cuts", {"cut": channels[0].integrand.cuts.describe(origins=False)})
        return self.reference

    def start_proposal(self) -> None:
        self.fit.start()

    def train_proposal(self) -> None:
        self.fit.train()

    def calibrate(self) -> ExactModel:
        """Find the cross-section and the maximum weights."""
        metadata, channels = self.reference.metadata, self.fit.calibrate()
        spec = ExactSpec(source=self.source, metadata=metadata, has_t_channel_widths=False, channels=channels)
        record = ModelRecord(
            kind="exact",
            variant=VARIANT,
            spec=spec.model_dump(mode="json"),
            metadata=spec.metadata,
            seed=self.settings.seed,
            preset=self.settings.preset,
        )
        self.model = ExactModel(record, self.stages.modules)
        rows = [
            {"channel": channel.label, "terms": len(channel.state.terms)} | item.calibration.model_dump()
            for channel, item in zip(self.model.channels, spec.channels, strict=True)
        ]
        self.stages.write_table("channels", {name: [row[name] for row in rows] for name in rows[0]})
        normalisation = self.model.metadata.normalisation
        self.describe(VARIANT, Variant(description=DESCRIPTION, recipe=record.spec, normalisation=normalisation))
        return self.model

    def compare_weights(self) -> None:
        """Store the true weights of the largest channel, and a classifier's estimate of them."""
        for name, diagnostics in compare_weights(self.fit.get_largest_member(), self.stages).items():
            self.describe(name, Variant(description=DESCRIPTIONS[name], diagnostics=diagnostics))

    def score(self) -> None:
        """Compare with the reference events. Exact events do not depend on those that started their proposal."""
        reference, seed = self.reference, self.seed_for("scored events") % 2**32
        order = np.random.default_rng(seed).permutation(len(reference))
        test, floor, training = map(reference.subsample, np.split(order, (SPLIT_FRACTIONS * len(order)).astype(int)))
        sample_events = cache(lambda: self.model.sample(self.settings.scored_events, seed=seed))
        self.comparison = self.compare(test, floor, training=training)
        self.comparison.score(VARIANT, lambda _: sample_events())

        def run_checks(_: Stage) -> tuple[str, str | None]:
            checks = check_tails_and_angles(self.comparison.scorer.truth, self.measure(sample_events()))
            self.stages.write_table(CHECKS_TABLE, checks)
            return compare_flavors(sample_events(), reference)

        self._flavor_comparison = self.stage("check tails and flavours", run_checks)

    def finish(self) -> Run:
        """Close the run with its verdict."""
        record = self.comparison.scorer.record
        comparison, failure = compare_cross_sections(self.model.metadata, self.reference.metadata)
        flavor_text, flavor_failure = self._flavor_comparison
        failure, variant = failure or flavor_failure, self.writer.record.variants[VARIANT]
        checks, cross_section_pb = self.stages.read_table(CHECKS_TABLE), self.model.cross_section_pb
        verdict = judge_variant(record, VARIANT, checks=checks, cross_section_pb=cross_section_pb, failure=failure)
        lines = [*verdict.lines, *filter(None, [flavor_text, ADVICE.get(verdict.grade)])]
        verdict = verdict.model_copy(update={"lines": lines})
        self.describe(VARIANT, variant.model_copy(update={"verdict": verdict, "failure": failure}))
        calibrations = [item.calibration for item in self.model.spec.channels]
        total = sum(item.cross_section_pb for item in calibrations)
        evaluations = sum(item.cross_section_pb * item.evaluations_per_event for item in calibrations) / total
        summary = [
            f"Cross-section: {self.model.format_cross_section()}. {comparison}".strip(),
            f"Unweighting efficiency: {self.model.efficiency:.1%}. Matrix elements an event: {evaluations:.2f}.",
            *(f"Left out: {member.channel.label}, of which no point passed the cuts." for member in self.fit.closed),
        ]
        return self.conclude(VARIANT, Headline.from_comparison(record, VARIANT), summary + verdict.lines)

    def _write_reference(self, stage: Stage) -> None:
        path, count, card = self.path / REFERENCE_FILE, self.settings.reference_events, self.settings.read_card()
        if card is None:
            write_events(path, draw_analytic_events(count, stage.seed), overwrite=True)
            return

        def report(done: int, total: int | None, _: str) -> None:
            stage.progress(done, total or 1)

        chunks = iter_madgraph_events(
            find_program("madgraph"), card, count, stage.seed, torch.get_num_threads(), report
        )
        with closing(chunks):
            write_events(path, chunks, overwrite=True)
