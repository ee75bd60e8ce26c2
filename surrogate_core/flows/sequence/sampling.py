"""Run the steps of many events in batches of constant size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from surrogate_core.errors import SurrogateError

BATCH_SIZE = 4016
"""An odd multiple of 16, as in `parallel.batches`."""
MAX_ATTEMPTS = 200

type Columns = dict[str, np.ndarray]
"""Arrays with the events, or the steps, on their last axis."""


class Step(NamedTuple):
    """The result of one step of each active event."""

    state: Columns
    outputs: Columns
    is_finished: np.ndarray
    is_rejected: np.ndarray | None = None
    """These events discard all their outputs and restart from their initial state."""


@torch.inference_mode()
def generate_sequences(
    event_count: int,
    create_state: Callable[[np.ndarray], Columns],
    advance: Callable[[Columns], Step],
    batch_size: int = BATCH_SIZE,
) -> tuple[np.ndarray, Columns]:
    """The offsets of each event's steps, and the outputs of all steps, ordered by event and then by step.

    `create_state(event_indices)` gives initial states. `advance(state)` must finish or reject each event after a
    bounded number of steps. A pending event replaces each one that ends, so the batch stays full until the last ones.
    That overwrites the state's arrays in place, so no two of them may share memory.
    """
    started_count = min(batch_size, event_count)
    events = np.arange(started_count)
    positions, state = np.zeros_like(events), create_state(events)
    attempts, lengths = np.zeros(event_count, np.int64), np.zeros(event_count, np.int64)
    labels, outputs = [], []
    while len(events):
        step = advance(state)
        labels.append(np.array([events, positions, attempts[events]], np.int32))
        outputs.append({name: values.copy() for name, values in step.outputs.items()})  # they may be part of the state
        positions, state = positions + 1, step.state
        is_rejected = np.zeros_like(step.is_finished) if step.is_rejected is None else step.is_rejected
        slots = np.flatnonzero(step.is_finished | is_rejected)
        if not len(slots):
            continue
        lengths[events[slots]] = positions[slots]
        restarted = events[is_rejected]
        attempts[restarted] += 1
        if (attempts[restarted] >= MAX_ATTEMPTS).any():
            raise SurrogateError(
                f"The model produced no valid event in {MAX_ATTEMPTS} attempts. Train it longer, or on more events."
            )
        new_count = min(len(slots) - len(restarted), event_count - started_count)
        pending = np.concatenate([restarted, np.arange(started_count, started_count + new_count)])
        started_count += new_count
        refilled, vacant = np.split(slots, [len(pending)])
        if len(pending):
            events[refilled], positions[refilled] = pending, 0
            for name, values in create_state(pending).items():
                state[name][..., refilled] = values
        if len(vacant):
            remaining = np.delete(np.arange(len(events)), vacant)
            events, positions = events[remaining], positions[remaining]
            state = {name: values.take(remaining, axis=-1) for name, values in state.items()}

    offsets = np.concatenate([[0], lengths.cumsum()])
    event, position, attempt = np.concatenate(labels, axis=1)
    accepted = np.flatnonzero(attempt == attempts[event])
    order = np.empty_like(accepted)
    order[offsets[event[accepted]] + position[accepted]] = accepted
    columns = {name: np.concatenate([part[name] for part in outputs], axis=-1) for name in outputs[0]}
    return offsets, {name: values.take(order, axis=-1) for name, values in columns.items()}
