"""A classifier between truth and generated events, whose logit is the log of their density ratio (ELSA §2.1)."""

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from surrogate_core.flows.network import Activation, Network
from surrogate_core.flows.standardiser import Standardiser
from surrogate_core.flows.training import Examples
from surrogate_core.parallel.batches import CACHED_BATCH, apply_in_batches

SCORING_BATCH = 24_000
"""Without gradients, the network takes its events in tiles anyway."""


class ClassifierConfig(BaseModel, frozen=True):
    features: int
    hidden: int = 96
    layers: int = 3
    activation: Activation = "silu"


class Classifier(nn.Module):
    """Maps (events, features) to log w = log p_truth/p_generated, differentiably. It starts at w = 1."""

    supports_cuda_graph = True

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__()
        self.network = Network(config.features, 1, config.hidden, config.layers, config.activation)
        self.standardiser = Standardiser(config.features, self)

    def forward(self, features: Tensor) -> Tensor:
        size = CACHED_BATCH if torch.is_grad_enabled() else SCORING_BATCH
        limits = {"max_size": size, "min_size": CACHED_BATCH // 3}
        return apply_in_batches(self._compute_logits, features, parameters=self.parameters(), **limits)

    def _compute_logits(self, features: Tensor) -> Tensor:
        return self.network(self.standardiser(features.to(self.standardiser.mean.dtype)))[:, 0]

    def loss(self, features: Tensor, is_truth: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(self(features), is_truth, reduction="none")


def create_labelled_examples(truth: Tensor, generated: Tensor, truth_weight: Tensor | None = None) -> Examples:
    """Both samples' features as examples, with equal total weight on either side whatever their sizes."""
    is_truth, is_generated = torch.ones_like(truth[:, 0]), torch.ones_like(generated[:, 0])
    weights = is_truth if truth_weight is None else truth_weight, is_generated
    label = torch.cat([is_truth, 1 - is_generated]).float()
    weight = torch.cat([(side / side.sum()).float() for side in weights])
    return Examples(torch.cat([truth.float(), generated.float()]), label, weight=weight)
