"""The two-jet and three-jet studies: ELSA's Figs. 4 to 9."""

from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from surrogate_core.events import Events, bundled_sample, split_events
from surrogate_core.flows.coupling import FlowConfig
from surrogate_core.metrics.two_sample import run_classifier_test
from surrogate_core.models.dressing import describe_dressing, learn_dressing
from surrogate_core.models.elsa.final_state import get_final_state
from surrogate_core.models.elsa.generator import GeneratorConfig
from surrogate_core.models.elsa.model import LatentSample
from surrogate_core.models.elsa.spaces import PhaseSpace
from surrogate_core.models.elsa.spec import VariantSpec
from surrogate_core.models.elsa.training import Dataset, ElsaTrainer
from surrogate_core.physics.kinematics import invariant_mass, transverse_momentum
from surrogate_core.physics.observables import Sample, collider_observables, to_ascii_name
from surrogate_core.runs import Headline, Run, Scores
from surrogate_core.studies.elsa.study import ElsaStudy
from surrogate_core.studies.jets.settings import JetSettings, check_event_count

MAX_STORED_VIOLATIONS = 5000
COORDINATE_BINS = 40


class JetStudy(ElsaStudy[JetSettings]):
    sample_name: ClassVar[str]
    """The bundled sample that stands in for `events`."""

    def __init__(self, out: str | Path | None = None, **parameters: Any) -> None:
        super().__init__(out, **parameters)
        settings = self.settings
        events = self.read(settings.events or bundled_sample(self.sample_name))
        check_event_count(events)
        # From the whole file: a subset's range would cut away part of the file's cross-section.
        self.space = PhaseSpace.from_events(events, settings.s_hat_min)
        if len(events) > settings.most_events:
            order = np.random.default_rng(self.seed_for("subset")).permutation(len(events))
            events = events.subsample(order[: settings.most_events])
        self._split = training, validation, test = split_events(events, settings.seed)
        datasets = self._create_dataset(training), self._create_dataset(validation)
        self.trainer = ElsaTrainer(self.stages, settings, *datasets, self.space, events.metadata)
        self._validation_sample = collider_observables(validation)
        self.comparing = self.compare(test, training[: settings.scored_events], classifier_events=settings.auc_events)

    @property
    def paper_observables(self) -> list[str]:
        """Those of the paper's figures: the three first particles' pT, then the separations of the two softest jets."""
        names = [to_ascii_name(label) for label in self.space.process.labels]
        pairs = list(combinations(names, 2))[-1:]
        return [f"pt_{name}" for name in names[:3]] + [f"{q}_{a}_{b}" for a, b in pairs for q in ("dphi", "deta", "dr")]

    def flow(
        self, name: str, parametrization: str, kind: Literal["affine", "spline"] = "spline", augmented: bool = False
    ) -> Scores:
        """Train and score a coupling flow. An augmented one has as many extra dimensions as features."""
        features = len(self.space.get_parametrization(parametrization).labels)
        flow = FlowConfig(features=features, kind=kind, blocks=self.settings.blocks, hidden=self.settings.hidden)
        config = GeneratorConfig(
            flow=flow, extra_dimensions=features * augmented, initial_scale=0.1 * (augmented or kind == "affine")
        )
        return self._train_flow(name, config, parametrization)

    def finish(self) -> Run:
        """Name the best variant, as scored on validation events, learn flavours and colours, and close the run."""
        best = self.find_best_variant()
        headline = Headline.from_comparison(self.comparing.scorer.record, best)
        assert headline is not None  # `MIN_EVENTS` is enough for the test
        summary = [
            f"The best variant is {self.format_variant(best)}: "
            f"its test AUC is {headline.value:.3f} ± {headline.error:.3f}, and truth's own {headline.floor:.3f}.",
            f"Its events pass: {'; '.join(self.space.cuts.describe()) or 'no cuts'}.",
            describe_dressing(learn_dressing(self.stages, self._split, self.settings.dressing_steps)),
        ]
        if self.writer.record.data["events"].metadata.beams()[1] is None:
            summary.append(
                f"The beam energies are unknown. Events are kept within √s = {self.space.process.sqrt_s:.0f} GeV."
            )
        return self.conclude(best, headline, summary + self.list_failures())

    def observables(self, events: Events) -> Sample:
        return collider_observables(events)

    def inspect_variant(self, name: str, spec: VariantSpec, sample: LatentSample, events: Any, seed: int) -> dict:
        momenta = sample.data[:MAX_STORED_VIOLATIONS].cpu().numpy()
        violations = {
            "pt_imbalance": transverse_momentum(momenta.sum(1)),
            "mass_error": np.abs(invariant_mass(momenta) - self.space.process.masses).max(1),
        }
        diagnostics = {key: float(np.median(values)) for key, values in violations.items()}
        if spec.method == "flow":
            self.writer.write_table(f"violations {name}", {key: v.astype(np.float32) for key, v in violations.items()})
            self._write_coordinates(name, spec.parametrization, sample.data)
        if not sample.columns:  # only independent, unweighted events may be what `surrogate sample` writes by default
            test = run_classifier_test(
                self._validation_sample, collider_observables(events), seed, self.settings.auc_events
            )
            diagnostics |= {"validation_score": test.auc} if test else {}
        return diagnostics

    def count_broken_constraints(self, spec: VariantSpec) -> int:
        coordinates = self.space.get_parametrization(spec.parametrization)
        return (not coordinates.balanced) + (not coordinates.on_shell)

    def _create_dataset(self, events: Events) -> Dataset:
        momenta = torch.from_numpy(get_final_state(events).momenta).to(self.device)
        return Dataset(momenta, torch.from_numpy(events.weight).to(self.device) if np.ptp(events.weight) else None)

    def _write_coordinates(self, name: str, parametrization: str | None, generated: torch.Tensor) -> None:
        """Histograms of the flow's features, for validation events and for generated ones."""
        coordinates, (truth, weight) = self.space.get_parametrization(parametrization), self.trainer.validation
        true_features, generated_features = (coordinates.encode(side).T.cpu().numpy() for side in (truth, generated))
        weights = np.ones(len(truth)) if weight is None else weight.cpu().numpy()
        parts = []
        for label, true_values, generated_values in zip(
            coordinates.labels, true_features, generated_features, strict=True
        ):
            edges = np.histogram_bin_edges(
                true_values, COORDINATE_BINS, tuple(np.quantile(true_values, [0.002, 0.998]))
            )
            parts.append({
                "coordinate": np.full(COORDINATE_BINS, label),
                "low": edges[:-1],
                "high": edges[1:],
                "truth": np.histogram(true_values, edges, weights=weights)[0] / weights.sum(),
                "generated": np.histogram(generated_values, edges)[0] / len(generated_values),
            })  # fmt: skip
        self.writer.write_table(
            f"coordinates {name}", {key: np.concatenate([p[key] for p in parts]) for key in parts[0]}
        )


class TwoJetStudy(JetStudy):
    name = "two_jet"
    sample_name = "w2j"


class ThreeJetStudy(JetStudy):
    name = "three_jet"
    sample_name = "w3j"
