"""The shift and scale that give a network's input features zero mean and unit standard deviation."""

from typing import Any

import torch
from torch import Tensor, nn

MIN_STD = 1e-4
"""A feature with a smaller standard deviation counts as constant."""
MAX_DEVIATION = 8.0


class Standardiser(nn.Module):
    """Features have shape (events, features). `owner` is the module that stores this one as `standardiser`."""

    mean: Tensor
    std: Tensor

    def __init__(self, feature_count: int, owner: nn.Module) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("std", torch.ones(feature_count))
        owner.register_load_state_dict_pre_hook(_migrate_format_1)

    def fit(self, features: Tensor, constant_std: float = 1.0) -> None:
        """Estimate `mean` and `std`. Constant features get `constant_std`."""
        std = features.std(0, correction=min(len(features) - 1, 1))
        self.mean.copy_(features.mean(0))
        self.std.copy_(torch.where(std > MIN_STD, std, constant_std))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std

    def inverse(self, standardised: Tensor) -> Tensor:
        return standardised * self.std + self.mean

    def standardise_clamped(self, features: Tensor, start: int = 0) -> Tensor:
        """Standardise the features from index `start` on, clamp them to ±`MAX_DEVIATION`, and replace NaN by 0."""
        columns = slice(start, start + features.shape[1])
        return ((features - self.mean[columns]) / self.std[columns]).nan_to_num_().clamp_(-MAX_DEVIATION, MAX_DEVIATION)


def _migrate_format_1(_owner: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Format 1 stores both buffers on the owner, under other names."""
    for stored, name in (("mean", "mean"), ("centre", "mean"), ("spread", "std")):
        if prefix + stored in state:
            state[f"{prefix}standardiser.{name}"] = state.pop(prefix + stored).flatten()
