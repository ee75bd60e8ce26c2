"""Tables with one row a particle, in which the column `event` says which rows go together."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.columns import check_particle_count, get_stored_columns
from surrogate_core.events.table import Events, compute_offsets

Columns = dict[str, np.ndarray]
Grouped = tuple[np.ndarray, Columns, Columns]
"""Each event's number of particles, the particles' columns and the events'."""


def pad_empty_events(events: Events) -> Events:
    """Give each event without particles one with NaN momenta, so that the event has a row."""
    is_empty = events.counts == 0
    if not is_empty.any():
        return events
    rows = events.offsets[:-1][is_empty]
    particles = {k: np.insert(v, rows, np.nan if v.dtype.kind == "f" else 0) for k, v in events.particles.items()}
    return replace(events, offsets=compute_offsets(np.maximum(events.counts, 1)), particles=particles)


def build_particle_rows(events: Events, before: int, repeat: Callable[[np.ndarray, np.ndarray], Any] = np.take) -> dict:
    """The columns of a table with one row a particle. `repeat(values, index)` makes the rows of an event column.

    `n_particles` comes last, so that a file which is truncated inside an event is detected.
    """
    padded = pad_empty_events(events)
    index = padded.event_index
    columns = {"event_id" if name == "event" else name: values for name, values in get_stored_columns(events).items()}
    repeated = {name: repeat(values, index) for name, values in columns.items() if name != "n_particles"}
    counts = events.counts[index].astype(np.int32)
    return {"event": index + before} | padded.particles | repeated | {"n_particles": counts}


class RowGatherer:
    """Gathers rows into events, which may straddle two pieces of the table."""

    def __init__(self) -> None:
        self.waiting: list[Columns] = []
        self.seen: list[np.ndarray] = []
        self.rising = True
        self.varying: set[str] = set()

    def add(self, particles: Columns, rest: Columns) -> Iterator[Grouped]:
        if "event" not in rest:
            raise SurrogateError("it has one particle a row, but no column `event` to say which go together. Add one.")
        parts = [particles, rest | {"event": _convert_labels(rest["event"])}]
        for index, old in enumerate(self.waiting):
            parts[index] = {k: np.concatenate([old[k], values]) for k, values in parts[index].items() if k in old}
        labels = parts[1]["event"]
        last = np.flatnonzero(labels[1:] != labels[:-1]).max(initial=-1) + 1
        self.waiting = [{name: values[last:] for name, values in part.items()} for part in parts]
        check_particle_count(int(len(labels) - last))
        if last:
            yield self._group(*({name: values[:last] for name, values in part.items()} for part in parts))

    def finish(self) -> Iterator[Grouped]:
        if self.waiting and len(self.waiting[1]["event"]):
            yield self._group(*self.waiting)
        if not self.rising:
            check_unique_labels(np.concatenate(self.seen))

    def _group(self, particles: Columns, rest: Columns) -> Grouped:
        labels = rest.pop("event")
        starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))
        counts, labels = np.diff(starts, append=len(labels)), labels[starts]
        self.rising &= bool((labels[1:] > labels[:-1]).all() and (not self.seen or labels[0] > self.seen[-1][-1]))
        self.seen.append(labels)
        if not self.rising:
            check_unique_labels(labels)
        announced = rest.pop("n_particles")[starts] if "n_particles" in rest else counts
        if (wrong := np.flatnonzero(np.abs(np.maximum(announced, 1) - counts) > 0)).size:
            raise SurrogateError(
                f"event {labels[wrong[0]]} has {counts[wrong[0]]} rows, which is not its n_particles. "
                "Copy a truncated file again; if you removed rows, remove that column too."
            )
        columns = {}
        for name, values in rest.items():
            if name not in self.varying and ((values == np.repeat(values[starts], counts)) | np.isnan(values)).all():
                columns[name] = values[starts]
            elif name == "weight":
                raise SurrogateError("its weight changes within an event. Give all rows of an event the same one.")
            else:
                particles[name] = values
                self.varying.add(name)
        if (is_empty := announced == 0).any():  # see `pad_empty_events`
            particles = {name: np.delete(values, starts[is_empty]) for name, values in particles.items()}
        return counts * ~is_empty, particles, columns


def _convert_labels(labels: np.ndarray) -> np.ndarray:
    """Event numbers as int64. One of 2⁶³ or more wraps around, and so stays distinct."""
    if labels.dtype.kind != "f":
        return labels.astype(np.int64, copy=False)
    if np.isnan(labels).any():
        raise SurrogateError("its column `event` has blanks. Give every row the number of its event.")
    if (is_inexact := (np.abs(labels) >= 2 / np.finfo(labels.dtype).eps) | (labels != np.floor(labels))).any():
        raise SurrogateError(
            f"its column `event` holds {labels[is_inexact][0]}, which is no exact integer, so events could merge. "
            "Store the event numbers as integers, with all their digits."
        )
    return labels.astype(np.int64)


def check_unique_labels(labels: np.ndarray) -> None:
    distinct, counts = np.unique(labels, return_counts=True)
    if counts.max(initial=0) > 1:
        raise SurrogateError(
            f"the rows of event {distinct[counts > 1][0]} lie apart. Sort by event, and give each its own number."
        )
