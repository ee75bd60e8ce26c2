"""MadGraph's built-in NNPDF2.3 parton densities and its running strong coupling, for arrays of events."""

import math
from pathlib import Path
from typing import Protocol

import numpy as np

PDF_SETS = {
    "nn23lo1": ("NNPDF23_lo_as_0130_qed_mem0.grid", 0.130),
    "nn23lo": ("NNPDF23_lo_as_0119_qed_mem0.grid", 0.119),
    "nn23nlo": ("NNPDF23nlo_as_0119_qed_mem0.grid", 0.119),
}
"""By `pdlabel`: the grid file, and αs(mZ), which replaces that of the parameter card."""
PARTONS = (-5, -4, -3, -2, -1, 21, 1, 2, 3, 4, 5, 22)
Z_MASS, BOTTOM_MASS, CHARM_MASS = 91.188, 4.7, 1.42
LINEAR_X = 0.1
"""The interpolation is in log x below this momentum fraction, and in x above it."""


class PartonDensities(Protocol):
    def evaluate(self, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """(events, partons): a proton's number densities f(x, μ), in the order of `PARTONS`."""


class GridDensities:
    """Cubic in x and linear in log μ², and frozen outside the grid, as MadGraph interpolates. Never negative."""

    def __init__(self, path: Path) -> None:
        numbers = np.array(path.read_text().partition("'NNPDF20intqed'")[2].split()[3:], float)
        x_count = int(numbers[0])
        scale_count, self._x = int(numbers[x_count + 1]), numbers[1 : x_count + 1]
        self._log_q2 = np.log(numbers[x_count + 3 :][:scale_count])
        table = numbers[-x_count * scale_count * 14 :].reshape(x_count, scale_count, 14)[..., [*range(1, 12), 13]]
        windows = np.lib.stride_tricks.sliding_window_view(table, (4, 2), (0, 1))
        self._cells = np.ascontiguousarray(windows.reshape(*windows.shape[:3], 8).swapaxes(2, 3))
        nodes = np.lib.stride_tricks.sliding_window_view(self._x, 4)
        self._nodes = np.stack([nodes, np.log(nodes)])
        differences = self._nodes[..., None] - self._nodes[..., None, :] + np.eye(4)
        self._denominators = differences.prod(-1)

    def evaluate(self, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
        clipped, log_q2 = x.clip(self._x[0], 1), (2 * np.log(scale)).clip(self._log_q2[0], self._log_q2[-1])
        row = (np.searchsorted(self._x, clipped, "right") - 2).clip(0, len(self._x) - 4)
        column = (np.searchsorted(self._log_q2, log_q2, "right") - 1).clip(0, len(self._log_q2) - 2)
        is_log = (clipped < LINEAR_X).astype(int)
        a, b, c, d = np.where(is_log, np.log(clipped), clipped) - self._nodes[is_log, row].T
        lagrange = np.stack([b * c * d, a * c * d, a * b * d, a * b * c], 1) / self._denominators[is_log, row]
        fraction = ((log_q2 - self._log_q2[column]) / np.diff(self._log_q2)[column])[:, None]
        weights = np.stack([lagrange * (1 - fraction), lagrange * fraction], 2).reshape(-1, 8)
        values = np.einsum("ek,ekp->ep", weights, self._cells[row, column])
        return values.clip(0) * ((x < 1) / clipped)[:, None]


def compute_alpha_s(scale: np.ndarray, alpha_s_at_z: float) -> np.ndarray:
    """Two-loop running from the Z mass, with five flavours down to the b threshold, then four, then three."""
    alpha_s, start = np.full_like(scale, alpha_s_at_z), Z_MASS
    for flavor_count, threshold in ((5, BOTTOM_MASS), (4, CHARM_MASS), (3, 0.5)):  # frozen above the Landau pole
        rows = slice(None) if flavor_count == 5 else scale < start
        log_ratio = 2 * np.log(np.maximum(scale[rows], threshold) / start)
        alpha_s[rows], start = _evolve(alpha_s[rows], log_ratio, flavor_count), threshold
    return alpha_s


def _evolve(initial: np.ndarray, log_ratio: np.ndarray, flavor_count: int) -> np.ndarray:
    b0 = (33 - 2 * flavor_count) / (12 * math.pi)
    c1 = (153 - 19 * flavor_count) / (2 * math.pi * (33 - 2 * flavor_count))
    # In y = 1/αs, the renormalisation group equation integrates to y − c₁·log(y + c₁) = constant + b₀·log(μ²).
    inverse = 1 / initial + b0 * log_ratio
    target = inverse - c1 * np.log(1 / initial + c1)
    for _ in range(4):
        inverse = np.maximum(inverse - (inverse - c1 * np.log(inverse + c1) - target) * (1 + c1 / inverse), 0.1)
    return 1 / inverse
