"""The columnar event table, for collider and hadronic events alike."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from surrogate_core.cores import count_threads
from surrogate_core.errors import SurrogateError
from surrogate_core.events.lineage import Combination, Lineage, WeightRecord
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import Normalisation
from surrogate_core.events.schema import get_collection_names
from surrogate_core.events.spelling import WEIGHT_PREFIX

if TYPE_CHECKING:
    import awkward as ak
    import pandas as pd

    from surrogate_core.events.spelling import Layout

INCOMING, OUTGOING, INTERMEDIATE = -1, 1, 2
REQUIRED_COLUMNS = ("pdg_id", "status", "px", "py", "pz", "mass")
MIN_THREADED_VALUES = 2 * 10**7


@dataclass(frozen=True, eq=False)
class Events:
    """Events of any multiplicity. Event i owns rows `offsets[i]:offsets[i + 1]` of every particle column.

    Momenta are in GeV in the lab frame. A negative mass marks a spacelike four-momentum.
    """

    offsets: np.ndarray
    particles: dict[str, np.ndarray]
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """One value an event: `weight`, `scale` and so on."""
    metadata: Metadata = field(default_factory=Metadata)
    lineage: Lineage = field(default_factory=Lineage)

    @classmethod
    def from_momenta(
        cls,
        pdg_id: ArrayLike,
        momenta: np.ndarray,
        mass: ArrayLike | None = None,
        status: ArrayLike = OUTGOING,
        columns: dict[str, np.ndarray] | None = None,
        metadata: Metadata | None = None,
    ) -> Self:
        """Events of one multiplicity from (events, particles, 4) momenta in the order (E, px, py, pz).

        `pdg_id`, `mass` and `status` broadcast to (events, particles). Without `mass`, each particle gets the
        signed mass of its four-momentum.
        """
        shape = momenta.shape[:2]
        if mass is None:
            wide = momenta.astype(np.float64)
            squared = wide[..., 0] ** 2 - (wide[..., 1:] ** 2).sum(-1)
            mass = np.sign(squared) * np.sqrt(np.abs(squared))
        particles: dict[str, np.ndarray] = {
            "pdg_id": np.asarray(pdg_id, np.int32),
            "status": np.asarray(status, np.int8),
            "px": momenta[..., 1],
            "py": momenta[..., 2],
            "pz": momenta[..., 3],
            "mass": np.asarray(mass, momenta.dtype),
        }
        flat = {name: _flatten_broadcast(values, shape) for name, values in particles.items()}
        return cls(np.arange(shape[0] + 1) * shape[1], flat, columns or {}, metadata or Metadata())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The events of all `parts`, with the cross-section of their union and the first part's other metadata.

        A part without weights has weights of 1, and any other event column that it lacks is NaN.
        """
        if not parts:
            raise SurrogateError("Events.concatenate got an empty list. Give it at least one part.")
        first = parts[0]
        if len(parts) == 1:
            return first
        combination = Combination()
        for part in parts:
            if unshared := first.particles.keys() ^ part.particles.keys():
                raise SurrogateError(
                    f"Cannot concatenate events: only some parts have the particle column {min(unshared)!r}. "
                    "Add it to all parts, or remove it."
                )
            if get_collection_names(part.metadata) != get_collection_names(first.metadata):
                raise SurrogateError(
                    "Cannot concatenate events with different collections. Read the same ones from each file."
                )
            combination.add(part.metadata.normalisation, part.lineage, part.columns, part.weight)
        normalisation, lineage, factors = combination.resolve()
        parts = [part.scale_weights(factor) for part, factor in zip(parts, factors, strict=True)]
        names = dict.fromkeys(name for part in parts for name in part.columns)
        whole = cls(
            compute_offsets(np.concatenate([part.counts for part in parts])),
            _concatenate_columns({name: [part.particles[name] for part in parts] for name in first.particles}),
            {name: np.concatenate([part.get_column(name) for part in parts]) for name in names},
            first.metadata,
            lineage,
        ).with_normalisation(normalisation)
        return whole.record_weights(max((part.measure_weight_change() for part in parts), key=lambda x: abs(x - 1)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<{len(self):,} events of {self.metadata.process or 'an unnamed process'}>"

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            "Events cannot be converted to one NumPy array. Use events.dense(events.four_momenta()), "
            "events.particles[name], events.to_awkward() or events.to_pandas()."
        )

    def __getitem__(self, key: slice | ArrayLike) -> Self:
        """A mask, or the indices that `np.flatnonzero` makes of one, is a `select`. All else is a `subsample`."""
        if isinstance(key, slice):
            return self.subsample(key)
        key = np.asarray(key)
        if key.ndim != 1:
            raise TypeError("Index Events with a slice, a mask or an array of indices. For event i, use events[i:i+1].")
        return self.select(key) if key.dtype == bool or is_cut(key) else self.subsample(key)

    def select(self, key: slice | ArrayLike) -> Self:
        """The events that pass a cut. They keep their weights, and their fraction of the cross-section."""
        indices = self._resolve_indices(key)
        lineage, normalisation = self.lineage.select(self.metadata.normalisation, self.weight, indices)
        return self._pass_weight_record(replace(self._take(indices), lineage=lineage).with_normalisation(normalisation))

    def subsample(self, key: slice | ArrayLike) -> Self:
        """Events chosen regardless of their content. They are a sample of the same process and cross-section."""
        if isinstance(key, slice) and key.step in (None, 1):
            part = self.view(*key.indices(len(self))[:2])
            part = replace(part, particles={name: values.copy() for name, values in part.particles.items()})
        else:
            indices = self._resolve_indices(key)
            part = self._mark_subsample(self._take(indices), hash(indices.tobytes()))
        return self._pass_weight_record(part)

    def view(self, start: int, stop: int) -> Self:
        """A subsample of consecutive events that share their memory with these."""
        bounds = self.offsets[start : max(start, stop) + 1]
        particles = {name: values[bounds[0] : bounds[-1]] for name, values in self.particles.items()}
        columns = {name: values[start:stop] for name, values in self.columns.items()}
        part = replace(self, offsets=bounds - bounds[0], particles=particles, columns=columns)
        return self._mark_subsample(part, (start, stop))

    def _resolve_indices(self, key: slice | ArrayLike) -> np.ndarray:
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        key = np.asarray(key)
        if key.dtype == bool:
            return np.arange(len(self))[key]
        return key if key.size else np.empty(0, np.int64)

    def _take(self, indices: np.ndarray) -> Self:
        starts = self.offsets[:-1][indices]
        counts = self.offsets[1:][indices] - starts
        rows = expand_ranges(starts, counts)
        particles = {name: values[rows] for name, values in self.particles.items()}
        columns = {name: values[indices] for name, values in self.columns.items()}
        return replace(self, offsets=compute_offsets(counts), particles=particles, columns=columns)

    def _mark_subsample(self, part: Self, key: object) -> Self:
        fraction = len(part) / max(len(self), 1)
        if self.lineage.acceptance and (total := self._sum_weights()):
            fraction = part._sum_weights() / total
        return replace(part, lineage=self.lineage.subsample(key, fraction))

    def with_normalisation(self, normalisation: Normalisation) -> Self:
        """The same events and weights under another normalisation."""
        if normalisation == self.metadata.normalisation:
            return self
        return replace(self, metadata=self.metadata.with_normalisation(normalisation))

    def with_cross_section(self, cross_section_pb: float, error_pb: float | None = None) -> Self:
        """The same events with another cross-section. Weights in pb are scaled with it."""
        if not 0 < cross_section_pb < np.inf:
            raise SurrogateError(f"Invalid cross-section {cross_section_pb}. Give a positive number of pb.")
        previous, factor = self.metadata.normalisation, 1.0
        if previous.weights_in_pb and previous.cross_section_pb and (change := self.measure_weight_change()) > 0:
            factor = cross_section_pb / (previous.cross_section_pb * change)
        return self.scale_weights(factor).with_normalisation(Normalisation(cross_section_pb, error_pb)).record_weights()

    def scale_weights(self, factor: float | np.ndarray) -> Self:
        """The nominal weight and its variations times `factor`. The cross-section stays as it is."""
        if np.all(factor == 1):
            return self
        variations = {k: v * np.float64(factor) for k, v in self.columns.items() if k.startswith(WEIGHT_PREFIX)}
        return self._pass_weight_record(
            replace(self, columns=self.columns | variations | {"weight": self.weight * factor})
        )

    def record_weights(self, change: float = 1.0) -> Self:
        """Note that the cross-section belongs to the present weights divided by `change`."""
        weight_sum = self._sum_weights() / change if change else 0.0
        record = WeightRecord(self.metadata.cross_section_pb, len(self), weight_sum)
        return replace(self, lineage=replace(self.lineage, weight_record=record))

    def measure_weight_change(self) -> float:
        """The factor by which the sum of the weights has changed since the cross-section was stated, or 1."""
        record = self.lineage.weight_record
        if record is None or not record.weight_sum or record[:2] != (self.metadata.cross_section_pb, len(self)):
            return 1.0
        return self._sum_weights() / record.weight_sum

    def _pass_weight_record(self, part: Self) -> Self:
        return part if self.lineage.weight_record is None else part.record_weights(self.measure_weight_change())

    def _sum_weights(self) -> float:
        return float(self.columns["weight"].sum(dtype=float) if "weight" in self.columns else len(self))

    def get_column(self, name: str) -> np.ndarray:
        """An event column. One that is absent is 1 for `weight`, and otherwise NaN."""
        return self.columns[name] if name in self.columns else np.full(len(self), 1.0 if name == "weight" else np.nan)

    @property
    def counts(self) -> np.ndarray:
        """The number of particles in each event."""
        return np.diff(self.offsets)

    @property
    def event_index(self) -> np.ndarray:
        """The event that each particle belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def weight(self) -> np.ndarray:
        return self.columns["weight"].astype(np.float64) if "weight" in self.columns else np.ones(len(self))

    def keep_particles(self, mask: np.ndarray) -> Self:
        """The same events with only the particles in `mask`. Mother indices would go stale, so they are left out."""
        if mask.all():
            return self
        particles = {name: values[mask] for name, values in self.particles.items() if not name.startswith("mother")}
        return replace(self, offsets=compute_offsets(mask)[self.offsets], particles=particles)

    def incoming(self) -> Self:
        return self.keep_particles(self.particles["status"] == INCOMING)

    def outgoing(self) -> Self:
        return self.keep_particles(self.particles["status"] == OUTGOING)

    def mothers(self) -> tuple[np.ndarray, np.ndarray]:
        """Each particle's first and last mother, counted from 1. Unless recorded, they are the incoming particles."""
        if "mother1" in self.particles:
            return self.particles["mother1"], self.particles.get("mother2", self.particles["mother1"])
        incoming, starts = self.particles["status"] == INCOMING, self.offsets[:-1][self.counts > 0]
        event = np.repeat(np.arange(len(starts)), self.counts[self.counts > 0])
        position = np.arange(len(event)) - starts[event] + 1
        last = np.maximum.reduceat(position * incoming, starts)
        first = np.minimum.reduceat(np.where(incoming, position, last[event]), starts)
        return first[event] * ~incoming, last[event] * ~incoming

    def four_momenta(self) -> np.ndarray:
        """(E, px, py, pz) of every particle in float64, with shape (particles, 4)."""
        momenta = np.empty((4, self.offsets[-1]))
        momenta[1], momenta[2], momenta[3] = (self.particles[name] for name in ("px", "py", "pz"))
        mass = self.particles["mass"].astype(np.float64)
        momenta[0] = np.sqrt(np.maximum((momenta[1:] ** 2).sum(0) + mass * np.abs(mass), 0))
        return momenta.T

    def dense(self, values: np.ndarray) -> np.ndarray:
        """Per-particle `values` with shape (events, particles, ...), for events of one multiplicity."""
        counts = self.counts
        if len(counts) and counts.min() != counts.max():
            raise SurrogateError(
                f"These events have {counts.min()} to {counts.max()} particles, but one multiplicity is needed here. "
                "Select one, or use the study `fit`, which takes mixed files."
            )
        return values.reshape(len(self), counts[0] if len(counts) else 0, *values.shape[1:])

    def to_awkward(self) -> "ak.Array":
        """One list of vector's `Momentum4D` records an event. Each record repeats its event's columns."""
        from surrogate_core.events.interop import convert_to_awkward

        return convert_to_awkward(self)

    def to_pandas(self) -> "pd.DataFrame":
        """One row a particle, with its event's index in the column `event`, and its event's columns repeated."""
        from surrogate_core.events.interop import convert_to_pandas

        return convert_to_pandas(self)

    @staticmethod
    def from_awkward(array: "ak.Array", layout: "Layout | None" = None, metadata: Metadata | None = None) -> "Events":
        """The inverse of `to_awkward`. It also takes records in any of vector's coordinate systems."""
        from surrogate_core.events.interop import convert_from_awkward

        return convert_from_awkward(array, layout, metadata)

    @staticmethod
    def from_pandas(
        frame: "pd.DataFrame", layout: "Layout | None" = None, metadata: Metadata | None = None
    ) -> "Events":
        """The inverse of `to_pandas`. It also takes any layout of table that `read_events` takes."""
        from surrogate_core.events.interop import convert_from_pandas

        return convert_from_pandas(frame, layout, metadata)


def _concatenate_columns(columns: dict[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    """Most of the time goes to the first touch of new memory, which threads can share."""
    if sum(part.size for parts in columns.values() for part in parts) < MIN_THREADED_VALUES:
        return {name: np.concatenate(parts) for name, parts in columns.items()}
    with ThreadPoolExecutor(count_threads()) as pool:
        return dict(zip(columns, pool.map(np.concatenate, columns.values()), strict=True))


def _flatten_broadcast(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A copy. `tile` repeats a short row ten times faster than `flatten`."""
    return np.tile(values, shape[0]) if values.shape == shape[1:] else np.broadcast_to(values, shape).flatten()


def is_cut(indices: np.ndarray) -> bool:
    """Whether `indices` are as `np.flatnonzero` makes them of a mask: ascending, and not evenly spaced."""
    steps = np.diff(indices.astype(np.int64))
    return bool((steps > 0).all()) and not (len(steps) > 1 and steps.min() == steps.max())


def expand_ranges(starts: np.ndarray | int, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` consecutive indices from each `starts[i]`, concatenated."""
    offsets = compute_offsets(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
