"""Loss curves, from a run's progress file."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import Line, lines, make_points, mark_as_guide
from surrogate_core.figures.frames import frame, grid
from surrogate_core.figures.style import PALETTE, colour, label, shorten_names, truncate_text
from surrogate_core.runs import Run


def loss_histories(run: Run) -> dict[str, np.ndarray]:
    """By model, in the order of training: rows of step, training loss and validation loss."""
    losses_by_model: dict[str, dict[float, tuple[float | None, ...]]] = {}
    for entry in run.progress():
        if "validation_loss" in entry:
            # A resumed or repeated stage goes over its later steps again.
            model, step = entry["stage"].removeprefix("train "), entry["done"]
            earlier = {done: row for done, row in losses_by_model.get(model, {}).items() if done < step}
            losses_by_model[model] = earlier | {step: (step, entry.get("training_loss"), entry["validation_loss"])}
    return {model: np.array(list(rows.values()), float) for model, rows in losses_by_model.items()}


def loss_curves(run: Run, models: Sequence[str] | None = None, columns: int = 4) -> hv.Layout:
    """A frame for each model, since losses in different coordinates do not compare."""
    histories = loss_histories(run)
    names = [name for name in (histories if models is None else models) if name in histories]
    if not names:
        raise SurrogateError(f"{run.name} has no loss curve{' yet' * (run.status == 'running')}.")
    return grid([loss_frame(name, histories[name]) for name in names], columns)


def loss_frame(model: str, history: np.ndarray) -> hv.Overlay:
    step, training, validation = history.T
    curves = [
        Line("training", step, training, colour(model), "dotted"),
        Line("validation", step, validation, colour(model)),
    ]
    columns = {"step": step, "validation loss": validation, "training loss": training}
    dots = make_points(columns, colour(model), size=4)
    return _make_frame(model, "loss", history[:, 1:], mark_as_guide(lines(curves, "step", "loss", hover=False)), dots)


def plot_loss_comparison(model: str, histories: Mapping[str, np.ndarray], runs: Sequence[str]) -> hv.Overlay:
    """One model's validation loss in those of `runs` that have it. A run's index in `runs` gives its colour."""
    names = shorten_names(runs, 26)
    curves = [
        Line(names[run], histories[run][:, 0], histories[run][:, 2], run_colour)
        for run, run_colour in zip(runs, cycle(PALETTE))
        if run in histories
    ]
    return _make_frame(
        model, "validation loss", np.concatenate(list(histories.values()))[:, 2], lines(curves, "step", "loss")
    )


def _make_frame(model: str, y: str, losses: np.ndarray, *elements: hv.Element) -> hv.Overlay:
    title = truncate_text(label(model), 32)
    return frame(*elements, x="step", y=y, title=title, ylim=_get_loss_limits(losses), width=290, height=220)


def _get_loss_limits(losses: np.ndarray) -> tuple[float, float] | None:
    """Limits that leave out a first round whose loss is so large that it would flatten all the others."""
    losses = losses[np.isfinite(losses)]
    if len(losses) < 6:
        return None
    low, typical = np.quantile(losses, [0, 0.7], method="lower")
    high = losses[losses <= low + 20 * (typical - low)].max()
    return (low - 0.05 * (high - low), high + 0.3 * (high - low)) if low < high < losses.max() else None
