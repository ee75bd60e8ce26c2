"""The toy study: ELSA's Fig. 3 and Table 2."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from surrogate_core.flows.coupling import FlowConfig
from surrogate_core.metrics.divergences import (
    compute_grid_fractions,
    compute_jensen_shannon,
    compute_squared_hellinger,
    compute_total_variation,
)
from surrogate_core.metrics.transport import compute_earth_movers_distance
from surrogate_core.models.chunks import Points
from surrogate_core.models.elsa.generator import GeneratorConfig
from surrogate_core.models.elsa.model import LatentSample
from surrogate_core.models.elsa.spaces import Plane
from surrogate_core.models.elsa.spec import VariantSpec
from surrogate_core.models.elsa.training import Dataset, ElsaTrainer
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.runs import FLOOR, TRUTH, Headline, Run, Scores
from surrogate_core.simulators.toys import TOYS
from surrogate_core.studies.elsa.study import ElsaStudy
from surrogate_core.studies.toys.settings import ToySettings

BINS = 100
LATENT_EDGE = 3.5
VALIDATION_POINTS = 100_000


class ToyStudy(ElsaStudy[ToySettings]):
    name = "toys"

    def __init__(self, out: str | Path | None = None, **parameters: Any) -> None:
        super().__init__(out, **parameters)
        settings = self.settings
        self.toy = TOYS[settings.toy]
        validation, test, self._floor = (
            self._sample_truth(part, settings.scored_events) for part in ("validation", TRUTH, FLOOR)
        )
        training = self._sample_truth("training", settings.training_points)
        datasets = Dataset(training.to(self.device)), Dataset(validation[:VALIDATION_POINTS].to(self.device))
        self.trainer = ElsaTrainer(self.stages, settings, *datasets)
        self._validation_fractions = self._compute_fractions(validation)
        self._write_grid(f"density {TRUTH}", test, self.toy.edge)
        truth, floor = Plane().export(test), Plane().export(self._floor)
        self.comparing = self.compare(
            truth, floor, classifier_events=settings.auc_events, extra=self._compute_distances
        )

    def flow(self, name: str, extra_dimensions: int = 0) -> Scores:
        """Train and score an affine coupling flow, augmented if it has `extra_dimensions`."""
        flow = FlowConfig(features=2, kind="affine", blocks=self.settings.blocks, hidden=self.settings.hidden)
        scale = 0.3 if extra_dimensions else 1.0  # each flow's better start, over several seeds
        return self._train_flow(
            name, GeneratorConfig(flow=flow, extra_dimensions=extra_dimensions, initial_scale=scale)
        )

    def finish(self) -> Run:
        """Name the best variant, as scored on validation points, and close the run."""
        best, scores = self.find_best_variant(), self.comparing.scorer.record.variants
        value, floor = (scores[name].extra["JS"] for name in (best, FLOOR))
        summary = (
            f"The best variant is {self.format_variant(best)}: "
            f"its Jensen–Shannon divergence is {value:.4f}, and truth's own {floor:.4f}."
        )
        return self.conclude(best, Headline(name="JS", value=value, floor=floor), [summary, *self.list_failures()])

    def observables(self, events: Points) -> Sample:
        x, y, edge = events["x"], events["y"], self.toy.edge
        values = {"x": x, "y": y, "radius": np.hypot(x, y), "angle": np.arctan2(y, x)}
        axes = {
            "x": Axis("x", "", -edge, edge),
            "y": Axis("y", "", -edge, edge),
            "radius": Axis("radius", "", 0, edge, bins=70),
            "angle": Axis("angle", "rad", -math.pi, math.pi, bins=64),
        }
        return Sample(values, axes, events.get("weight", np.ones(len(x))), events.get("chain"))

    def inspect_variant(self, name: str, spec: VariantSpec, sample: LatentSample, events: Any, seed: int) -> dict:
        weight = sample.columns.get("weight")
        self._write_grid(f"density {name}", sample.data, self.toy.edge, weight)
        if sample.z.shape[1] == 2:
            self._write_grid(f"latent {name}", sample.z, LATENT_EDGE, weight)
        if sample.columns:  # only independent, unweighted points may be what `surrogate sample` writes by default
            return {}
        return {
            "validation_score": compute_jensen_shannon(self._validation_fractions, self._compute_fractions(sample.data))
        }

    def _sample_truth(self, part: str, count: int) -> torch.Tensor:
        return torch.from_numpy(self.toy.draw(count, np.random.default_rng(self.seed_for("toy", part)))).float()

    def _compute_fractions(self, points: torch.Tensor) -> np.ndarray:
        return compute_grid_fractions(points.cpu().numpy(), self.toy.edge, BINS)

    def _write_grid(self, table: str, points: torch.Tensor, edge: float, weight: np.ndarray | None = None) -> None:
        """Each cell's centre, and its fraction of Σw and of Σw²."""
        x, y = (np.indices((BINS, BINS), np.float32).reshape(2, -1) + 0.5) * (2 * edge / BINS) - edge
        columns = {"x": x, "y": y}
        for name, power in (("share", 1), ("square_share", 2)):
            fractions = compute_grid_fractions(
                points.cpu().numpy(), edge, BINS, None if weight is None else weight**power
            )
            columns[name] = fractions.ravel().astype(np.float32)
        self.writer.write_table(table, columns)

    def _compute_distances(self, truth: Sample, sample: Sample) -> dict[str, float]:
        def compute_fractions(points: Sample, bins: int = BINS) -> np.ndarray:
            return compute_grid_fractions(
                np.c_[points.values["x"], points.values["y"]], self.toy.edge, bins, points.weight
            )

        p, q, bins = compute_fractions(truth), compute_fractions(sample), self.settings.transport_bins
        coarse = compute_fractions(truth, bins), compute_fractions(sample, bins)
        return {
            "EMD": compute_earth_movers_distance(*coarse, 2 * self.toy.edge / bins),
            "V": compute_total_variation(p, q),
            "H²": compute_squared_hellinger(p, q),
            "JS": compute_jensen_shannon(p, q),
            # The floor grows as a sample shrinks, so each is held against truth of its own size.
            "JS/floor": compute_jensen_shannon(p, q)
            / compute_jensen_shannon(p, self._compute_fractions(self._floor[: len(sample)])),
        }
