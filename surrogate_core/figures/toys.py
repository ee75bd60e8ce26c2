"""The toy study's figures: ELSA's Fig. 3 and Table 2, and the weighted latent space."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import make_image
from surrogate_core.figures.frames import MAP_HEIGHT, Figure, frame, get_frames, grid
from surrogate_core.figures.scores import find_best_row
from surrogate_core.figures.style import DENSITIES, DEVIATIONS, colour, label
from surrogate_core.figures.tables import Table
from surrogate_core.runs import FLOOR, TRUTH, Run

SCORES = ("EMD", "V", "H²", "JS", "JS/floor")
MAX_PULL = 5
TABLE_2 = "ELSA's Table 2: distances from the truth"


def list_plotted_variants(run: Run, kind: str = "density") -> list[str]:
    """The variants whose `density` or `latent` histogram the run holds."""
    return [name for name in run.record.variants if run.has_table(f"{kind} {name}")]


def densities(run: Run, variants: Sequence[str] | None = None, columns: int = 4) -> hv.Layout:
    """Truth and the variants on one colour scale (Fig. 3)."""
    names = [TRUTH, *_select_variants(run, "density", variants)]
    return _plot_density_grid(run, "density", names, ("x", "y"), columns)


def residuals(run: Run, variants: Sequence[str] | None = None, columns: int = 4) -> hv.Layout:
    """Each variant less the truth, in units of the statistical error of a bin. Mere noise stays within about ±3."""
    names, scores = _select_variants(run, "density", variants), run.comparison().record.variants
    centres, truth = _read_histogram(run, f"density {TRUTH}")
    frames = []
    for name in (name for name in names if name in scores):
        shares, squares = (_read_histogram(run, f"density {name}", column)[1] for column in ("share", "square_share"))
        one_point = 1 / scores[TRUTH].events  # the least error of a bin, even an empty one
        # A bin that came out low would understate its error, which would make all pulls of a small sample negative.
        weight = np.divide(squares, shares, out=np.ones_like(shares), where=shares > 0) / scores[name].effective_events
        variance = (truth + one_point) * one_point + weight * np.maximum(shares, truth)
        pull = (shares - truth) / np.sqrt(variance)
        title, limits = f"{label(name)} − truth", (-MAX_PULL, MAX_PULL)
        frames.append(_make_map(centres, pull, ("x", "y"), "pull", title, DEVIATIONS, limits))
    if not frames:
        raise SurrogateError(f"{run.name} has scored none of these variants yet.")
    return grid(frames, columns)


def maps(run: Run, variants: Sequence[str] | None = None) -> hv.Layout:
    """Truth and the variants, each over its residual, in one figure so that they zoom together."""
    truth, *variant_densities = get_frames(densities(run, variants))
    pairs = zip_longest(variant_densities, get_frames(residuals(run, variants)))
    return grid([truth, *(grid([item for item in pair if item is not None], 1) for pair in pairs)])


def latent_space(run: Run, variants: Sequence[str] | None = None, columns: int = 3) -> hv.Layout:
    """The generator's Gaussian, the same under the classifier's weights, and what each sampler made of that."""
    return _plot_density_grid(run, "latent", _select_variants(run, "latent", variants), ("z₁", "z₂"), columns)


def scores_table(run: Run) -> Table:
    names, scores = _select_variants(run, "density", None), run.comparison().record.variants
    names = [name for name in (*names, FLOOR) if name in scores]
    columns: dict[str, list[Any]] = {"variant": [label(name) for name in names]}
    columns["points"] = [scores[name].events for name in names]
    columns |= {score: [scores[name].extra.get(score) for name in names] for score in SCORES}
    bins = run.record.settings["transport_bins"]
    note = (
        f"On 100 × 100 bins, the EMD on {bins} × {bins}. The floor is a second truth sample, which the paper quotes "
        "as the error. JS/floor holds each variant against a truth sample of its own size."
    )
    return Table(TABLE_2, columns, note, [colour(name, names) for name in names], find_best_row(run, names))


def _select_variants(run: Run, kind: str, variants: Sequence[str] | None) -> list[str]:
    held = list_plotted_variants(run, kind)
    names = held if variants is None else [name for name in variants if name in held]
    if not names:
        raise SurrogateError(f"{run.name} has no toy {kind} histogram to draw. The study `toys` makes them.")
    return names


def _read_histogram(run: Run, table: str, column: str = "share") -> tuple[np.ndarray, np.ndarray]:
    """The centres of the bins along either axis, and the shares indexed [x, y]."""
    columns = run.table(table)
    first, last, bins = float(columns["x"][0]), float(columns["x"][-1]), round(len(columns["x"]) ** 0.5)
    return np.linspace(first, last, bins), columns[column].astype(np.float64).reshape(bins, bins)


def _plot_density_grid(run: Run, kind: str, names: list[str], axes: tuple[str, str], columns: int) -> hv.Layout:
    histograms = [_read_histogram(run, f"{kind} {name}") for name in names]
    centres = histograms[0][0]
    values = [shares / (centres[1] - centres[0]) ** 2 for _, shares in histograms]
    top = 1.1 * float(np.median([np.quantile(density, 0.998) for density in values]))
    frames = (
        _make_map(centres, density, axes, "density", label(name), DENSITIES, (0, top))
        for name, density in zip(names, values, strict=True)
    )
    return grid(frames, columns)


def _make_map(
    centres: np.ndarray,
    values: np.ndarray,
    axes: tuple[str, str],
    quantity: str,
    title: str,
    colours: list[str],
    limits: tuple[float, float],
) -> hv.Overlay:
    half_width = (centres[1] - centres[0]) / 2
    low, high = centres[0] - half_width, centres[-1] + half_width
    image = make_image(values.T, (low, low, high, high), axes, quantity, limits, colours)
    return frame(
        image, x=axes[0], y=axes[1], title=title, square=True, legend=None, height=MAP_HEIGHT, linked_axes="xy"
    )


FIGURES: dict[str, Callable[[Run], Figure | Table]] = {
    "Toy densities": densities,
    "Residuals from the truth": residuals,
    "The weighted latent space": latent_space,
    TABLE_2: scores_table,
}
