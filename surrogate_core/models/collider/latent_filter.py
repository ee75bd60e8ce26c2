"""Rejecting latent points that will miss a region, at a few percent of the cost of a pass through the flow."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from surrogate_core.flows.network import Network
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, train
from surrogate_core.models.collider.proposal import GaussianMixture

HIDDEN_UNITS, LAYER_COUNT = 32, 3
SCHEDULE = Schedule(steps=800, batch=750, learning_rate=0.02, weight_decay=0.1, rounds=1)
WEIGHT_QUANTILE, PROBABILITY_QUANTILE, PROBABILITY_MARGIN = 0.9995, 0.01, 10
HOLDOUT_PERIOD, MIN_VALIDATION_POINTS = 4, 1000
"""With fewer held-out points in the region, the quantiles are uncertain and get a proportionally larger margin."""
MIN_ACCEPTANCE, INSIDE_OVERSAMPLING, BATCH_SIZE = 2e-3, 5, 50_000


class LatentClassifier(nn.Module):
    """The constructor trains it on (points, classes) `probabilities`, with torch's random state."""

    def __init__(self, points: Tensor, probabilities: Tensor) -> None:
        super().__init__()
        with torch.inference_mode(False), torch.enable_grad():
            self.network = Network(points.shape[1], probabilities.shape[1], HIDDEN_UNITS, LAYER_COUNT)
            train(self, Examples(points, probabilities), lambda: 0.0, SCHEDULE)

    def loss(self, points: Tensor, probabilities: Tensor) -> Tensor:
        return cross_entropy(self.network(points), probabilities, reduction="none")

    @torch.no_grad()
    def predict_probabilities(self, points: Tensor, power: float = 1.0) -> Tensor:
        """Shape (points, classes). They are raised to `power`, and normalised again."""
        return (power * self.network.columns(points.T.contiguous())).softmax(0).T


class FilteredProposal:
    """Weighted standard normal points. Those that lead into the region almost all have the weight 1."""

    def __init__(self, mixture: GaussianMixture, points: Tensor, region_weight: Tensor) -> None:
        """`points` are from `mixture`, and `region_weight` is their contribution to the region's cross-section."""
        is_inside, mixture_weight = region_weight > 0, mixture.compute_weight(points)
        is_held_out = is_inside.cumsum(0) % HOLDOUT_PERIOD == 0
        training, validation = is_inside & ~is_held_out, is_inside & is_held_out

        def get_quantile(values: Tensor, level: float) -> float:
            return float(np.quantile(values, level, weights=region_weight[validation], method="inverted_cdf"))

        # Squared weights move the components to where the weights are largest, which lowers the cap.
        self._mixture = GaussianMixture.fit(points[training], mixture_weight[training].square())
        self._cap = get_quantile(self._mixture.compute_weight(points[validation]), WEIGHT_QUANTILE)
        rates = mixture_weight.clamp(max=self._cap).sqrt() * torch.where(is_inside, INSIDE_OVERSAMPLING, 1)
        rows = torch.multinomial(rates * ~validation, 3 * len(points), replacement=True)
        self._classifier = LatentClassifier(points[rows], torch.eye(2)[is_inside[rows].long()])
        probability = self._classifier.predict_probabilities(points[validation])[:, 1]
        self._threshold = max(get_quantile(probability, PROBABILITY_QUANTILE) / PROBABILITY_MARGIN, 1e-30)
        self._min_margin = max(MIN_VALIDATION_POINTS / len(probability), 1)

    def sample(self, min_count: int, margin: float) -> tuple[Tensor, Tensor]:
        """At least `min_count` points, and their weights. Both rejections are loosened by the factor `margin`."""
        margin *= self._min_margin
        mixture, cap = self._mixture, self._cap * margin
        if cap > 1:  # the standard normal itself needs fewer points
            mixture, cap = GaussianMixture.create_standard_normal(mixture.dimension), 1.0
        parts: list[Tensor] = []
        weights: list[Tensor] = []
        while sum(map(len, parts)) < min_count:
            points = mixture.sample(BATCH_SIZE)
            probability = self._classifier.predict_probabilities(points)[:, 1]
            acceptance = (margin * (probability / self._threshold).clamp_min(MIN_ACCEPTANCE)).clamp(max=1)
            rows = (torch.rand_like(acceptance) < acceptance).nonzero()[:, 0]
            ratio = mixture.compute_weight(points[rows]) / cap
            is_kept = torch.rand_like(ratio) < ratio
            parts.append(points[rows[is_kept]])
            weights.append((ratio.clamp_min(1) / acceptance[rows])[is_kept])
        return torch.cat(parts), torch.cat(weights)
