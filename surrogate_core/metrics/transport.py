"""The earth mover's distance between two histograms on one grid (ELSA Eq. 4.1), solved exactly by POT."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist

from surrogate_core.errors import SurrogateError
from surrogate_core.metrics.divergences import normalise_counts

OPTIMAL = 1  # POT's result code


def compute_earth_movers_distance(p: np.ndarray, q: np.ndarray, cell: float, max_iterations: int = 10**8) -> float:
    """The least mean Euclidean distance that turns `p` into `q`, whose square cells have the side `cell`."""
    import ot  # it imports torch, which readers of runs must not pay for

    # With a metric as the cost, shared mass stays put. Moving only the surplus makes the problem a quarter the size.
    difference = normalise_counts(p) - normalise_counts(q)
    surplus, deficit = difference[difference > 0], -difference[difference < 0]
    if not (len(surplus) and len(deficit)):
        return 0.0
    cost = cdist(np.argwhere(difference > 0), np.argwhere(difference < 0))
    with warnings.catch_warnings(action="ignore"):  # its warning of a failed solve becomes the error below
        distance, log = ot.emd2(
            surplus / surplus.sum(), deficit / deficit.sum(), cost, numItermax=max_iterations, log=True
        )
    if log["result_code"] != OPTIMAL:
        raise SurrogateError(f"The earth mover's distance did not converge ({log['warning']}). Use fewer bins.")
    return float(distance * surplus.sum() * cell)
