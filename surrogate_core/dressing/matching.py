"""The clustering scales that MLM and FxFx matching read, and the samples that cannot be matched once generated.

Each outgoing particle has a `ScaleSource`, which is drawn with the rest of its record. Pythia decides whether to match
a parton by exact comparisons of its scale, so every source but `LEARNED` is computed exactly.
"""

from enum import IntEnum
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.dressing.features import MIN_SCALE_GEV
from surrogate_core.dressing.quantities import NAMES, draw_from_quantiles, fit_quantiles
from surrogate_core.events import OUTGOING, Events
from surrogate_core.events.clustering import find_clustering_columns, is_merged
from surrogate_core.physics.kinematics import transverse_momentum
from surrogate_core.physics.species import JET, FinalState, find_distinct_rows, get_kind

FXFX_OFFSET_GEV = 1e-3
MAX_NEGATIVE_FRACTION = 0.05
"""Of a merged NLO sample's cross-section. The matched cross-section of unweighted events can be off by as much."""
MIN_REGRESSION_PARTICLES = 50
TERM_COUNT = 4


class ScaleSource(IntEnum):
    ABSENT = 0
    EVENT_SCALE = 1
    """FxFx: a parton to match."""
    BELOW_EVENT_SCALE = 2
    """FxFx: a parton from an electroweak vertex, which is not matched."""
    COLLIDER_ENERGY = 3
    """MLM: a particle that is not matched."""
    TRANSVERSE_MASS = 4
    """MLM: a parton that was clustered with a beam first."""
    LEARNED = 5


class ScaleRegression(BaseModel, frozen=True):
    """The logarithm of a `LEARNED` scale: linear in `_compute_terms`, plus a residual."""

    coefficients: Annotated[list[float], Field(min_length=TERM_COUNT, max_length=TERM_COUNT)]
    residual_quantiles: Annotated[list[float], Field(min_length=1)]
    bounds: tuple[float, float]

    @classmethod
    def fit(cls, terms: np.ndarray, scales: np.ndarray) -> Self:
        coefficients = np.array([0.0, 1.0, 0.0, 0.0])  # too few values scale with the transverse mass
        if len(scales) >= MIN_REGRESSION_PARTICLES:
            coefficients = np.linalg.lstsq(terms, np.log(scales), rcond=1e-6)[0]
        return cls(
            coefficients=coefficients.tolist(),
            residual_quantiles=fit_quantiles(np.log(scales) - terms @ coefficients),
            bounds=(scales.min(), scales.max()),
        )

    def draw(self, terms: np.ndarray, random: np.random.Generator) -> np.ndarray:
        residuals = draw_from_quantiles(self.residual_quantiles, len(terms), random)
        return np.exp(terms @ self.coefficients + residuals).clip(*self.bounds)


class ClusteringModel(BaseModel, frozen=True):
    """What all final states share."""

    collider_energy: float
    regressions: dict[int, ScaleRegression]
    """By the particle's kind."""

    @classmethod
    def fit(cls, events: Events, states: list[FinalState], scales: np.ndarray, sources: np.ndarray) -> Self:
        """`scales` and `sources` have one value a particle of `events`."""
        terms, event_scale = np.zeros((len(scales), TERM_COUNT)), events.get_column("scale")
        for state in states:
            if (sources[state.positions] == ScaleSource.LEARNED).any():
                terms[state.positions] = _compute_terms(state, event_scale[state.rows])
        kinds, learned = get_kind(events.particles["pdg_id"]), sources == ScaleSource.LEARNED
        masks = {kind: learned & (kinds == kind) for kind in np.unique(kinds[learned]).tolist()}
        unmatched = scales[sources == ScaleSource.COLLIDER_ENERGY]
        return cls(
            collider_energy=unmatched.max(initial=0),
            regressions={kind: ScaleRegression.fit(terms[mask], scales[mask]) for kind, mask in masks.items()},
        )

    def draw(
        self, state: FinalState, sources: np.ndarray, event_scale: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """The scales for `sources`, both with shape (events, outgoing particles)."""
        exact = {
            ScaleSource.EVENT_SCALE: event_scale[:, None],
            ScaleSource.BELOW_EVENT_SCALE: event_scale[:, None] - FXFX_OFFSET_GEV,
            ScaleSource.COLLIDER_ENERGY: np.float64(self.collider_energy),
            ScaleSource.TRANSVERSE_MASS: _compute_transverse_mass(state.momenta),
        }
        scales = np.select([sources == source for source in exact], list(exact.values()), np.nan)
        if (learned := sources == ScaleSource.LEARNED).any():
            terms = _compute_terms(state, event_scale)
            for kind in sorted(self.regressions.keys() & state.kinds):
                mask = learned & np.equal(state.kinds, kind)
                scales[mask] = self.regressions[kind].draw(terms[mask], random)
        return scales


def classify_scales(events: Events, scales: np.ndarray) -> np.ndarray:
    """The `ScaleSource` of each particle. A value that several explain gets the one that explains the most values."""
    energies = events.metadata.beams()[1]
    assert energies is not None
    present = (scales > 0) & (events.particles["status"] == OUTGOING)
    offset = (events.get_column("scale")[events.event_index] - scales) / FXFX_OFFSET_GEV
    matches = {
        ScaleSource.EVENT_SCALE: np.abs(offset) < 0.5,
        ScaleSource.BELOW_EVENT_SCALE: np.abs(offset - 1) <= 0.5,
        ScaleSource.COLLIDER_ENERGY: scales >= 1.999 * np.sqrt(energies[0] * energies[1]),  # Pythia's test
        ScaleSource.TRANSVERSE_MASS: np.isclose(scales, _compute_transverse_mass(events.four_momenta()), rtol=1e-4),
    }
    ranking = sorted(matches, key=lambda source: -(matches[source] & present).sum())
    return np.select([matches[source] for source in ranking], ranking, ScaleSource.LEARNED) * present


def why_not_matchable(events: Events) -> str | None:
    """Why a shower would match generated events differently from `events`, if it would."""
    known = {*NAMES, *find_clustering_columns(events.columns)}
    if unknown := sorted(name for name in events.columns if name.startswith("scales_") and name not in known):
        attribute = unknown[0].removeprefix("scales_")
        return f"the events set shower scales that cannot be generated (`{attribute}` in <scales>)"
    if is_merged(events.metadata) and (fraction := _measure_negative_fraction(events)) > MAX_NEGATIVE_FRACTION:
        return (
            f"regions of net negative weight hold {fraction:.0%} of the cross-section (the limit is "
            f"{MAX_NEGATIVE_FRACTION:.0%}), so jet matching would give unweighted events another cross-section"
        )
    return None


def _measure_negative_fraction(events: Events) -> float:
    """The significantly negative weight in bins of what the veto depends on, as a fraction of the summed weight."""
    weight = events.weight
    if (weight >= 0).all():
        return 0.0
    jets = (events.particles["status"] == OUTGOING) & (get_kind(events.particles["pdg_id"]) == JET)
    event_index = events.event_index[jets]
    octave = np.log2(np.maximum(transverse_momentum(events.four_momenta()[jets]), 1)).astype(np.int64)
    hardest, softest = np.zeros(len(events), np.int64), np.full(len(events), octave.max(initial=0))
    np.maximum.at(hardest, event_index, octave)
    np.minimum.at(softest, event_index, octave)
    born_partons = np.nan_to_num(events.get_column("event_npNLO"), nan=-1).astype(np.int64)
    bins = find_distinct_rows(np.c_[np.bincount(event_index, minlength=len(events)), born_partons, hardest, softest])[1]
    sums, errors = np.bincount(bins, weight), np.sqrt(np.bincount(bins, weight**2))
    return float(-sums[sums < -2 * errors].sum() / max(weight.sum(), 1e-6 * np.abs(weight).sum()))


def _compute_transverse_mass(momenta: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(momenta[..., 0] ** 2 - momenta[..., 3] ** 2))


def _compute_terms(state: FinalState, event_scale: np.ndarray) -> np.ndarray:
    """(events, particles, `TERM_COUNT`): 1, and the logarithms of mT, the smallest kT distance and the event scale."""
    momenta = state.momenta
    pt = np.maximum(transverse_momentum(momenta), MIN_SCALE_GEV)
    # 2 p·q / (pT qT) = 2 (cosh Δy − cos Δφ) for massless partons, which MadGraph uses for ΔR².
    separation = 2 * np.abs((momenta * [1, -1, -1, -1]) @ momenta.mT) / (pt[:, :, None] * pt[:, None])
    distance = np.minimum(pt[:, :, None], pt[:, None]) * np.sqrt(separation)
    is_partner = np.equal(state.kinds, JET) & ~np.eye(len(state.kinds), dtype=bool)
    transverse_mass = _compute_transverse_mass(momenta)
    nearest = np.minimum(np.where(is_partner, distance, np.inf).min(2), transverse_mass)
    values = np.stack(np.broadcast_arrays(np.exp(1), transverse_mass, nearest, event_scale[:, None]), 2)
    return np.log(np.fmax(values, MIN_SCALE_GEV))
