"""The step that draws the missing momentum after the leptons: its size, its transverse mass with them, and its side.

The transverse mass replaces the azimuth, so its quantile map holds the edge that a decay to a neutrino leaves.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit
from torch import Tensor

from surrogate_core.models.reconstructed.momenta import PHI, PT, from_cylindrical, mask_nonzero
from surrogate_core.models.reconstructed.network import CONTEXT_SIZES, Context, Decisions, KinematicsNetwork
from surrogate_core.models.reconstructed.quantiles import QuantileMap
from surrogate_core.models.reconstructed.state import compute_log_pt
from surrogate_core.models.reconstructed.steps import Encoding, Step, decode_angle, encode_angle, to_logit
from surrogate_core.physics.kinematics import wrap_angle


@dataclass(frozen=True, eq=False)
class MissingProduction(Step):
    """The leptons are all objects but jets. In an event without any, this is the first step."""

    def sample(self, network: KinematicsNetwork, hidden: Tensor, rng: np.random.Generator) -> np.ndarray:
        lepton_pt, lepton_phi = self._leptons
        zero = np.zeros_like(lepton_pt)
        pt = self._pt_map.from_latent(network.sample_head("pt", hidden, [zero])).astype(np.float32)
        max_mass, max_probability, context = self._describe_mass_range(pt)
        fraction = expit(network.sample_head("transverse_mass", hidden, context))
        sine = self._mass_map.from_latent(to_logit(fraction * max_probability)) / max_mass
        delta_phi = 2 * np.arcsin(np.minimum(sine, 1))
        sign = 2 * network.sample_head("side", hidden, [context[0], np.cos(delta_phi)]) - 1
        free_phi = rng.uniform(-np.pi, np.pi, len(pt))
        if not self.state.structure.symmetries.rotation:
            free_phi = decode_angle(network.sample_head("phi", hidden, self._get_phi_context(pt)))
        has_mass = (lepton_pt > 0) & mask_nonzero(pt)
        phi = np.where(has_mass, lepton_phi + sign * delta_phi, free_phi).astype(np.float32)
        momenta = from_cylindrical(pt, zero, phi, zero, False)
        momenta[:, has_mass & (max_probability <= self._min_probability)] = np.nan
        return momenta[None]

    def encode(self, network: KinematicsNetwork, outcome: np.ndarray, rng: np.random.Generator) -> Encoding:
        pt, phi, (lepton_pt, lepton_phi) = outcome[0, PT], outcome[0, PHI], self._leptons
        max_mass, max_probability, context = self._describe_mass_range(pt)
        delta_phi, has_mass = wrap_angle(phi - lepton_phi), (lepton_pt > 0) & mask_nonzero(pt)
        probability = expit(self._mass_map.to_latent(max_mass * np.abs(np.sin(delta_phi / 2))))
        has_own_azimuth = ~has_mass & (not self.state.structure.symmetries.rotation)
        decisions: Decisions = {
            "pt": (self._pt_map.to_latent(pt, rng), [np.zeros_like(pt)]),
            "transverse_mass": (np.where(has_mass, to_logit(probability / max_probability), np.nan), context),
            "side": (np.where(has_mass, delta_phi > 0, -1), [context[0], np.cos(delta_phi)]),
            "phi": (np.where(has_own_azimuth, encode_angle(phi), np.nan), self._get_phi_context(pt)),
        }
        return Encoding(self.compute_features(), decisions)

    def compute_features(self) -> np.ndarray:
        lepton_pt, lepton_phi = self._leptons
        recoil_latent = self._pt_map.to_latent(self.state.get_recoil(self.events)[0]) / 2
        own = [recoil_latent, compute_log_pt(lepton_pt), np.sign(lepton_pt), np.zeros_like(lepton_pt)]
        return self.state.compute_features(self.kind, False, self.events, lepton_phi, own)

    @cached_property
    def _leptons(self) -> tuple[np.ndarray, np.ndarray]:
        return self.state.get_lepton_sum(self.events)

    @property
    def _pt_map(self) -> QuantileMap:
        return self.state.structure.kinds[self.kind].leading_pt

    @property
    def _mass_map(self) -> QuantileMap:
        assert self.state.structure.transverse_mass is not None
        return self.state.structure.transverse_mass

    @property
    def _min_probability(self) -> float:
        return float(expit(self._mass_map.latents[0]))

    def _describe_mass_range(self, pt: np.ndarray) -> tuple[np.ndarray, np.ndarray, Context]:
        """The transverse mass at Δφ = π, its distribution function there, and the context of its head."""
        max_mass = 2 * np.sqrt(pt * self._leptons[0]) + 1e-6
        latent = self._mass_map.to_latent(max_mass)
        return max_mass, expit(latent), [compute_log_pt(pt), compute_log_pt(max_mass), latent]

    def _get_phi_context(self, pt: np.ndarray) -> Context:
        return [compute_log_pt(pt), *np.zeros((CONTEXT_SIZES["phi"] - 1, len(pt)))]
