"""The steps of `fit`, in the order in which its notebook calls them."""

from typing import Any

from surrogate_core.events import Events, Split, bundled_sample
from surrogate_core.models.collider.distiller import STUDENT
from surrogate_core.models.collider.fitting import ColliderFit
from surrogate_core.models.collider.variation_fitting import STAGE_NAME as VARIATIONS_STAGE
from surrogate_core.models.event_fit import EventFit
from surrogate_core.physics.observables import Sample, collider_observables
from surrogate_core.runs import Headline, Run, Variant
from surrogate_core.studies.fit.choice import create_fit
from surrogate_core.studies.fit.settings import FitSettings
from surrogate_core.studies.study import Study

DESCRIPTIONS = {
    "flow": "The flows alone, inside the cuts.",
    "refined": "The flows, corrected by a classifier and rejection.",
}


class FitStudy(Study[FitSettings]):
    name = "fit"
    fit: EventFit[Any]

    @property
    def best(self) -> str:
        return self.fit.best

    def observables(self, events: Events) -> Sample:
        return collider_observables(events)

    def load(self) -> Split:
        """Read the events, hold some out, and find the cuts in the others."""
        events = self.read(self.settings.events or bundled_sample("w2j"))
        stages = self.writer.record.stages
        if any(stage.startswith("train flow") for stage in stages):  # a run keeps the model that it began with
            self.fit = ColliderFit(events, self.settings, self.stages, self.settings.preset)
        else:
            self.fit = create_fit(events, self.settings, self.stages)
        if isinstance(self.fit, ColliderFit):
            is_refined, is_distilled = (any(key in stage for stage in stages) for key in ("train classifier", STUDENT))
            self.fit.distils = is_distilled or not is_refined
        return self.fit.split

    def find_structure(self) -> list[Any]:
        return self.fit.find_structure()

    def train_flows(self) -> None:
        self.fit.train_flows()
        self._record_variants()

    def refine(self) -> None:
        self.fit.refine()
        self._record_variants()

    def score(self) -> None:
        self.fit.score(self.compare)

    def learn_dressing(self) -> str:
        return self.fit.learn_dressing()

    def finish(self) -> Run:
        """Train on all events, learn any further weights, and close the run with its verdict."""
        self.fit.train_on_all_events()
        if not self.writer.frozen or VARIATIONS_STAGE in self.writer.record.stages:  # format 1 lacks that stage
            self.fit.learn_variations()
        self._record_variants(with_verdicts=True)
        headline = Headline.from_comparison(self.fit.comparing.scorer.record, self.best)
        return self.conclude(self.best, headline, self.fit.get_notes() + self.fit.judge(self.best).lines)

    def _record_variants(self, with_verdicts: bool = False) -> None:
        for name, spec in self.fit.specs.items():
            verdict = self.fit.judge(name) if with_verdicts else None
            variant = Variant(
                description=DESCRIPTIONS[name],
                recipe=spec.model_dump(),
                diagnostics=self.fit.diagnostics.get(name, {}),
                failure="a poor fit" if verdict and verdict.grade == "poor" and name == self.best else None,
                verdict=verdict,
                normalisation=self.fit.create_model(name).metadata.normalisation,
            )
            self.describe(name, variant)
