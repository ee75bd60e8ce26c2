"""A run's scores, each with the floor beside it, and its closing words."""

import math
from collections.abc import Sequence
from typing import Any

import holoviews as hv
import numpy as np
from bokeh.palettes import interp_palette

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import make_boxes, make_labels
from surrogate_core.figures.frames import frame, grid
from surrogate_core.figures.ratio import list_model_variants, open_comparison
from surrogate_core.figures.style import INK, colour, label, label_variants, shorten_names
from surrogate_core.figures.tables import BEST_MARK, Table, Text
from surrogate_core.figures.verdict import describe_cross_section
from surrogate_core.metrics.comparison import FLOOR, MAIN_COMPARISON, Comparison
from surrogate_core.runs import Run

CHI2_PALETTE = np.array(interp_palette(("#f3f7f4", "#fee391", "#fe9929", "#cc4c02", "#662506"), 64))
MAX_SHOWN_CHI2, MAX_COLUMNS = 100.0, 28


def score_table(
    run: Run | Comparison, comparison: str = MAIN_COMPARISON, variants: Sequence[str] | None = None
) -> Table:
    opened = open_comparison(run, comparison)
    names = _get_scored_variants(opened, variants)
    scores = [opened.record.variants[name] for name in names]
    worst = [next(iter(variant_scores.worst()), (None, None)) for variant_scores in scores]
    described = [run.record.variants.get(name) for name in names] if isinstance(run, Run) else []
    columns: dict[str, list[Any]] = {
        "variant": [label(name) for name in names],
        "AUC": [variant_scores.auc for variant_scores in scores],
        "± AUC": [variant_scores.auc_error for variant_scores in scores],
        "mean χ²/ndf": [variant_scores.mean_chi2 for variant_scores in scores],
        "worst χ²/ndf": [value for _, value in worst],
        "worst in": [name and opened.record.axes[name].label for name, _ in worst],
        **{
            key: [variant_scores.extra.get(key) for variant_scores in scores] for other in scores for key in other.extra
        },
        "events": [variant_scores.events for variant_scores in scores],
        "effective events": [round(variant_scores.effective_events) for variant_scores in scores],
        "warning": [variant and variant.failure for variant in described],
    }
    return Table(
        "Scores" if comparison == MAIN_COMPARISON else f"Scores: {comparison}",
        {name: values for name, values in columns.items() if any(value is not None for value in values)},
        "Against held-out truth. The floor is other simulator events, which score as a perfect model would.",
        [colour(name, opened.record.variants) for name in names],
        find_best_row(run, names),
    )


def find_best_row(run: Run | Comparison, names: Sequence[str]) -> int | None:
    """The index in `names` of the run's best variant, if the run had a choice."""
    best = run.record.best if isinstance(run, Run) and len(run.record.variants) > 1 else None
    return names.index(best) if best is not None and best in names else None


def score_cells(comparison: Comparison, variants: Sequence[str] | None = None) -> tuple[list[str], list[str]]:
    """The observables along the score grid's x axis, and the variants along its y axis, at 0, 1, …"""
    names = _get_scored_variants(comparison, variants)[::-1]
    scores = [comparison.record.variants[name].chi2 for name in names]
    return [name for name in comparison.record.axes if any(name in chi2 for chi2 in scores)], names


def score_grid(
    run: Run | Comparison, comparison: str = MAIN_COMPARISON, variants: Sequence[str] | None = None
) -> hv.Layout:
    """χ²/ndf of every variant in every observable. Many observables go on in further frames, along one x axis."""
    opened = open_comparison(run, comparison)
    observables, names = score_cells(opened, variants)
    if not observables:
        raise SurrogateError("No observable has been scored yet.")
    column_count = math.ceil(len(observables) / math.ceil(len(observables) / MAX_COLUMNS))
    starts = range(0, len(observables), column_count)
    best = None if (row := find_best_row(run, names)) is None else names[row]
    return grid(
        [_make_score_frame(opened, observables, names, range(start, start + column_count), best) for start in starts], 1
    )


def _make_score_frame(
    comparison: Comparison, observables: list[str], names: list[str], indices: range, best: str | None
) -> hv.Overlay:
    record, variant_labels = comparison.record, label_variants(names, 32)
    short_labels = shorten_names((axis.label for axis in record.axes.values()), 24)
    labels = {x: short_labels[record.axes[observables[x]].label] for x in indices if x < len(observables)}
    cells = [
        (x, y, variant_labels[variant], text, score)
        for y, variant in enumerate(names)
        for x, text in labels.items()
        if (score := record.variants[variant].chi2.get(observables[x])) is not None
    ]
    x, y, variant, observable, chi2 = map(np.array, zip(*cells, strict=True))
    level = np.log(np.clip(chi2, 1, MAX_SHOWN_CHI2)) / np.log(MAX_SHOWN_CHI2)
    colours = CHI2_PALETTE[np.round(level * (len(CHI2_PALETTE) - 1)).astype(int)]
    corners = {"left_": x - 0.5, "bottom_": y - 0.5, "right_": x + 0.5, "top_": y + 0.5}
    values = {"variant": variant, "observable": observable, "χ²/ndf": chi2}
    texts = [
        f"{value:.1f}" if value < 9.95 else f"{value:.0f}" if value < 1e3 else f"{value / 1e3:.0f}k" for value in chi2
    ]
    return frame(
        make_boxes(corners | values | {"colour_": colours}, line_color="white", hover_tooltips=list(values)),
        make_labels(x, y, texts, np.where(chi2 > 15, "#ffffff", INK)),
        title="" if indices.start else "χ²/ndf against the truth",
        xlim=(indices.start - 0.5, indices.stop - 0.5),
        ylim=(-0.5, len(names) - 0.5),
        xticks=list(labels.items()),
        yticks=[(y, variant_labels[name] + BEST_MARK * (name == best)) for y, name in enumerate(names)],
        legend=None,
        width=200 + 34 * len(indices),
        height=50 + 26 * len(names),
    )


def summary(run: Run) -> Text:
    """The run's closing words, with its verdict and cross-section first."""
    if run.status != "finished":
        error = (run.record.error or "").removeprefix(f"{run.status.capitalize()}. ")
        return Text([f"Status: {run.status}. {error}".strip(), *run.record.summary])
    verdict = run.get_verdict()
    # A stored line replaces the one here that has its topic, which is the text before the colon.
    header = {
        line.partition(":")[0]: line for line in [*(verdict.lines[:1] if verdict else ()), *describe_cross_section(run)]
    }
    header |= {topic: line for line in run.record.summary if (topic := line.partition(":")[0]) in header}
    return Text([*header.values(), *(line for line in run.record.summary if line not in header.values())])


def _get_scored_variants(comparison: Comparison, variants: Sequence[str] | None) -> list[str]:
    names = dict.fromkeys([*(list_model_variants(comparison) if variants is None else variants), FLOOR])
    return [name for name in names if name in comparison.record.variants]
