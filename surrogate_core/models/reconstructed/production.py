"""The step that draws a root: an object, a system or the missing momentum.

Its azimuth is relative to the recoil against the earlier roots, and the network sees the pT that would balance them.
The net pT of an event is therefore the residual of its last root in these coordinates.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit
from torch import Tensor

from surrogate_core.models.reconstructed.anchors import MAX_ANCHORS, Anchors
from surrogate_core.models.reconstructed.config import Kind
from surrogate_core.models.reconstructed.momenta import ETA, MASS, PHI, PT, compute_arcsinh, from_cylindrical, set_mass
from surrogate_core.models.reconstructed.network import Context, Decisions, KinematicsNetwork
from surrogate_core.models.reconstructed.quantiles import QuantileMap
from surrogate_core.models.reconstructed.state import Neighbours, compute_log_pt
from surrogate_core.models.reconstructed.steps import Encoding, Step, decode_angle, encode_angle, to_logit

MAX_HINT, MAX_ISOLATION = 8.0, 1.5


@dataclass(frozen=True, eq=False)
class Production(Step):
    rank: int
    """Among the roots of its kind, by falling pT."""

    def sample(self, network: KinematicsNetwork, hidden: Tensor, rng: np.random.Generator) -> np.ndarray:
        spec = self._spec
        mass_latent = eta = np.zeros(len(self.events), np.float32)
        mass = mass_latent + np.float32(spec.mass.median)
        if spec.role == "system":
            mass_latent = network.sample_head("system_mass", hidden)
            mass = spec.mass.from_latent(mass_latent).astype(np.float32)
        pt = self._decode_pt(network.sample_head("pt", hidden, [mass_latent]))
        if spec.role != "missing":
            eta_latent = network.sample_head("eta", hidden, self._get_eta_context(pt, mass_latent))
            eta = spec.eta.from_latent(eta_latent).astype(np.float32)
        phi = rng.random(len(pt), np.float32) * np.float32(2 * np.pi)
        if not self._has_uniform_azimuth.all():
            delta_phi = decode_angle(network.sample_head("phi", hidden, self._get_phi_context(pt, eta)))
            phi = np.where(self._has_uniform_azimuth, phi, self._recoil[1] + delta_phi)
        if self._has_anchors:
            anchors, log_pt = self._get_anchors(network), compute_log_pt(pt)
            components = network.sample_head("anchor", hidden, [log_pt], anchors.get_allowed_components())
            if len(rows := np.flatnonzero(components > 0)):
                slopes = network.compute_anchor_slopes(hidden, log_pt, rows)
                eta[rows], phi[rows] = anchors.sample_directions(rows, components[rows], slopes, rng)
        momenta = from_cylindrical(pt, eta, phi, mass, spec.role == "system")
        if spec.role == "object" and not spec.mass.is_constant:
            mass = spec.mass.from_latent(network.sample_head("mass", hidden, self._get_mass_context(momenta)))
            set_mass(momenta, mass)
        return momenta[None]

    def encode(self, network: KinematicsNetwork, outcome: np.ndarray, rng: np.random.Generator) -> Encoding:
        (momenta,), spec, features = outcome, self._spec, self.compute_features()
        pt, eta, mass_latent = momenta[PT], momenta[ETA], np.zeros(len(self.events))
        decisions: Decisions = {}
        if spec.role == "system":
            mass_latent = spec.mass.to_latent(momenta[MASS], rng)
            decisions["system_mass"] = mass_latent, ()
        elif spec.role == "object" and not spec.mass.is_constant:
            decisions["mass"] = spec.mass.to_latent(momenta[MASS], rng), self._get_mass_context(momenta)
        decisions["pt"] = self._encode_pt(pt, rng), [mass_latent]
        eta_latent, phi_latent = spec.eta.to_latent(eta), encode_angle(momenta[PHI] - self._recoil[1])
        if spec.role != "missing":
            decisions["eta"] = eta_latent, self._get_eta_context(pt, mass_latent)
        decisions["phi"] = np.where(self._has_uniform_azimuth, np.nan, phi_latent), self._get_phi_context(pt, eta)
        if not self._has_anchors:
            return Encoding(features, decisions)
        jacobian = spec.eta.compute_slope(eta_latent) * 2 * np.pi * expit(phi_latent) * expit(-phi_latent)
        anchors = self._get_anchors(network)
        is_in_range = (eta >= spec.eta.values[0]) & (eta <= spec.eta.values[-1])
        context = np.column_stack([compute_log_pt(pt), is_in_range]).astype(np.float32)
        table = anchors.create_table(momenta, np.maximum(jacobian, 1e-9))
        return Encoding(features, decisions, (context, anchors.get_allowed_components(), table))

    def _get_anchors(self, network: KinematicsNetwork) -> Anchors:
        structure = self.state.structure
        group = structure.types[self.kind].group
        if not network.kinematics.learns_anchors:
            return Anchors(self.neighbours, group, self._recoil[1], np.inf)
        neighbours = Neighbours(*(values[:MAX_ANCHORS] for values in self.neighbours))
        return Anchors(neighbours, group, self._recoil[1], structure.acceptance.get_separation_range(group))

    @property
    def _spec(self) -> Kind:
        return self.state.structure.kinds[self.kind]

    @property
    def _has_anchors(self) -> bool:
        return self._spec.role == "object" and len(self.neighbours.pt) > 0

    @cached_property
    def _has_uniform_azimuth(self) -> np.ndarray:
        """The events in which nothing has set a direction yet."""
        return (self._recoil[0] == 0) & self.state.structure.symmetries.rotation

    @property
    def _pt_map(self) -> QuantileMap:
        return self._spec.subleading_pt if self.rank else self._spec.leading_pt

    @cached_property
    def _recoil(self) -> tuple[np.ndarray, np.ndarray]:
        return self.state.get_recoil(self.events)

    @cached_property
    def _max_probability(self) -> np.ndarray:
        """The distribution function at the previous root's pT, which bounds this one's."""
        return expit(self._pt_map.to_latent(self.state.previous_pt[self.events]))

    def _encode_pt(self, pt: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        latent = self._pt_map.to_latent(pt, rng)
        return to_logit(expit(latent) / self._max_probability) if self.rank else latent

    def _decode_pt(self, latent: np.ndarray) -> np.ndarray:
        latent = to_logit(expit(latent) * self._max_probability) if self.rank else latent
        return self._pt_map.from_latent(latent).astype(np.float32)

    def compute_features(self) -> np.ndarray:
        recoil_pt, azimuth = self._recoil
        hint = self._encode_pt(recoil_pt).clip(-MAX_HINT, MAX_HINT) / 2
        zero = np.zeros_like(recoil_pt)
        previous = compute_log_pt(self.state.previous_pt[self.events]) if self.rank else zero
        excess = np.tanh(compute_log_pt(recoil_pt) - previous) if self.rank else zero
        return self.state.compute_features(self.kind, False, self.events, azimuth, [hint, previous, excess, zero])

    def _get_eta_context(self, pt: np.ndarray, mass_latent: np.ndarray) -> Context:
        log_pt = compute_log_pt(pt)
        return [log_pt, log_pt - compute_log_pt(self._recoil[0]), mass_latent]

    def _get_phi_context(self, pt: np.ndarray, eta: np.ndarray) -> Context:
        recoil_pt = self._recoil[0]
        # The angle at which the net pT grows to about twice its minimum.
        width = np.log((np.abs(pt - recoil_pt) + 5) / np.sqrt((pt + 5) * (recoil_pt + 5)))
        return [*self._get_eta_context(pt, eta), np.abs(eta), width, compute_arcsinh((pt - recoil_pt) / 10)]

    def _get_mass_context(self, momenta: np.ndarray) -> Context:
        (recoil_pt, azimuth), pt = self._recoil, momenta[PT]
        isolation = self.neighbours.compute_delta_r(momenta).min(0, initial=MAX_ISOLATION)
        delta_phi = momenta[PHI] - azimuth
        residuals = recoil_pt * np.cos(delta_phi) - pt, np.abs(recoil_pt * np.sin(delta_phi))
        context = [np.log(pt), momenta[ETA], np.abs(momenta[ETA]), isolation]
        return context + [compute_arcsinh(residual / 10) for residual in residuals]
