"""Rotations of fixed-target collisions from the +z axis to other beam directions."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.physics.hadron_collisions import compute_beam_axes


def draw_isotropic_directions(count: int, seed: int) -> np.ndarray:
    """(count, 3) unit vectors, uniform on the sphere."""
    return normalize_directions(np.random.default_rng(seed).standard_normal((count, 3)), count)


def normalize_directions(direction: ArrayLike, event_count: int) -> np.ndarray:
    """(event_count, 3) unit vectors from one vector, or from one for each event."""
    vectors = np.asarray(direction, np.float64)
    if vectors.shape not in ((3,), (event_count, 3)):
        raise SurrogateError(f"Give one beam direction (x, y, z), or one for each of the {event_count:,} events.")
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    if not (np.isfinite(length) & (length > 0)).all():
        raise SurrogateError("A beam direction is zero or not finite. Give a vector of any positive length.")
    return np.broadcast_to(vectors / length, (event_count, 3))


def rotate_momenta(three_momenta: np.ndarray, event_index: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Rotate (particles, 3) momenta so that +z becomes the unit vector `directions[event_index]`."""
    return np.einsum("pi,pij->pj", three_momenta, compute_beam_axes(directions)[event_index])


def rotate_to_beam(events: Events, direction: ArrayLike | None) -> Events:
    """`events` with a beam along +z, rotated to a (3,) or (events, 3) `direction` of any length."""
    if direction is None:
        return events
    names, directions = ("px", "py", "pz"), normalize_directions(direction, len(events))
    rotated = rotate_momenta(
        np.column_stack([events.particles[name] for name in names]), events.event_index, directions
    )
    columns = {name: rotated[:, axis].astype(events.particles[name].dtype) for axis, name in enumerate(names)}
    return replace(events, particles=events.particles | columns)
