"""What a report shows, section by section."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import batched, groupby

from surrogate_core.errors import SurrogateError
from surrogate_core.figures import fit, hadronic, parametrizations, records, toys, weights
from surrogate_core.figures.losses import loss_curves, loss_histories
from surrogate_core.figures.overlay import Pick, get_default_plane, group_best_variants, overlay_plot, planes
from surrogate_core.figures.ratio import list_leading_variants, list_model_variants, list_worst_observables, ratio_plot
from surrogate_core.figures.report.pagination import Content
from surrogate_core.figures.scores import score_grid, score_table, summary
from surrogate_core.figures.tables import Text
from surrogate_core.runs import MAIN_COMPARISON, Comparison, Run

PLOTS_PER_SLIDE, CURVES_PER_SLIDE = 3, 8
MAX_OBSERVABLES, SELECTED_OBSERVABLES = 48, 12
"""Of more than the maximum, only a selection gets ratio plots: those that agree worst."""
STUDY_FIGURES = toys.FIGURES | parametrizations.FIGURES | fit.FIGURES | weights.FIGURES | hadronic.FIGURES


@dataclass(frozen=True)
class Section:
    run: str
    """Empty in a section about all runs."""
    title: str
    items: Mapping[str, Callable[[], Content]]
    """By the name of the file that each gets."""
    column_count: int = 1
    """How many of its items stand side by side."""
    optional: bool = False
    """Whether only some studies have it, so that its absence is no news."""

    def iter_contents(self) -> Iterator[tuple[str, Content]]:
        for name, make in self.items.items():
            try:
                yield name, make()
            except SurrogateError as error:
                if error.__cause__ is not None or not self.optional:  # a damaged file has a cause
                    logging.getLogger(__name__).warning("Left out of the report: %s", error)
                    yield name, Text([str(error)])


def plan_sections(runs: Mapping[str, Run]) -> list[Section]:
    sections = [Section("", "Runs", {"runs": partial(records.build_runs_table, runs)})]
    for sweep, members in records.sweeps(runs).items():
        sections.append(Section("", f"Sweep {sweep}", {f"sweep {sweep}": partial(records.sweep_table, members)}))
    if len(runs) == 1:
        result, *rest = _plan_run(*next(iter(runs.items())))
        return [result, *sections, *rest]
    sections += _plan_run_comparisons(runs)
    for name, run in runs.items():
        sections += _plan_run(name, run)
    return sections


def _plan_run_comparisons(runs: Mapping[str, Run]) -> Iterator[Section]:
    for study, members in groupby(sorted(runs.items(), key=_get_study), _get_study):
        if len(alike := dict(members)) > 1:
            items = {f"{study} differences": partial(records.build_settings_table, alike)}
            yield Section("", f"Settings that differ: {study}", items)
    for picks in group_best_variants(runs):
        worst = list_worst_observables(picks[0].comparison, [picks[0].variant])[:PLOTS_PER_SLIDE]
        items = {f"{picks[0].origin} and others {name}": partial(overlay_plot, picks, name) for name in worst}
        yield Section("", "The best variants of runs on the same data", items, PLOTS_PER_SLIDE)


def _plan_run(name: str, run: Run) -> Iterator[Section]:
    section = partial(Section, name)
    main = run.comparisons.get(MAIN_COMPARISON)
    result: dict[str, Callable[[], Content]] = {"summary": partial(summary, run)}
    yield section("Result", result | ({"scores": partial(score_table, run)} if main else {}))
    if main:
        yield section("Every observable", {"score grid": partial(score_grid, run)}, optional=True)
    for title, draw in STUDY_FIGURES.items():
        yield section(title, {title: partial(draw, run)}, optional=True)
    for comparison in _get_shown_comparisons(run):
        yield from _plan_histograms(name, run, comparison)
    if main and (plane := get_default_plane(main))[0].startswith("deta"):
        picks = [Pick(main, variant) for variant in list_leading_variants(run, main)[:2]]
        if picks:
            yield section("Angular separation", {"separation": partial(planes, picks, *plane)}, optional=True)
    models = list(loss_histories(run))
    for start in range(0, len(models), CURVES_PER_SLIDE):
        curves = partial(loss_curves, run, models[start : start + CURVES_PER_SLIDE])
        yield section("Training", {f"losses {1 + start // CURVES_PER_SLIDE}": curves})
    if run.record.variants:
        yield section("Variants", {"variants": partial(records.build_variants_table, run)})
    origin = {
        "settings": partial(records.build_settings_table, {name: run}),
        "provenance": partial(records.build_provenance_table, run),
    }
    yield section("Settings and provenance", origin, 2)


def _get_shown_comparisons(run: Run) -> list[Comparison]:
    """Those at single energies are too many to draw, and a run that has any also pools them."""
    return [comparison for comparison in run.comparisons.values() if comparison.record.energy is None]


def _plan_histograms(name: str, run: Run, comparison: Comparison) -> Iterator[Section]:
    observables, sample = list(comparison.record.axes), comparison.record.name
    # Whoever compares their own files wants to see them all.
    variants = list_leading_variants(run, comparison) if run.record.variants else list_model_variants(comparison)
    prefix = "" if sample == MAIN_COMPARISON else f"{sample}: "
    heading = prefix
    if len(observables) > MAX_OBSERVABLES:
        heading += f"Largest χ²/ndf of {len(observables)} observables: "
        ranked = [variant for variant in variants if variant == run.record.best] or variants
        observables = list_worst_observables(comparison, ranked)[:SELECTED_OBSERVABLES]
    for shown in batched(observables, PLOTS_PER_SLIDE):
        items = {prefix + key: partial(ratio_plot, run, key, variants, sample) for key in shown}
        yield Section(
            name, heading + " · ".join(comparison.record.axes[key].label for key in shown), items, PLOTS_PER_SLIDE
        )


def _get_study(item: tuple[str, Run]) -> str:
    return item[1].record.study
