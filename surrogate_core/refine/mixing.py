"""Whether Markov chains have mixed, and what their states are worth. States are (states, chains, features)."""

import numpy as np

MAX_R_HAT = 1.2
MAX_STUCK_FRACTION = 0.05


def compute_split_r_hat(states: np.ndarray) -> float:
    """Split R̂ of the worst feature: near 1 if all half-chains have explored the same distribution."""
    means, within, length = _split_halves(states)
    return _compute_r_hat(means.reshape(-1, means.shape[-1]).var(0, ddof=1), within, length)


def compute_within_chain_r_hat(states: np.ndarray) -> float:
    """R̂ between the two halves of each chain alone, so chains may sit in different modes. A random walk gives √3."""
    means, within, length = _split_halves(states)
    return _compute_r_hat(means.var(0, ddof=1).mean(0), within, length)


def _split_halves(states: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    length = len(states) // 2
    halves = np.stack([states[:length], states[-length:]]).astype(np.float64)
    return halves.mean(1), halves.var(1, ddof=1).mean((0, 1)), length


def _compute_r_hat(between: np.ndarray, within: np.ndarray, length: int) -> float:
    return float(np.sqrt((length - 1) / length + between / np.maximum(within, 1e-30)).max())


def compute_mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over states and chains, with its error from the spread between the chains."""
    means = values.mean(0, dtype=np.float64)
    return means.mean(0), means.std(0, ddof=1) / np.sqrt(len(means))


def estimate_autocorrelation_time(states: np.ndarray) -> float:
    """How many states are worth one independent point, for the worst first or second moment; at least 1.

    It comes from the spread between chains, so it also counts chains that never leave their mode.
    """
    moments = np.concatenate([states, states**2], axis=-1)
    variance = np.maximum(moments.var((0, 1), dtype=np.float64), 1e-30)
    return max(
        float((compute_mean_and_error(moments)[1] ** 2 / variance).max()) * states.shape[0] * states.shape[1], 1.0
    )


def compute_lag_one_correlation(states: np.ndarray) -> float:
    """Between successive states, for the worst feature."""
    centred = states - states.mean((0, 1), dtype=np.float64)
    return float(((centred[1:] * centred[:-1]).mean((0, 1)) / np.maximum(centred.var((0, 1)), 1e-30)).max())


def compute_stuck_fraction(states: np.ndarray) -> float:
    """The share of chains that never moved."""
    return float((states == states[0]).all((0, 2)).mean())
