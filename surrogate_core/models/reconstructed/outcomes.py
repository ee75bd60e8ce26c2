"""Drawing a step's outcomes and testing them against the acceptance, for sampling and for training."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_core.models.reconstructed.network import KinematicsNetwork
from surrogate_core.models.reconstructed.steps import Step

BATCH_SIZE = 12_016
"""An odd multiple of 16, as in `parallel.batches`. In smaller batches, the calls' overhead shows."""


class Outcomes(NamedTuple):
    momenta: np.ndarray
    is_accepted: np.ndarray
    is_finite: np.ndarray
    rejected_hidden: Tensor
    """The trunk's output for the rows that are not accepted, which their next draws reuse."""

    def get_hidden(self, rows: np.ndarray) -> Tensor:
        """The trunk's output for `rows`, none of which is accepted."""
        columns = (~self.is_accepted).cumsum()[rows] - 1
        return self.rejected_hidden.index_select(1, torch.from_numpy(columns).to(self.rejected_hidden.device))


def sample_outcomes(
    step: Step, rows: np.ndarray, network: KinematicsNetwork, rng: np.random.Generator, hidden: Tensor | None = None
) -> Outcomes:
    """One outcome for each of `rows`. `hidden` is the trunk's output for them, if it is known."""
    batches, rejected_hidden = [], []
    # A short remainder joins the last batch.
    for start, stop in pairwise([0, *range(BATCH_SIZE, len(rows) - BATCH_SIZE // 2, BATCH_SIZE), len(rows)]):
        batch = step.take(rows[start:stop])
        batch_hidden = network.compute_hidden(batch.compute_features()) if hidden is None else hidden[:, start:stop]
        outcome = batch.sample(network, batch_hidden := batch_hidden.contiguous(), rng)
        is_finite = np.isfinite(outcome[:, 0]).all(0)
        outcome[..., ~is_finite] = 1
        is_accepted = is_finite & (rng.random(len(is_finite), np.float32) < batch.compute_acceptance(outcome))
        batches.append((outcome, is_accepted, is_finite))
        rejected = torch.from_numpy(np.flatnonzero(~is_accepted)).to(batch_hidden.device)
        rejected_hidden.append(batch_hidden.index_select(1, rejected))
    momenta, is_accepted, is_finite = (np.concatenate(column, axis=-1) for column in zip(*batches, strict=True))
    return Outcomes(momenta, is_accepted, is_finite, torch.cat(rejected_hidden, 1))
