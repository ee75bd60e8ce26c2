"""The density of one split: which part leaves a system, and with what mass, recoil and direction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.special import ndtr

from surrogate_core.flows.categorical import select_class
from surrogate_core.flows.elementwise import affine, inverse_affine, standard_normal_log_prob
from surrogate_core.flows.network import Network
from surrogate_core.flows.spline import count_spline_parameters, inverse_spline, spline
from surrogate_core.models.hadronic.config import CollisionConfig, PartTable, Regime, gather_columns
from surrogate_core.models.hadronic.geometry import (
    EPSILON,
    MAX_COORDINATE,
    LineShape,
    compute_recoil_momentum,
    decode_azimuth,
    decode_polar,
)
from surrogate_core.models.hadronic.support import TwoBodySupport
from surrogate_core.models.hadronic.systems import DIRECTION_FEATURES, FEATURE_COUNT

LINE, RECOIL, POLAR, AZIMUTH = range(4)
"""The coordinates, each drawn given those before it."""
MAX_ENERGY_STEPS, LABEL_WIDTH, PART_WIDTH = 20, 4, 10
DENSITY_PARAMETERS = 2 + count_spline_parameters()
MAX_LOGIT = 30.0

CoordinateSource = Callable[[int, Tensor, Tensor | slice], Tensor]
"""Given a coordinate, the parameters of its density and the systems concerned, returns its values."""


class SplitContext(NamedTuple):
    """The networks' inputs for each system, with systems on the last axis."""

    features: Tensor
    counts: Tensor
    labels: Tensor
    mass: Tensor
    total_mass: Tensor


class _Conditioning(NamedTuple):
    inputs: Tensor
    mass: Tensor
    size: Tensor
    min_mass: Tensor


class Split(NamedTuple):
    mass: Tensor
    rest_mass: Tensor
    momentum: tuple[Tensor, Tensor, Tensor, Tensor]
    """The part's four-momentum in the system's rest frame."""


class Splitter(nn.Module):
    """One set of networks serves every split of a regime's events. Each coordinate has an affine map and a spline."""

    step_centres: Tensor
    step_widths: Tensor

    def __init__(self, config: CollisionConfig, regime: Regime) -> None:
        super().__init__()
        self.parts, self.uses_helicity_frame = PartTable(config), config.uses_helicity_frame
        # Smooth steps, spaced as the training energies are, resolve fast changes and still interpolate.
        positions = np.log(config.beam.total_mass(np.array(regime.energies)))
        centres = np.quantile(positions, np.linspace(0, 1, np.clip(len(positions) // 2, 2, MAX_ENERGY_STEPS)))
        widths = np.maximum(np.gradient(centres), max(np.ptp(positions) / len(positions) / 2, 1e-3))
        self.register_buffer("step_centres", torch.tensor(centres[:, None]).float(), persistent=False)
        self.register_buffer("step_widths", torch.tensor(widths[:, None] / 2).float(), persistent=False)
        knot_masses = torch.from_numpy(np.exp(positions)).float()
        self.support = TwoBodySupport(knot_masses, self.parts.null_index) if config.has_bounded_support else None

        hidden, half = regime.hidden, regime.hidden // 2
        self.label_vectors = nn.Parameter(torch.randn(LABEL_WIDTH, self.parts.null_index + 1) / 2)
        self.part_vectors = nn.Parameter(torch.randn(PART_WIDTH, self.parts.null_index) / 2)
        input_count = FEATURE_COUNT + self.parts.kinds + 3 * LABEL_WIDTH + len(centres)
        self.chooser = Network(input_count, self.parts.null_index, half, 2)
        self.line = Network(input_count + PART_WIDTH, DENSITY_PARAMETERS, half, 1)
        self.recoil = Network(input_count + PART_WIDTH + 3, DENSITY_PARAMETERS + half, hidden, regime.layers)
        self.polar = Network(half + 4, DENSITY_PARAMETERS, 2 * hidden // 3, 2)
        direction_count = DIRECTION_FEATURES.stop - DIRECTION_FEATURES.start
        self.azimuth = Network(half + 7 + direction_count, DENSITY_PARAMETERS, half, 1)

    def loss(
        self, features: Tensor, counts: Tensor, labels: Tensor, masses: Tensor, part: Tensor, coordinates: Tensor
    ) -> Tensor:
        """The negative log-likelihood of each split. Splits are on the first axis."""
        context = SplitContext(features.T, counts.T.contiguous().to(features.dtype), labels.T.long(), *masses.T)
        conditioning, part = self._compute_conditioning(context), part.long()
        losses = torch.zeros_like(coordinates.T)

        def record_loss(coordinate: int, raw: Tensor, rows: Tensor | slice) -> Tensor:
            values = coordinates[rows, coordinate]
            scaled, log_scale = affine(values, raw[:2])
            z, log_slope = spline(scaled, raw[2:])
            losses[coordinate, rows] = -standard_normal_log_prob(z) - log_slope - log_scale
            return values

        self._build_split(conditioning, part, record_loss)
        # A single particle has no mass to learn, and a whole event no direction to measure an azimuth from.
        has_recoil = conditioning.size - self.parts.size[part] > 1
        has_azimuth = context.labels[1] != self.parts.null_index
        logits, allowed = self._compute_logits(context, conditioning)
        choice = (logits.exp() * allowed).sum(0).log() - logits.gather(0, part[None])[0]
        line, recoil, polar, azimuth = losses
        return choice + line + recoil * has_recoil + polar + azimuth * has_azimuth

    def generate(self, context: SplitContext, noise: Tensor, part: Tensor | None = None) -> tuple[Tensor, Split]:
        """A split for each system from (5, systems) standard normal `noise`. It is differentiable, given `part`."""
        conditioning = self._compute_conditioning(context)
        if part is None:
            with torch.no_grad():
                logits, allowed = self._compute_logits(context, conditioning)
                if self.support is not None:
                    allowed = allowed * self.support.get_part_mask(context.total_mass)
                part = select_class(ndtr(noise[-1]).clamp(1e-7, 1 - 1e-6), logits, allowed)

        def get_coordinate(coordinate: int, raw: Tensor, rows: Tensor | slice) -> Tensor:
            z = noise[coordinate, rows]
            if coordinate == POLAR and self.support is not None:
                z = self.support.truncate_noise(z, raw, context.total_mass)
            scaled = inverse_spline(z, raw[2:])
            return inverse_affine(scaled, raw[:2]).clamp(-MAX_COORDINATE, MAX_COORDINATE)

        return part, self._build_split(conditioning, part, get_coordinate)

    def _compute_conditioning(self, context: SplitContext) -> _Conditioning:
        steps = (context.total_mass.log() - self.step_centres).div_(self.step_widths).sigmoid_() - 0.5
        labels = [gather_columns(self.label_vectors, row) for row in context.labels]
        inputs = torch.cat([context.features, context.counts, *labels, steps])
        return _Conditioning(inputs, context.mass, context.counts.sum(0), self.parts.sum_masses(context.counts))

    def _compute_logits(self, context: SplitContext, conditioning: _Conditioning) -> tuple[Tensor, Tensor]:
        """The logit of each part, and whether it is allowed. A resonance leaves a particle behind, and holds none."""
        max_size = (conditioning.size - 1) * (context.labels[0] == self.parts.null_index)
        allowed = self.parts.mask_allowed(context.counts, conditioning.mass - conditioning.min_mass, max_size)
        return self.chooser.columns(conditioning.inputs).clamp_(-MAX_LOGIT, MAX_LOGIT), allowed

    def _build_split(self, conditioning: _Conditioning, part: Tensor, get_coordinate: CoordinateSource) -> Split:
        parts, all_rows, vector = self.parts, slice(None), gather_columns(self.part_vectors, part)
        mass = gather_columns(parts.min_mass, part)
        rest_min_mass = (conditioning.min_mass - mass).clamp(min=0)
        resonant = (part >= parts.kinds).nonzero()[:, 0]
        if len(resonant):
            line = LineShape(gather_columns(parts.line, part[resonant]), (conditioning.mass - rest_min_mass)[resonant])
            inputs = torch.cat([gather_columns(rows, resonant) for rows in (conditioning.inputs, vector)])
            mass = mass.index_put((resonant,), line.mass(get_coordinate(LINE, self.line.columns(inputs), resonant)))

        excess_mass = (conditioning.mass - mass - rest_min_mass).clamp(min=EPSILON)
        compound = (conditioning.size - gather_columns(parts.size, part) - 1).clamp(max=1)
        part_features = torch.stack([2 * mass - 1, torch.log(excess_mass + 0.02) / 2, compound])
        outputs = self.recoil.columns(torch.cat([conditioning.inputs, vector, part_features]))
        raw, summary = outputs.tensor_split([DENSITY_PARAMETERS])
        recoil = get_coordinate(RECOIL, raw, all_rows) * compound
        excitation = excess_mass * ndtr(recoil) * compound
        momentum = compute_recoil_momentum(conditioning.mass, mass, excess_mass * (1 + compound * (ndtr(-recoil) - 1)))

        sizes = torch.stack([recoil, momentum, torch.log(momentum + 0.02), torch.log(excitation + 0.05) / 2])
        polar = get_coordinate(POLAR, self.polar.columns(torch.cat([summary, sizes])), all_rows)
        pt, pz = decode_polar(momentum, polar)

        polar_features = torch.stack([polar, 3 * pt, pz / (momentum + 0.02)])
        raw = self.azimuth.columns(torch.cat([summary, sizes, polar_features, conditioning.inputs[DIRECTION_FEATURES]]))
        px, py = decode_azimuth(pt, get_coordinate(AZIMUTH, raw, all_rows))
        return Split(mass, rest_min_mass + excitation, (torch.sqrt(momentum * momentum + mass * mass), px, py, pz))


class Splitters(nn.ModuleList):
    """A splitter for each regime, trained together."""

    def fit_support(self, regime: Tensor, *columns: Tensor) -> None:
        """The arguments are those of `loss`."""
        *_, masses, part, coordinates = columns
        for index, splitter in enumerate(self):
            rows = regime == index
            if isinstance(splitter.support, TwoBodySupport) and rows.any():
                splitter.support.fit(masses[rows, 1], part[rows], coordinates[rows, POLAR])

    def loss(self, regime: Tensor, *columns: Tensor) -> Tensor:
        losses = torch.zeros(len(regime), device=regime.device)
        for index, splitter in enumerate(self):
            if len(rows := (regime == index).nonzero()[:, 0]):
                regime_losses = splitter.loss(*(column.index_select(0, rows) for column in columns))  # type: ignore[operator]
                losses = losses.index_copy(0, rows, regime_losses)
        return losses
