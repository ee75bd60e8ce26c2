"""A further column of the objects or the events, and its encoding for the network."""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.models.reconstructed.momenta import ETA, PT
from surrogate_core.models.reconstructed.quantiles import QuantileMap

MAX_CLASSES = 32
MIN_ATOM_FRACTION, MIN_ATOM_CONTRAST = 0.003, 10
"""A code is a class of its own if it is this common, and this many times as common as each neighbouring code."""
MIN_MISSING_OBJECTS = 25
"""A column is constant in a region only if this many objects there would otherwise have another code."""
LOW_ATOM_SCORE = -1 / 3


class FeatureWeights(BaseModel, frozen=True):
    """A factor on the probability of an object's value, in bins of its pT and of the value's score.

    A score above `tag_edge` is a tag. It has a further factor for each number of earlier tags in its event.
    """

    pt_edges: list[float]
    score_edges: list[float]
    log_weights: list[list[float]]
    tag_edge: float = 1.0
    tag_log_weights: list[float] = Field([0.0], min_length=1)
    """The last also applies to all larger numbers."""

    def get_weights(self, pt: np.ndarray, scores: np.ndarray, tag_counts: np.ndarray) -> np.ndarray:
        cells = np.searchsorted(self.pt_edges, pt), np.searchsorted(self.score_edges, scores)
        tag_weights = np.exp(self.tag_log_weights).take(tag_counts, mode="clip")
        return np.exp(self.log_weights)[cells] * np.where(scores > self.tag_edge, tag_weights, 1)


class FeatureColumn(BaseModel, frozen=True):
    """A column is handled as codes: float64 values, with `nan_code` for NaN. An event counts as an object of type 0."""

    name: str
    dtype: str
    is_per_object: bool
    constants: list[float | None]
    """For each object type its code, or None if that varies."""
    classes: list[float] = []
    """The codes of a column that has few, or else its point masses."""
    quantiles: QuantileMap | None = None
    """Of the other codes, which together are one further class."""
    nan_code: float
    is_integral: bool
    gate: int | None = None
    """The index of a column that must be positive for this one to have a value."""
    edges: tuple[float, float] = (0.0, 0.0)
    """The pT and the |η| at which the column changes most abruptly, such as the end of a tracker."""
    low_pt_code: tuple[float, float] | None = None
    """A pT below which every object has one code, and that code."""
    forward_code: tuple[float, float] | None = None
    """An |η| above which every object has one code, and that code."""

    @classmethod
    def fit(
        cls, name: str, values: np.ndarray, types: np.ndarray | None, type_count: int = 1, gate: int | None = None
    ) -> Self:
        """`types` is that of each object, or None for a column of the events."""
        finite = values[np.isfinite(values)].astype(float)
        nan_code = 2 * min(finite.min(initial=0), -1)
        codes, index = np.nan_to_num(values.astype(float), nan=nan_code), np.zeros(len(values), int)
        index = index if types is None else types
        distinct = [np.unique(codes[index == kind]) for kind in range(type_count)]
        constants = [own.sum() if len(own) <= 1 else None for own in distinct]
        varying = codes[np.array([constant is None for constant in constants])[index]]
        classes, counts = np.unique(varying, return_counts=True)
        if not (is_discrete := len(classes) <= MAX_CLASSES):
            neighbours = np.maximum(np.r_[counts[1:], 0], np.r_[0, counts[:-1]])
            classes = classes[counts >= np.maximum(MIN_ATOM_FRACTION * len(varying), MIN_ATOM_CONTRAST * neighbours)]
        continuous = varying[~np.isin(varying, classes)]
        return cls(
            name=name,
            dtype=values.dtype.name,
            is_per_object=types is not None,
            constants=constants,
            classes=classes.tolist(),
            quantiles=None if is_discrete else QuantileMap.fit(continuous, has_atoms=True, has_edges=True),
            nan_code=nan_code,
            gate=gate,
            is_integral=bool((finite == finite.round()).all()),
        )

    def fit_edges(self, values: np.ndarray, types: np.ndarray, momenta: np.ndarray) -> Self:
        """Each edge is the threshold that explains most of the scores' variance."""
        rows, edges = np.flatnonzero(np.isnan(self.get_constants(types))), []
        if len(rows) < 2:
            return self
        codes, pt, abs_eta = self.to_codes(values[rows]), momenta[PT, rows], np.abs(momenta[ETA, rows])
        scores, counts = self.compute_scores(codes), np.arange(1, len(rows))
        for coordinate in (pt, abs_eta):
            order = coordinate.argsort()
            gain = (scores[order] - scores.mean()).cumsum()[:-1] ** 2 / (counts * counts[::-1])
            edges.append(float(coordinate[order[gain.argmax() :][:2]].mean()))
        regions = {"low_pt_code": (pt, pt.argsort()), "forward_code": (abs_eta, abs_eta.argsort()[::-1])}
        update = {name: _find_constant_end(own[order], codes[order]) for name, (own, order) in regions.items()}
        return self.model_copy(update=update | {"edges": tuple(edges)})

    def get_fixed_codes(self, types: np.ndarray, momenta: np.ndarray) -> np.ndarray:
        """As `get_constants`, and also in the regions of pT and η where the code is fixed."""
        constants = self.get_constants(types)
        return np.where(np.isnan(constants), self.get_region_codes(momenta), constants)

    def get_region_codes(self, momenta: np.ndarray) -> np.ndarray:
        """NaN outside the regions where the code is fixed."""
        codes = np.full(momenta.shape[1], np.nan)
        if self.forward_code is not None:
            codes[np.abs(momenta[ETA]) > self.forward_code[0]] = self.forward_code[1]
        if self.low_pt_code is not None:
            codes[momenta[PT] < self.low_pt_code[0]] = self.low_pt_code[1]
        return codes

    def get_constants(self, types: np.ndarray) -> np.ndarray:
        """NaN where the code varies."""
        return np.array(self.constants, float)[types]

    def to_codes(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values.astype(float), nan=self.nan_code)

    def from_codes(self, codes: np.ndarray) -> np.ndarray:
        # No valid code is below `nan_code / 2`.
        return np.where(codes < self.nan_code / 2, np.nan, codes).astype(self.dtype)

    def encode(self, codes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The index of each code's class, and its latent value, which is NaN unless the class is the further one."""
        is_class = np.isin(codes, self.classes)
        indices = np.where(is_class, np.searchsorted(self.classes, codes), len(self.classes))
        latents = np.nan if self.quantiles is None else self.quantiles.to_latent(codes, rng)
        return indices, np.where(is_class, np.nan, latents)

    def decode(self, indices: np.ndarray, latents: np.ndarray) -> np.ndarray:
        codes = np.array([*self.classes, np.nan])[indices]
        if self.quantiles is None:
            return codes
        values = self.quantiles.from_latent(latents)
        return np.where(np.isnan(codes), values.round() if self.is_integral else values, codes)

    def compute_scores(self, codes: np.ndarray) -> np.ndarray:
        """Inputs for later decisions. They lie in [0, 1], except for a point mass below all other codes."""
        if self.quantiles is None:
            return np.searchsorted(self.classes, codes) / max(len(self.classes) - 1, 1)
        scores = (1 + np.tanh(self.quantiles.to_latent(codes) / 3)) / 2
        return np.where(np.isin(codes, self.classes) & (codes < self.quantiles.values[0]), LOW_ATOM_SCORE, scores)


def _find_constant_end(coordinates: np.ndarray, codes: np.ndarray) -> tuple[float, float] | None:
    """The coordinate at which the first run of equal `codes` ends, and its code, if that run is no chance."""
    count = int(np.argmax(codes != codes[0]))
    # The rate just past the run counts, so that a rate that falls smoothly towards the end makes no edge.
    if not count or count * np.mean(codes[count : 2 * count] != codes[0]) < MIN_MISSING_OBJECTS:
        return None
    return float(coordinates[count - 1 : count + 1].mean()), float(codes[0])
