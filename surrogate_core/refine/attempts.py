"""Rejection in which each row is redrawn until it passes, so that the rows keep their conditions."""

import numpy as np

MIN_BATCH_EVENTS = 1500
"""Fewer pending events are each drawn several times at once, since a call's overhead exceeds its work."""


def repeat_events(pending: np.ndarray, round_index: int) -> np.ndarray:
    return np.tile(pending, min(max(MIN_BATCH_EVENTS // len(pending), 1), 4**round_index))


def choose_attempts(pending: np.ndarray, is_accepted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each pending row's first accepted attempt, and the rows that have none."""
    table = is_accepted.reshape(-1, len(pending))
    is_done = table.any(0)
    return (table.argmax(0) * len(pending) + np.arange(len(pending)))[is_done], pending[~is_done]
