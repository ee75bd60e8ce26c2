"""Photon isolation and the merging scales, as MadGraph's cuts.f defines them."""

import math
from itertools import combinations, permutations

import numpy as np

from surrogate_core.physics import kinematics
from surrogate_core.physics.cuts.particles import Instances, Particles, list_columns
from surrogate_core.physics.kinematics import Array, mass_squared
from surrogate_core.physics.species import JET, get_kind

MERGING_IDS = "pdgs_for_merging_cut:"
"""The prefix of the parameters that list the PDG ids under `ktdurham` and `ptlund`."""
B_QUARK_MASS = 4.7
"""As fixed in cuts.f."""


def measure_isolation(particles: Particles) -> Instances:
    """Frixione's criterion: the pT within each ΔR ≤ `r0gamma` of a photon, divided by its limit there."""
    radius, exponent, fraction = (particles.parameters[name] for name in ("r0gamma", "xn", "epsgamma"))
    xp = particles.xp
    for is_photon, photon in particles.masks.find_members("a"):
        eta = kinematics.pseudorapidity(particles.centre_of_mass_momenta)
        for groups in ("j", "al") if particles.parameters["isoem"] else ("j",):
            others = [(mask, i) for mask, i in particles.masks.find_members(groups) if i != photon]
            distances = [particles.compute_delta_r(photon, i, eta[:, photon] - eta[:, i]) for _, i in others]
            pts = [particles.where(mask, particles.get_pt(i), 0) for mask, i in others]
            for (mask, _), distance in zip(others, distances, strict=True):
                inner_pt = sum(pt * (other <= distance) for pt, other in zip(pts, distances, strict=True))
                profile = ((1 - xp.cos(distance)) / (1 - math.cos(radius))) ** abs(exponent)
                ratio = inner_pt / (fraction * particles.get_pt(photon) * profile)
                yield is_photon & mask, xp.where(distance <= radius, ratio, 0.0)


def measure_durham_kt(particles: Particles) -> Instances:
    """Durham's kT of each pair with lepton beams. Otherwise the longitudinally invariant kT, to the beam as well."""
    members, xp = _find_merged_particles(particles), particles.xp
    has_lepton_beams = particles.parameters.get("lepton_beams")
    if not has_lepton_beams:
        yield from ((mask, particles.get_pt(i)) for mask, i in members)
    for (first_mask, i), (second_mask, j) in combinations(members, 2):
        if has_lepton_beams:
            a, b = (particles.centre_of_mass_momenta[:, index] for index in (i, j))
            cosine = (a[:, 1:] * b[:, 1:]).sum(1) / ((a[:, 1:] ** 2).sum(1) * (b[:, 1:] ** 2).sum(1)) ** 0.5
            kt = xp.minimum(a[:, 0], b[:, 0]) * abs(2 * (1 - cosine)) ** 0.5
        else:
            first_y, second_y = (kinematics.rapidity(particles.momenta[:, index]) for index in (i, j))
            distance = particles.compute_delta_r(i, j, first_y - second_y) / particles.parameters["dparameter"]
            kt = xp.minimum(particles.get_pt(i), particles.get_pt(j)) * distance
        yield first_mask & second_mask, kt


def measure_lund_pt(particles: Particles) -> Instances:
    """Pythia's evolution pT of each emission that could have made the event, and infinity of one that could not."""
    members, xp, p, kinds = _find_merged_particles(particles), particles.xp, particles.momenta, np.abs(particles.kinds)
    beams = []
    if not particles.parameters.get("lepton_beams"):
        for sign in (1, -1):  # the incoming partons follow from momentum conservation
            energy = (particles.total[:, 0] + sign * particles.total[:, 3]) / 2
            beams.append(xp.stack([energy, 0 * energy, 0 * energy, sign * energy], axis=-1))
    is_dijet = (particles.masks.count("jb") == 2) & (kinds.shape[1] == 2)
    for mask, emitted in members:
        if beams:
            yield mask & is_dijet, particles.get_pt(emitted)
        is_emitted = mask & ~is_dijet & (kinds[:, emitted] < 30)
        for radiator, recoiler in permutations(beams, 2):
            virtuality = -mass_squared(radiator - p[:, emitted])
            z = mass_squared(radiator + recoiler - p[:, emitted]) / mass_squared(radiator + recoiler)
            is_near_threshold = (1 - z) * virtuality <= 4 * B_QUARK_MASS**4
            threshold = particles.where(kinds[:, emitted] == 5, (1 - z) * B_QUARK_MASS**2 * is_near_threshold, 0)
            yield is_emitted, _take_root((1 - z) * virtuality + threshold, (virtuality >= 0) & (z >= 0) & (z <= 1), xp)
        for radiator_mask, index in (member for member in members if member[1] != emitted):
            keeps_mass = ~np.isin(kinds[:, index], (JET, 22)) & (kinds[:, index] != kinds[:, emitted])
            pair = p[:, index], p[:, emitted], particles.where(keeps_mass, mass_squared(p[:, index]), 0)
            for recoiler in beams:
                yield is_emitted & radiator_mask, _compute_final_state_pt(*pair, recoiler, True, xp)
            for recoiler_mask, other in (member for member in members if member[1] not in (emitted, index)):
                yield is_emitted & radiator_mask & recoiler_mask, _compute_final_state_pt(*pair, p[:, other], False, xp)


def _find_merged_particles(particles: Particles) -> list[tuple[np.ndarray, int]]:
    """The particles that the merging scale applies to, in events with a jet or a b quark."""
    ids = [int(name.removeprefix(MERGING_IDS)) for name in particles.parameters if name.startswith(MERGING_IDS)]
    mask = np.logical_or.reduce(
        [particles.masks.select(kind) for kind in get_kind(np.array(ids or [JET, 5, 6])).tolist()]
    )
    return list_columns(mask & (particles.masks.count("jb") > 0)[:, None])


def _compute_final_state_pt(
    radiator: Array, emitted: Array, parent_mass_squared: Array, recoiler: Array, is_incoming: bool, xp: Array
) -> Array:
    pair = radiator + emitted
    virtuality, final_mass_squared = mass_squared(pair), mass_squared(pair + recoiler)
    is_allowed, off_shell = (virtuality >= 0) & (final_mass_squared >= 0), virtuality - parent_mass_squared
    if is_incoming:
        ratio = off_shell / (final_mass_squared - 2 * virtuality + parent_mass_squared)
        recoiler = recoiler * ((1 - ratio) / (1 + ratio))[:, None]
        is_allowed &= abs(ratio) <= 1
    dipole = pair + recoiler
    x1, x2 = (
        2 * (dipole[:, 0] * p[:, 0] - (dipole[:, 1:] * p[:, 1:]).sum(1)) / mass_squared(dipole)
        for p in (radiator, recoiler)
    )
    first, second = mass_squared(radiator), mass_squared(emitted)
    root = abs((virtuality - first - second) ** 2 - 4 * first * second) ** 0.5
    k1, k3 = ((virtuality - root + sign * (second - first)) / (2 * virtuality) for sign in (1, -1))
    z = (x1 / (2 - x2) - k3) / (1 - k1 - k3)
    for fraction in (x1, x2, z):
        is_allowed &= (fraction >= 0) & (fraction <= 1)
    return _take_root(z * (1 - z) * off_shell, is_allowed, xp)


def _take_root(pt_squared: Array, is_allowed: Array, xp: Array) -> Array:
    return xp.where(is_allowed, xp.clip(pt_squared, 0.0, None) ** 0.5, math.inf)
