"""Scale, PDF and other further weights, as learned ratios to the nominal weight.

A network learns features of the kinematics and flavours. The ratios are linear in them, and come from least squares
with the signed nominal weights, so that each is the local mean Σ variation / Σ nominal.
"""

from dataclasses import replace

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from surrogate_core.events import INCOMING, OUTGOING, Events
from surrogate_core.flows.network import Network
from surrogate_core.flows.standardiser import Standardiser
from surrogate_core.physics.observables import collider_observables

PARTON_IDS = (-5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 21, 22)
FLAVOUR_FEATURES = 2 * len(PARTON_IDS) + 3
HIDDEN_UNITS, LAYER_COUNT, BASIS_SIZE = 64, 3, 24
BATCH_SIZE = 20_000


class VariationsConfig(BaseModel, frozen=True):
    labels: dict[str, str]
    """What each weight column stands for."""
    logarithmic: dict[str, bool]
    """The observables that the network sees, and whether through their logarithm."""


class Variations(nn.Module):
    """Index 0 of `coefficients` and `factors` serves events without flavours, and index 1 complete ones."""

    coefficients: Tensor
    factors: Tensor
    limits: Tensor

    def __init__(self, config: VariationsConfig) -> None:
        super().__init__()
        self.config, feature_count = config, 2 * len(config.logarithmic) + FLAVOUR_FEATURES
        self.standardiser = Standardiser(feature_count, self)
        self.network = Network(feature_count, BASIS_SIZE, HIDDEN_UNITS, LAYER_COUNT)
        self.register_buffer("coefficients", torch.zeros(2, BASIS_SIZE + 1, len(config.labels), dtype=torch.float64))
        self.register_buffer("factors", torch.ones(2, len(config.labels), dtype=torch.float64))
        self.register_buffer("limits", torch.zeros(2, len(config.labels), dtype=torch.float64))

    def loss(self, features: Tensor, components: Tensor) -> Tensor:
        """`components` are the principal components of the ratios."""
        return (self.network(self.standardiser.standardise_clamped(features)) - components).square().sum(1)

    def compute_features(self, events: Events, with_flavours: bool) -> Tensor:
        """The flavour features come last, and are zero unless `with_flavours`."""
        names = self.config.logarithmic
        values = np.array(list(collider_observables(events, names).get_columns(names).values()))
        is_logarithmic = np.array(list(names.values()))
        values[is_logarithmic] = np.log1p(np.abs(values[is_logarithmic]))
        is_known = np.isfinite(values)
        flavours = _compute_flavour_features(events) if with_flavours else np.zeros((FLAVOUR_FEATURES, len(events)))
        features = np.concatenate([np.where(is_known, values, 0), is_known, flavours], dtype=np.float32)
        return torch.from_numpy(features).T.to(self.factors.device)

    @torch.no_grad()
    def compute_basis(self, features: Tensor) -> Tensor:
        outputs = self.network(self.standardiser.standardise_clamped(features)).double()
        return torch.cat([outputs, torch.ones_like(outputs[:, :1])], 1)

    def predict_ratios(self, events: Events, with_flavours: bool) -> np.ndarray:
        """(weights, events), within the range of the training events' ratios."""
        ratios, index = np.empty((len(self.config.labels), len(events)), np.float32), int(with_flavours)
        for start in range(0, len(events), BATCH_SIZE):
            basis = self.compute_basis(self.compute_features(events.view(start, start + BATCH_SIZE), with_flavours))
            batch = (basis @ self.coefficients[index]).clamp(*self.limits) * self.factors[index]
            ratios[:, start : start + BATCH_SIZE] = batch.T.cpu().numpy()
        return ratios

    def add_weights(self, events: Events, with_flavours: bool) -> Events:
        """For events with a nominal weight of 1."""
        columns = dict(zip(self.config.labels, self.predict_ratios(events, with_flavours), strict=True))
        return replace(events, columns=events.columns | columns)


def _compute_flavour_features(events: Events) -> np.ndarray:
    """The parton from each beam, the number of outgoing gluons, the scale, and a flag that these are known."""
    ids, status, index = events.particles["pdg_id"], events.particles["status"], events.event_index
    is_forward = events.particles["pz"] > 0
    beam_ids = [
        np.bincount(index, ids * (status == INCOMING) * side, len(events)) for side in (is_forward, ~is_forward)
    ]
    rows = [beam == pdg_id for beam in beam_ids for pdg_id in PARTON_IDS]
    rows += [np.bincount(index, (ids == 21) & (status == OUTGOING), len(events)), np.ones(len(events))]
    return np.array([*rows, np.log1p(np.abs(np.nan_to_num(events.get_column("scale"))))], np.float32)
