"""Fitting the model of reconstructed events, step by step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from surrogate_core.events import Events
from surrogate_core.events.features import describe_unmodelled, select_features
from surrogate_core.events.metadata import RECONSTRUCTED
from surrogate_core.events.schema import COLLECTION
from surrogate_core.events.spelling import WEIGHT_PREFIX
from surrogate_core.models.collider.config import ColliderConfig
from surrogate_core.models.event_fit import EventFit
from surrogate_core.models.reconstructed import summary
from surrogate_core.models.reconstructed.calibration import calibrate_features
from surrogate_core.models.reconstructed.dataset import Dataset
from surrogate_core.models.reconstructed.inputs import check_reconstructed_input
from surrogate_core.models.reconstructed.model import DRESSING_REFUSAL, ReconstructedModel, ReconstructedSpec
from surrogate_core.models.reconstructed.network import create_rng
from surrogate_core.models.reconstructed.refinement import refine_kinematics
from surrogate_core.models.reconstructed.training import train_features, train_kinematics
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.event_kind import describe_kind

MAX_PURITY_STEPS = 400
CALIBRATION_FACTOR, MAX_CALIBRATION_EVENTS = 3, 120_000
"""The generated events for each of the input's, and in all."""


class ReconstructedFit(EventFit[ReconstructedModel]):
    """`features` names the further columns to model. The constructor finds the structure of the events."""

    kind, model_type = "reconstructed", ReconstructedModel

    def __init__(
        self, events: Events, config: ColliderConfig, stages: Stages, preset: str, features: Sequence[str] = ()
    ) -> None:
        description = describe_kind(events)
        weights = {name: values for name, values in events.columns.items() if name.startswith(WEIGHT_PREFIX)}
        events, unmodelled = select_features(events.outgoing(), features)
        metadata = replace(events.metadata, event_level=RECONSTRUCTED)
        events = replace(events, columns=events.columns | weights, metadata=metadata)
        check_reconstructed_input(events, config)
        super().__init__(events, config, stages, preset)
        self._dressing = {"dressing_refusal": DRESSING_REFUSAL}
        self._notes["kind"] = f"Found {description}."
        if unmodelled := [name for name in unmodelled if name not in weights]:
            self._notes["columns"] = describe_unmodelled(unmodelled)
        steps = min(config.classifier_steps, MAX_PURITY_STEPS)
        self.dataset = Dataset(
            Events.concatenate(self.split), steps, stages.seed_for("structure"), len(self.split.test)
        )
        stages.write_table("cuts", {"cut": summary.describe_cuts(self.dataset.structure)})

    def find_structure(self) -> list[Any]:
        """Record the final states and the resonances, and return the latter."""
        rows = summary.list_resonances(self.dataset)
        self.stages.write_rows("final states", summary.list_final_states(self.dataset))
        self.stages.write_rows("structure", rows)
        if self.dataset.resonances:
            peaks = ", ".join(row["particles and resonances"] for row in rows)
            self._notes["resonances"] = f"Mass peaks, at their median reconstructed masses: {peaks}."
        if overlaps := [overlap.description for overlap in self.dataset.overlaps]:
            self._notes["overlaps"] = f"Overlapping objects: {'; '.join(overlaps)}. The tables count them once."
        return self.dataset.resonances

    def train_flows(self) -> None:
        arguments = self.stages, self.config, self.dataset, len(self.split.training)
        train_kinematics(*arguments)
        spec = ReconstructedSpec(
            has_collections=COLLECTION in self._input.particles,
            has_features=train_features(*arguments),
            file_schema=self._input.metadata.file_schema,
        )
        self.specs = {"flow": spec}
        self.best = "flow"

    def refine(self) -> None:
        """Correct whole events with a classifier and rejection, where that helps on validation events."""
        spec, diagnostics = self._refine_spec(self.specs["flow"], "classifier", uses_test_events=False)
        columns = ("kept", "significance", "efficiency", "cap_bias")
        self.stages.write_rows("refinement", [{"model": spec.kinematics} | {key: diagnostics[key] for key in columns}])
        if diagnostics["kept"]:
            self.specs["refined"], self.best = spec, "refined"
            self.diagnostics["refined"] = {key: diagnostics[key] for key in columns}

    def train_on_all_events(self) -> None:
        previous, scored = self._create_scored_model(self.best).kinematics, self._get_scored_spec(self.best)
        name = train_kinematics(self.stages, self.config, self.dataset, len(self.split.training), previous)
        spec = scored.model_copy(update={"kinematics": name, "classifier": None, "log_caps": []})
        if scored.classifier is not None:
            spec = self._refine_spec(spec, "classifier on all events", uses_test_events=True)[0]
        self._replace_best(self._calibrate_features(spec), is_smooth=False)

    def learn_dressing(self) -> str:
        return f"No Les Houches output: {DRESSING_REFUSAL}."

    def get_notes(self) -> list[str]:
        kind, *others = self._notes.values()
        cross_section = self.create_model(self.best).format_cross_section()
        cuts = "; ".join(summary.describe_cuts(self.dataset.structure))
        ranges = f"Generated objects stay within the input's ranges: {cuts}."
        return [kind, f"Cross-section: {cross_section}.", ranges, *others, self.learn_dressing()]

    def _calibrate_features(self, spec: ReconstructedSpec) -> ReconstructedSpec:
        model = self.create_model(self.best, spec=spec.model_dump())
        if (network := model.features) is None:
            return spec

        def calibrate(stage: Stage) -> dict[int, Any]:
            rng, count = create_rng(), min(CALIBRATION_FACTOR * len(self.dataset.weight), MAX_CALIBRATION_EVENTS)
            weights = calibrate_features(network, self.dataset, model.draw_forest(count, rng), rng, stage.progress)
            return {index: own.model_dump() for index, own in weights.items()}

        weights = self.stages.run("calibrate features", calibrate)
        return ReconstructedSpec.model_validate(spec.model_dump() | {"feature_weights": weights})

    def _refine_spec(
        self, spec: ReconstructedSpec, name: str, uses_test_events: bool
    ) -> tuple[ReconstructedSpec, dict[str, Any]]:
        """`spec` with the classifier `name` if that is kept, and the classifier's diagnostics."""
        network = self.create_model(self.best, spec=spec.model_dump()).kinematics
        split = np.repeat([1, 2, int(uses_test_events)], list(map(len, self.split)))
        diagnostics = refine_kinematics(self.stages, self.config, self.dataset, network, name, split)
        if not diagnostics["kept"]:
            return spec, diagnostics
        options = {key: value for key, value in diagnostics.items() if key in ("log_caps", "uses_relations")}
        return spec.model_copy(update=options | {"classifier": name}), diagnostics
